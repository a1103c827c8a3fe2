"""What clients say, and what still holds, while no controller is alive."""

import pytest

from mpiflow import NoController, Phase
from support.cluster_runs import (
    FOR_EVER,
    NO_NODE,
    PATIENCE,
    drive_until_printed,
    failure_of,
    live_pods,
    mpiflow,
    objects_of,
    pods_of,
    shell_job,
    start_mpiflow,
)
from support.waiting import until

NOT_RUNNING = "controller is not running"


def test_clients_say_so_the_timeout_holds_and_all_goes_on_once_it_is_back(cluster, bare, tmp_path):
    idle = shell_job(bare, "idle", "true", scheduling=NO_NODE)
    (file := tmp_path / "job.yaml").write_text(idle.to_yaml())
    cancelled, deleted = (bare.client().submit(idle, key) for key in ("cancelled", "deleted"))
    timed = bare.client().submit(shell_job(bare, "timed", FOR_EVER, timeout="20s"))
    drive_until_printed(timed, "ready")

    with cluster.controller.stopped():
        waiter = start_mpiflow(bare, "run", file, "--key", "cancelled", stdout=-1, stderr=-2)
        try:
            assert NOT_RUNNING in (said := mpiflow(bare, "doctor", file, code=1).stdout)
            assert "kubectl apply -k runtimes" in said
            assert NOT_RUNNING in mpiflow(bare, "run", file, code=1).stderr
            assert len(bare.get("trainingruns")) == 3
            assert any(NOT_RUNNING in line for line in waiter.stdout)
            assert NOT_RUNNING in bare.viewer().get(timed.id).status().warnings[-1]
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
