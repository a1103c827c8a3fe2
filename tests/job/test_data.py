"""A job as data: round trips, the schema, and the page that describes it."""

import json
import pickle
import re
from datetime import timedelta
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob
from mpiflow.job.schema import job_schema
from support.strategies import seeded

DOCS = Path(__file__).parents[2] / "docs"
EVERYTHING = Path(__file__).with_name("everything.yaml")
SCHEMA = json.loads((DOCS / "job.schema.json").read_text())
SECTIONS = [SCHEMA, *SCHEMA["$defs"].values()]
KEYS = sorted({key for section in SECTIONS for key in section.get("properties", ())})

texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0") | st.sampled_from("\n\x85 '\"#:~"))


def round_trips(job):
    return [
        MPIJob.from_dict(json.loads(json.dumps(job.to_dict()))),
        MPIJob.from_text(job.to_yaml()),
        MPIJob.from_text(job.model_dump_json()),
        MPIJob.model_validate_json(job.model_dump_json()),
        pickle.loads(pickle.dumps(job)),
    ]


def test_a_job_with_every_field_survives_json_and_yaml():
    job = MPIJob.from_file(EVERYTHING)

    assert set(job.to_dict()) == set(MPIJob.model_fields) - {"manifest", "translated_from"}
    assert round_trips(job) == [job] * 5


@seeded
@given(st.lists(texts, max_size=3), texts, st.timedeltas(timedelta(seconds=1), timedelta(days=900)))
def test_any_text_and_duration_survive_json_and_yaml(arguments, value, timeout):
    job = MPIJob(name="a", command=["train", *arguments], env={"A": value}, timeout=timeout, rdma=True)

    assert (job.command[1:], job.env["A"]) == (tuple(arguments), value)
    assert round_trips(job) == [job] * 5


@seeded
@given(
    st.sampled_from(list(MPIJob.model_fields)),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*KEYS, 1]), inner, max_size=2),
        max_leaves=4,
    ),
)
def test_any_value_gives_a_job_that_survives_json_or_a_refusal(field, value):
    try:
        job = MPIJob.from_dict({"name": "a", "command": "train", field: value})
    except InvalidJob:
        return
    assert MPIJob.from_dict(job.to_dict()) == job


def test_python_callers_get_the_same_errors_as_files():
    with pytest.raises(InvalidJob, match=r"^resources\.gpu: Unknown key\. Did you mean gpus\?$"):
        MPIJob(name="a", command="train", resources={"gpu": 1})


def test_the_published_schema_is_current():
    assert job_schema() == SCHEMA, "Run: python -m mpiflow.job.schema > docs/job.schema.json"
    jsonschema.Draft202012Validator.check_schema(SCHEMA)


def test_the_schema_takes_what_the_loader_takes():
    job = MPIJob.from_file(EVERYTHING)
    short = {"name": "a", "command": "train", "workers": "4", "rdma": True, "secrets": "a", "webhook": "https://a.test"}
    validator = jsonschema.Draft202012Validator(SCHEMA)

    for data in (yaml.safe_load(EVERYTHING.read_text("utf-8")), job.to_dict(), job.model_dump(mode="json"), short):
        assert [error.message for error in validator.iter_errors(data)] == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"worker": 2},
        {"workers": 0},
        {"name": "My Job"},
        {"command": []},
        {"resources": {"memory": 16}},
        {"dataset": {"include": "*"}},
        {"volumes": [{"mount": "/a", "pvc": "b", "secret": "c"}]},
    ],
)
def test_the_schema_refuses_common_mistakes(wrong):
    assert not jsonschema.Draft202012Validator(SCHEMA).is_valid({"name": "a", "command": "train"} | wrong)


def test_the_page_names_every_field_and_its_examples_load():
    page = (DOCS / "job.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)

    assert [key for key in KEYS if not re.search(rf"[`.]{key}`", page)] == []
    assert [MPIJob.from_text(example, ["name=a", "command=train"]).name for example in examples] == ["a"] * len(
        examples
    )
    assert examples
