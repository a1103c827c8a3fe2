"""`--set`, `merged` and run forms."""

from pathlib import Path

import pytest

from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob, Source, from_form, parse_source

EVERYTHING = Path(__file__).with_name("everything.yaml")


@pytest.fixture
def job():
    return MPIJob.from_file(EVERYTHING)


def test_set_changes_only_the_fields_that_it_names(job):
    settings = ["workers=8", "resources.gpus=2", "env.NEW=[a: b", "labels.example.com/cost=7", "secrets=[a, b]"]

    changed = MPIJob.from_file(EVERYTHING, [*settings, "timeout=", "code.secret=git", "webhook={env: HOOK}"])

    assert (changed.workers, changed.env["NEW"], changed.secrets, changed.timeout) == (8, "[a: b", ("a", "b"), None)
    assert set(job.differences(changed)) == {
        *("workers", "resources.gpus", "env.NEW", "labels.example.com/cost", "secrets", "timeout", "code.secret"),
        *("webhook.secret", "webhook.env"),
    }


def test_set_can_complete_or_repair_a_file():
    assert MPIJob.from_text("command: train\nworkers: many", ["name=a", "workers=2"]).workers == 2


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("workers", "--set: Write each as FIELD=VALUE"),
        ("worker=2", "--set: worker: Unknown key. Did you mean workers?"),
        ("resources.memory=16", "--set: resources.memory: '16' has no unit"),
        ("command.1=other.py", "--set: command: One item of a list cannot be set"),
        ("command.--lr=1", "--set: command: Only a sweep can replace one argument"),
        ("workers.count=2", "--set: workers: "),
    ],
)
def test_a_bad_setting_is_blamed_on_the_option_and_not_the_file(setting, expected):
    with pytest.raises(InvalidJob) as caught:
        MPIJob.from_file(EVERYTHING, [setting])

    assert str(caught.value).startswith(expected)


def test_another_uri_keeps_a_sources_settings_but_not_its_digest(job):
    assert job.differences(job.merged({"dataset": "s3://corpus/2027-01/"})) == ["dataset.uri", "dataset.digest"]
    assert job.merged({"dataset": job.dataset.uri}) == job


def test_a_section_object_replaces_the_whole_section(job):
    assert job.merged({"dataset": Source(uri="s3://other/a")}).dataset == Source(uri="s3://other/a")


def test_none_unsets(job):
    changed = job.merged({"env": {"EPOCHS": None}, "rdma": None, "scheduling.queue": None})

    assert job.differences(changed) == ["env.EPOCHS", "scheduling.queue", "rdma"]


@pytest.mark.parametrize("given", [lambda job: job, MPIJob.to_dict, MPIJob.to_yaml, lambda _: str(EVERYTHING)])
def test_an_empty_form_leaves_the_job_alone(job, given):
    empty = {"image": "", "command": [], "env": {}, "workers": 0, "gpus": "0", "rdma": False, "queue": None, "cpu": " "}

    assert from_form(given(job), "", **empty) == job


def test_a_form_of_text_alone_makes_a_job():
    job = from_form(
        name="a",
        command="python train.py --note 'two words'",
        workers="2.0",
        gpus="4",
        env="LR=1e-5\r\nQUERY=a=b, c\n",
        secrets="wandb, hub",
        dataset_secret="corpus",
        dataset="s3://corpus/a",
        rdma_networks="ib-0,ib-1",
        rdma="true",
        max_restarts="0",
    )

    assert job == MPIJob(
        name="a",
        command=["python", "train.py", "--note", "two words"],
        workers=2,
        resources={"gpus": 4},
        env={"LR": "1e-5", "QUERY": "a=b, c"},
        secrets=["wandb", "hub"],
        dataset={"uri": "s3://corpus/a", "secret": "corpus"},
        rdma={"networks": ["ib-0", "ib-1"]},
        max_restarts=0,
    )


@pytest.mark.parametrize("env", ['{"EPOCHS": 5}', "EPOCHS: 5", "EPOCHS=5", {"EPOCHS": 5.0}, ["EPOCHS=5"]])
def test_a_forms_variables_are_added_to_the_jobs(job, env):
    assert from_form(job, env=env).env == job.env | {"EPOCHS": "5"}


def test_overrides_win_over_parameters(job):
    changed = from_form(job, "workers: 3\nscheduling.queue: night\nrdma: false", workers=2, priority="low")

    assert (changed.workers, changed.rdma) == (3, None)
    assert (changed.scheduling.queue, changed.scheduling.priority) == ("night", "low")


def test_a_forms_problems_name_the_parameter_or_the_line(job):
    with pytest.raises(InvalidJob) as caught:
        from_form(job, "workers: 3\ntimeout: soon", memory="16")

    assert "overrides:2: timeout: 'soon' is not a duration" in str(caught.value)
    assert "parameter memory: resources.memory: '16' has no unit" in str(caught.value)


@pytest.mark.parametrize("given", ["s3://a/b", '{"uri": "s3://a/b"}', {"uri": "s3://a/b"}, Source(uri="s3://a/b")])
def test_a_source_in_a_form_is_a_uri_or_its_keys(given):
    assert parse_source(given) == Source(uri="s3://a/b")


@pytest.mark.parametrize(
    ("text", "setting", "start"),
    [
        ("name: a\ncommand: torchrun --nnodes 2 train.py", "workers=3", "job:2: command: .* check --set workers.$"),
        (
            "name: a\ncommand: train\ncode: s3://a/b\nrequirements: r.txt",
            "code=",
            "job:4: requirements: .* check --set code.$",
        ),
        ("name: a\ncommand: train\nrequirements: r.txt", "workers=3", "job:3: requirements: (?!.*--set)"),
    ],
)
def test_a_contradiction_is_blamed_on_set_only_if_the_file_is_valid_without_it(text, setting, start):
    with pytest.raises(InvalidJob, match=f"^{start}"):
        MPIJob.from_text(text, [setting])
