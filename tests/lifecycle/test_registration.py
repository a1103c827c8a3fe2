"""A run's registration, on the local backend."""

from datetime import UTC, datetime, timedelta

import pytest

from mpiflow import InvalidJob, Phase, Selection
from mpiflow.backends.base import TaskState
from mpiflow.lifecycle import registration
from mpiflow.model.status import Collection
from support.local_runs import mpiflow, processes_of
from support.model_registry import down
from support.registered_runs import job_in, registered
from support.waiting import until
from support.webhooks import receiver

SOMEWHERE = {"to": "https://registry.example", "kind": "kubeflow"}


@pytest.fixture
def job(tmp_path):
    return job_in(tmp_path)


def test_the_version_is_in_the_status_the_report_and_the_webhook(client, job, registry):
    with receiver() as hook:
        run = client.submit(job.merged({"register": registry.field, "webhook": hook.url}))
        status = run.wait(timeout=300)

    done, [version], [(_, _, posted)] = registered(run), registry.versions(), hook.posts
    assert (done.state, done.version, done.uri) == ("registered", run.id, f"file://{status.model}")
    assert version["customProperties"]["metric.loss"]["double_value"] == 0.25
    assert posted["registration"]["name"] == registry.name
    words = f"version {run.id} of {registry.name} in {registry.url}"
    assert words in mpiflow("status", run.id, "--local").stdout
    assert words in run.report_html()


def test_a_registry_that_is_down_fails_nothing_and_is_tried_again_with_no_client(client, job, registry):
    registry.fault = down
    run = client.submit(job.merged({"register": registry.field}))

    assert run.wait(timeout=300).phase == Phase.SUCCEEDED
    [warning] = until(lambda: run.record().status().warnings, "the warning", 300)
    assert "not yet registered" in warning
    assert "HTTP 503" in warning
    assert Selection(client, phase="ended").delete() == []

    registry.fault = None
    assert registered(run).tries >= 2
    assert len(registry.versions()) == 1
    assert run.status().warnings == ()
    until(lambda: not processes_of(run), "the driver to end")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"checkpoints": None}, "Set checkpoints.to"),
        ({"register.kind": None}, "register.kind"),
        ({"register.kind": "sagemaker"}, "kubeflow"),
        ({"register.to": "registry.example"}, "such as https://"),
        ({"register.to": "https://ann:hunter2@registry.example"}, "holds credentials"),
        ({"register.to": "https://registry.example/api/model_registry/v1alpha3"}, "without /api/"),
        ({"register.name": "team/llama"}, "part of a URI"),
    ],
)
def test_a_job_that_could_not_be_registered_is_refused(job, changes, words):
    with pytest.raises(InvalidJob, match=words) as refused:
        job.merged({"register": SOMEWHERE}).merged(changes)

    assert "hunter2" not in str(refused.value)


class FailingTasks:
    def __init__(self, state):
        self.state = state

    def drop_task(self, record, name):
        return True

    def task(self, record, name, task):
        return self.state


@pytest.fixture
def asked(record):
    made = record(checkpoints="s3://models", register=SOMEWHERE).with_attempt(outcome="succeeded")
    made = made.changed(collection=Collection(model="s3://models/run/model", model_digest="sha256:01"))
    return registration.begin(made, datetime.now(UTC))


def test_tries_come_further_apart_and_end_after_three_days(asked):
    runner, times = FailingTasks(TaskState.failed("It is down.")), [asked.registration.since]
    while (asked := registration.advance(runner, asked, times[-1])).registration.state == "pending":
        if next_try := asked.registration.next_try:
            assert registration.advance(runner, asked, next_try - timedelta(seconds=1)) == asked
            times.append(next_try)

    assert [(times[n + 1] - times[n]).seconds for n in (0, 1, 2, 7, 100)] == [10, 20, 40, 900, 900]
    assert (times[-1] - times[0]).days == 3
    assert "mpiflow register" in asked.status().warnings[0]
    assert len(asked.notes) == 2


def test_a_task_that_hangs_holds_the_run_for_a_minute_and_is_replaced_after_an_hour(asked):
    runner, began = FailingTasks(TaskState()), asked.registration.since
    asked = registration.advance(runner, asked, began)

    assert [registration.holds_the_end(asked, began + timedelta(seconds=n)) for n in (59, 60)] == [True, False]
    assert registration.advance(runner, asked, began + timedelta(minutes=59)) == asked
    assert registration.advance(runner, asked, began + timedelta(minutes=61)).registration.next_try
