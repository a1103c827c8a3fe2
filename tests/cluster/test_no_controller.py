"""What clients say, and what still holds, while no controller is alive."""

from functools import partial

import pytest

from cluster.harness.ranks import once_trainer_sees_the_runtime
from mpiflow import NoController, Phase
from support.cluster_runs import (
    FOR_EVER,
    NO_NODE,
    PATIENCE,
    failure_of,
    live_pods,
    mpiflow,
    objects_of,
    pods_of,
    shell_job,
    start_mpiflow,
    watch_until_printed,
)
from support.waiting import until

NOT_RUNNING = "controller is not running"


def test_clients_say_so_the_timeout_holds_and_all_goes_on_once_it_is_back(cluster, bare, tmp_path):
    idle = shell_job(bare, "idle", "true", scheduling=NO_NODE)
    (file := tmp_path / "job.yaml").write_text(idle.to_yaml())
    cancelled, deleted = (bare.client().submit(idle, key) for key in ("cancelled", "deleted"))
    timed = bare.client().submit(shell_job(bare, "timed", FOR_EVER, timeout="20s"))
    watch_until_printed(timed, "ready")

    with cluster.controller.stopped():
        waiter = start_mpiflow(bare, "run", file, "--key", "cancelled", stdout=-1, stderr=-2)
        try:
            assert NOT_RUNNING in (said := mpiflow(bare, "doctor", file, code=1).stdout)
            assert "kubectl apply -k runtimes" in said
            assert NOT_RUNNING in mpiflow(bare, "run", file, code=1).stderr
            assert len([status for status in bare.viewer().list() if status.name == "idle"]) == 2
            assert any(NOT_RUNNING in line for line in waiter.stdout)
            assert NOT_RUNNING in bare.viewer().get(timed.id).status().warnings[-1]
            assert NOT_RUNNING in mpiflow(bare, "list").stderr
            for command in (("status", "--watch"), ("logs", "-f")):
                with start_mpiflow(bare, *command, timed.id, stdout=-1, stderr=-2) as follower:
                    try:
                        assert any(NOT_RUNNING in line for line in follower.stdout)
                    finally:
                        follower.kill()
            with pytest.raises(NoController, match="will be cancelled once a controller is alive"):
                cancelled.cancel()
            deleted.delete(force=True)
            until(lambda: not objects_of(bare, deleted.id), "the deleted run's objects to go")
            until(lambda: pods_of(bare, timed) and not live_pods(bare, timed), "the timeout to end the pods", PATIENCE)
            assert waiter.poll() is None
        except BaseException:
            waiter.kill()
            raise

    assert "was cancelled" in waiter.communicate(timeout=PATIENCE)[0]
    assert failure_of(timed).kind == "timeout"
    assert [change.phase for change in timed.record().history[-2:]] == [Phase.RUNNING, Phase.FAILED]


@pytest.mark.thorough
def test_a_trainjob_that_a_deposed_leader_made_after_a_cancel_is_removed(cluster, bare):
    job = shell_job(bare, "overtaken", "true", scheduling=NO_NODE | {"start_timeout": "1h"})
    run, live = bare.client().submit(job), bare.client().submit(job)
    until(lambda: pods_of(bare, run) and pods_of(bare, live), "their pods")
    made = [bare.get(kind, f"{run.id}-1") for kind in ("trainingruntime", "trainjob")]
    made[1]["spec"] = {key: made[1]["spec"][key] for key in ("runtimeRef", "trainer")}
    run.cancel()
    until(lambda: not bare.get("trainingruntimes", selector=f"mpiflow.dev/run={run.id}"), "the runtime to go")

    with cluster.controller.stopped():
        for item in made:
            metadata = {key: item["metadata"][key] for key in ("name", "labels", "ownerReferences")}
            once_trainer_sees_the_runtime(partial(bare.apply, item | {"metadata": metadata}))
        until(lambda: pods_of(bare, run), "the stray pods")

    until(lambda: not pods_of(bare, run), "them to go", PATIENCE)
    assert pods_of(bare, live)
    live.delete()
