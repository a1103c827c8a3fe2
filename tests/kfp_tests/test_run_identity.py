"""What happens to the job when its step is retried, evicted, terminated or killed."""

import json
import shutil
import signal

import pytest

from mpiflow.kfp import collect_checkpoints, run_mpi_job
from support.waiting import until


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def job(gate):
    """Runs until the gate file appears."""
    script = f"echo training; until [ -e '{gate}' ]; do sleep 0.1; done"
    return json.dumps({"name": "held", "command": ["sh", "-c", script]})


def ended(client):
    """The only run, once it is over. Nothing here drives it or renews its lease."""
    until(lambda: client.list()[0].phase.final, "the run to end")
    [status] = client.list()
    return status


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "evicted"])
def test_a_retry_adopts_the_running_job(client, start, job, gate, death):
    first = start(run_mpi_job, 0, job=job)
    first.read_until("[rank 0] training")
    first.end(by=death)

    second = start(run_mpi_job, 1, job=job)
    second.read_until("[rank 0] training")
    gate.touch()

    assert second.end()[0] == 0
    status = ended(client)
    assert (status.run, status.phase, status.attempt) == (second.result()["run"], "Succeeded", 1)


@pytest.mark.parametrize("number", [None, 2], ids=["no retries", "last try"])
def test_a_stopped_step_that_no_retry_follows_cancels_its_job(client, start, job, number, monkeypatch):
    monkeypatch.setenv("MPIFLOW_KFP_RETRIES", "2")
    step = start(run_mpi_job, number, job=job)
    step.read_until("[rank 0] training")

    code, log = step.end(by=signal.SIGTERM)

    assert (code, "Traceback" in log) == (143, False)
    assert ended(client).diagnosis.kind == "cancelled"


def test_the_late_end_of_one_try_leaves_the_job_to_the_next(client, start, job, gate):
    first = start(run_mpi_job, job=job)
    first.read_until("[rank 0] training")
    second = start(run_mpi_job, job=job)
    second.read_until("[rank 0] training")

    first.end(by=signal.SIGTERM)
    gate.touch()

    assert second.end()[0] == 0
    assert ended(client).attempt == 1


def test_a_step_killed_with_no_warning_loses_its_job_when_the_lease_runs_out(client, start, job, gate):
    step = start(run_mpi_job, 0, job=job, lease="6s")
    step.read_until("[rank 0] training")

    step.end(by=signal.SIGKILL)

    assert ended(client).diagnosis.kind == "abandoned"
    gate.touch()
    assert start(run_mpi_job, 1, job=job).end()[0] == 0
    assert ended(client).attempt == 2


def test_cleaning_up_after_a_terminated_step_cancels_its_job_and_reports_on_it(client, start, job):
    step = start(run_mpi_job, 0, job=job)
    step.read_until("[rank 0] training")
    step.end(by=signal.SIGTERM)
    until(lambda: client.list()[0].phase == "Running", "the driver to record the start")
    [left] = client.list()

    collect = start(collect_checkpoints, run=left.run, clean_up=True)

    assert collect.end()[0] == 0
    assert client.get(left.run).status().phase == "Cancelled"
    assert "Its KFP step ended without it" in (collect.outputs / "summary").read_text()


def test_an_automatic_retry_does_not_undo_a_cancel_but_retrying_the_pipeline_does(client, start, job, gate):
    step = start(run_mpi_job, 0, job=job)
    step.read_until("[rank 0] training")
    client.get(client.list()[0].run).cancel()
    assert step.end()[0] == 1
    gate.touch()

    shutil.rmtree(step.outputs)  # Each try has a new pod.
    code, log = start(run_mpi_job, 1, job=job).end()
    assert (code, ended(client).attempt) == (1, 1)
    assert "not started again" in log

    shutil.rmtree(step.outputs)
    assert start(run_mpi_job, 0, job=job).end()[0] == 0
    assert ended(client).attempt == 2
