"""A run's view holds values that a program can add up, and nothing secret."""

from datetime import timedelta

import pytest

from mpiflow.diagnosis import with_ranks
from mpiflow.job import MPIJob
from mpiflow.model.record import Attempt, EarlierAttempts
from mpiflow.model.status import Collection, Diagnosis, Phase, SavedCheckpoint
from mpiflow.model.views import RunView, run_view
from support.records import START

SECRET_ENV = {"spec": {"containers": [{"name": "node", "env": [{"name": "TOKEN", "value": "hunter2"}]}]}}


def at(minutes):
    return START + timedelta(minutes=minutes)


@pytest.fixture
def restarted(record):
    """Its first attempt ran for 10 minutes on 16 GPUs. The second queued for 4, and has run since minute 15."""
    diagnosis = Diagnosis(kind="killed", summary="rank 3 was killed", rank=3, worker=1)
    run = record().with_attempt(
        step="over", gpus=16, started=at(0), ended=at(10), outcome="failed", diagnosis=diagnosis
    )
    second = Attempt(number=2, not_before=at(10), gpus=8, launched=at(10), admitted=at(14), started=at(15))
    run = run.changed(attempts=(*run.attempts, second), earlier_attempts=EarlierAttempts(gpu_seconds=1))
    return run.in_phase(Phase.RESTARTING, at(10)).in_phase(Phase.RUNNING, at(15))


def test_a_live_runs_times_count_up_to_now(restarted):
    view = run_view(restarted, at(20))

    assert (view.started, view.ended, view.seconds, view.gpus) == (START, None, 1200, 8)
    assert view.gpu_seconds == 1 + 16 * 600 + 8 * 300
    assert [change.seconds for change in view.history] == [600, 300, 300]
    assert [(each.stopped, each.queue_seconds) for each in view.attempts] == [(True, None), (False, 240)]
    assert RunView.model_validate_json(view.model_dump_json()) == view


def test_a_finished_runs_view_does_not_depend_on_the_clock(restarted):
    over = restarted.with_attempt(ended=at(18), outcome="succeeded").in_phase(Phase.SUCCEEDED, at(19))

    view = run_view(over, at(500))

    assert (view.ended, view.seconds, view.history[-1].seconds) == (at(19), 19 * 60, None)
    assert view == run_view(over, at(-500))


def test_a_reader_whose_clock_is_behind_sees_no_negative_time(restarted):
    view = run_view(restarted, at(-60))

    assert (view.seconds, view.history[-1].seconds, view.attempts[-1].seconds) == (900, 0, 0)


def test_the_log_tells_how_each_rank_ended(restarted, log):
    lines = log("[mpiflow] resume checkpoint=step-4", "[mpiflow] exit rank=3 code=137")

    first, second = with_ranks(run_view(restarted, at(20)), lines).attempts

    assert (first.resumed_from, second.resumed_from) == ("step-4", None)
    assert [worker.at_fault for worker in first.workers] == [False, True]
    assert [tuple(dict(rank).values()) for rank in first.workers[1].ranks] == [(2, "stopped", None), (3, "exited", 137)]


@pytest.mark.parametrize(
    "fields",
    [
        {"env": {"TOKEN": "hunter2"}},
        {"webhook": "https://hooks.example.com/hunter2"},
        {"rdma": {"env": {"TOKEN": "hunter2"}}},
        {"pod_patch": {"worker": SECRET_ENV, "launcher": SECRET_ENV}},
    ],
)
def test_the_job_has_no_env_and_no_webhook(record, fields):
    stored = record(**fields)

    assert "hunter2" not in run_view(stored, START).model_dump_json()
    assert "hunter2" in stored.to_json()


def test_a_manifests_env_is_left_out_too(record):
    trainer = {"image": "train:1", "env": SECRET_ENV["spec"]["containers"][0]["env"]}
    spec = {"runtimeRef": {"name": "mpi"}, "trainer": trainer}
    manifest = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "metadata": {"name": "a"}}

    view = run_view(record().changed(job=MPIJob.from_dict(manifest | {"spec": spec})), START)

    assert view.job.manifest["spec"]["trainer"] == {"image": "train:1"}


@pytest.mark.parametrize(("fields", "in_store"), [({}, False), ({"checkpoints": "s3://ckpt"}, True)])
def test_an_earlier_releases_checkpoints_are_in_the_store_if_the_job_had_one(record, fields, in_store):
    old = record(**fields).changed(collection=Collection(checkpoints=[SavedCheckpoint(name="step-1", uri="u")]))

    assert run_view(old, START).checkpoints[0].in_store is in_store
