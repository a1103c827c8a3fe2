"""Records that another release wrote."""

import json

import pytest

from mpiflow import MpiflowError
from mpiflow.model.record import EarlierAttempts, Record
from mpiflow.model.status import Collection, Diagnosis, Fact, SavedCheckpoint, StagedInput
from support.records import START


def objects_in(value, path=()):
    """Each object that stands for a class, and not for a map of names."""
    if isinstance(value, dict) and value and path[-1:] not in [("inputs",), ("context",)]:
        yield value
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from objects_in(inner, (*path, key))


def test_fields_of_a_later_release_survive_a_save_at_any_depth(record):
    fact, diagnosis = Fact(source="pod", reason="OOMKilled"), Diagnosis(kind="host-oom", summary="no memory")
    whole = record(fact, dataset="s3://a/b", volumes=[{"pvc": "data", "mount": "/data"}]).changed(
        diagnosis=diagnosis,
        inputs={"dataset": StagedInput(uri="u", path="p", source="s", digest="d", files=1, bytes=1)},
        collection=Collection(checkpoints=[SavedCheckpoint(name="step-1", uri="u")]),
        earlier_attempts=EarlierAttempts(count=1),
    )
    stored = json.loads(whole.with_note("a note", START).to_json())
    for number, each in enumerate(places := list(objects_in(stored))):
        each["from_later"] = {"number": [number, None]}

    opened = Record.parse(json.dumps(stored), "run", "")
    saved = json.loads(opened.changed(cancel="Enough.").to_json())

    assert len(places) > 18
    assert opened.job == whole.job
    assert saved == stored | {"cancel": "Enough."}


@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored.update(version=99),
        lambda stored: stored["job"].update(webhook={"a_new_choice": "x"}),
        lambda stored: stored["history"][0].update(phase="Paused"),
    ],
)
def test_a_record_of_a_later_release_is_never_called_damaged(record, change):
    change(stored := json.loads(record().model_dump_json()))

    with pytest.raises(MpiflowError, match=r"later release of mpiflow\. Upgrade mpiflow to read it\.$"):
        Record.parse(json.dumps(stored), "run", "Remove it.")


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', b"\xff{"])
def test_a_damaged_record_comes_with_the_remedy(text):
    with pytest.raises(MpiflowError, match=r"is damaged\. Remove it\."):
        Record.parse(text, "run", "Remove it.")
