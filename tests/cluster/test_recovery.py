"""A training that is killed, in whichever way, ends with the weights of one that was left alone."""

import io
import shutil

import numpy as np
import pytest

from mpiflow import Phase
from support.cluster_runs import (
    NO_NODE,
    PATIENCE,
    demo_job,
    pods_of,
    shell_job,
    success_of,
    watch_until,
    watch_until_printed,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until

AT_ONCE = 3
EPOCHS = 60
HELD = '[ -n "$MPIFLOW_RESUME_FROM" ] || export EPOCH_SECONDS=2; exec "$@"'
"""The first start is slow, so that it can be struck in mid-training; one that resumes is not."""


@pytest.fixture(scope="module")
def training(space, tmp_path_factory):
    job = demo_job(space, tmp_path_factory.mktemp("demo"), "recovery")
    return job.merged({"env.EPOCHS": EPOCHS, "grace_period": "1m"})


@pytest.fixture(scope="module")
def undisturbed(space, training):
    return space.client().submit(training.merged({"name": "undisturbed"}))


def start_slowly(space, training, name, **changes):
    command = ["sh", "-c", HELD, "sh", *training.command]
    run = space.client().submit(training.merged({"name": name, "command": command, **changes}))
    watch_until(run, lambda _: saved_checkpoints(space, run), "a checkpoint in the store")
    return run


def saved_checkpoints(space, run):
    found = space.s3.list_objects_v2(Bucket=space.bucket, Prefix=f"recovery/results/{run.id}/checkpoints/")
    return [item["Key"] for item in found.get("Contents", ()) if item["Key"].endswith("manifest.json")]


def weights(space, run):
    key = success_of(run).model.removeprefix(f"s3://{space.bucket}/").rstrip("/")
    with np.load(io.BytesIO(space.s3.get_object(Bucket=space.bucket, Key=f"{key}/model.npz")["Body"].read())) as model:
        return {name: model[name].tobytes() for name in model.files}


def assert_resumed_to_the_same_weights(space, run, undisturbed):
    assert weights(space, run) == weights(space, space.client().get(undisturbed.id)) != {}
    resumed = [line.text.partition("=")[2] for line in run.logs() if line.text.startswith("[mpiflow] resume ")]
    assert resumed[0] == ""
    assert resumed[-1].startswith("step-")


@pytest.mark.thorough
@side_by_side
def test_a_preempted_training_saves_waits_and_finishes_at_no_cost_in_restarts(space, training, undisturbed):
    """It takes half of the queue's GPUs, and the urgent job needs more than the other half."""
    low = {"resources.gpus": 4, "scheduling.priority": "low", "max_restarts": 0}
    run = start_slowly(space, training, "preempted", **low)
    urgent = shell_job(
        space, "urgent", "true", slots_per_worker=1, resources={"gpus": 9}, scheduling={"priority": "high"}
    )

    urgent_run = space.client().submit(urgent)

    waiting = watch_until(run, lambda status: status.phase == Phase.QUEUED, "the preemption")
    assert "preempted" in waiting.detail
    assert_resumed_to_the_same_weights(space, run, undisturbed)
    assert (run.status().attempt, run.status().restarts) == (1, 0)
    assert urgent_run.wait(timeout=PATIENCE).phase == Phase.SUCCEEDED


@pytest.mark.thorough
@side_by_side
def test_a_training_whose_rank_gets_sigkill_is_restarted(space, training, undisturbed):
    run = start_slowly(space, training, "killed")
    in_mid_save = 'mkdir "$MPIFLOW_CHECKPOINTS/step-999"; echo half > "$MPIFLOW_CHECKPOINTS/step-999/weights"'
    kill = f". /run/mpiflow/env; {in_mid_save}; kill -9 $(cat /run/mpiflow/1.pid)"

    space.kubectl("exec", run.status().workers[1].name, "-c", "node", "--", "sh", "-c", kill)

    assert_resumed_to_the_same_weights(space, run, undisturbed)
    assert any(line.text.startswith("[mpiflow] skipped -- step-999: ") for line in run.logs())
    [restart] = run.status().recent_restarts
    assert (restart.kind, restart.rank) == ("killed", 1)


@pytest.mark.thorough
@side_by_side
def test_a_training_whose_worker_pod_is_deleted_is_restarted(space, training, undisturbed):
    run = start_slowly(space, training, "worker-lost")

    space.kubectl("delete", "pod", run.status().workers[1].name, "--wait=false")

    assert_resumed_to_the_same_weights(space, run, undisturbed)
    [restart] = run.status().recent_restarts
    assert (restart.kind, restart.worker) == ("worker-lost", 1)


@pytest.mark.thorough
@side_by_side
def test_a_cancelled_training_goes_on_from_the_store_when_its_volume_is_empty(space, training, undisturbed):
    run = start_slowly(space, training, "restored")
    cancelled = run.cancel()
    assert cancelled.checkpoint.startswith("s3://")
    until(lambda: not pods_of(space, run), "the pods to go")
    shutil.rmtree(space.volume / "runs" / run.id)

    again = space.client().submit(run.record().job, key=run.record().key)

    watch_until_printed(again, f"resume checkpoint={cancelled.checkpoint.rstrip('/').rpartition('/')[2]}")
    assert_resumed_to_the_same_weights(space, again, undisturbed)


@pytest.mark.thorough
@side_by_side
def test_a_save_that_a_preemption_tears_comes_back_from_the_store(cluster):
    """The store is then made to fail, which the status shows."""
    script = """
        cd "$MPIFLOW_CHECKPOINTS"
        if [ -n "$MPIFLOW_RESUME_FROM" ]; then echo "found $(cat last.pt)"; else echo weights > last.pt; fi
        trap ': > last.pt; exit 143' TERM
        while :; do [ ! -e ../more ] || date > "step-$(date +%s).pt"; sleep 2; done
    """
    space = cluster.new_space(gpus=1)
    space.s3.create_bucket(Bucket=(bucket := f"{space.bucket}-torn"))
    store = {"to": f"s3://{bucket}", "secret": space.secret}
    job = shell_job(space, "torn", script, checkpoints=store, resources={"gpus": 1}, scheduling={"priority": "low"})
    run = space.client().submit(job)

    def keys():
        return [item["Key"] for item in space.s3.list_objects_v2(Bucket=bucket).get("Contents", ())]

    watch_until(run, lambda _: any(key.endswith("manifest.json") for key in keys()), "the upload")
    high = NO_NODE | {"priority": "high"}
    urgent = space.client().submit(shell_job(space, "urgent", "true", resources={"gpus": 1}, scheduling=high))
    until(lambda: not pods_of(space, run, "node"), "the workers to go")
    urgent.delete()
    watch_until_printed(run, "found weights")
    assert run.status().attempt == 1

    for key in keys():
        space.s3.delete_object(Bucket=bucket, Key=key)
    space.s3.delete_bucket(Bucket=bucket)
    (space.volume / "runs" / run.id / "more").touch()
    [warning] = watch_until(run, lambda status: status.warnings, "a warning").warnings
    assert warning.startswith("Uploads to the store are failing")
    assert bucket in warning
    run.delete(force=True)
