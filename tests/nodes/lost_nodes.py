"""A node dies, or is cut off while its ranks go on and still reach the volume."""

import itertools
import time

import pytest

from mpiflow import Phase
from support.cluster_runs import pods_of, shell_job, success_of, watch_until, watch_until_printed
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until

AT_ONCE = 8
TRAINING = """
    cd "$MPIFLOW_CHECKPOINTS/.."
    python -c 'from mpi4py import MPI; print("total", MPI.COMM_WORLD.allreduce(1))'
    start=$(($(cat "$MPIFLOW_RESUME_FROM" 2> /dev/null || echo 0) + 1))
    sleep 2
    [ "$RANK" != 0 ] || echo $start > "$MPIFLOW_CHECKPOINTS/step-$start.pt"
    trap '[ -e "stubborn-$(cat /etc/hostname)" ] || exit 143' TERM
    echo "ready $start"
    until [ -e finish ]; do echo "$start $RANK" >> writers; sleep 0.2 || true; done
    echo done > "$MPIFLOW_OUTPUT/model"
"""
"""The ranks wait for nobody, so only mpiflow can stop those that are cut off."""


class Training:
    def __init__(self, space, pool, name, workers=2, **fields):
        self.space, self.workers = space, workers
        scheduling = {"node_selector": pool.selector} | fields.pop("scheduling", {})
        job = shell_job(space, name, TRAINING, workers=workers, resources={"gpus": 1}, scheduling=scheduling, **fields)
        self.run = space.client().submit(job.merged({"grace_period": "10m"}))
        self.folder = space.volume / "runs" / self.run.id
        self.wait_for_start(1)

    def wait_for_start(self, number):
        watch_until_printed(self.run, f"ready {number}", times=self.workers)

    def pods(self, role):
        return pods_of(self.space, self.run, role)

    def node(self, *, with_launcher):
        """Its ranks will ignore SIGTERM, as in a long save."""
        [launcher] = [pod["spec"]["nodeName"] for pod in self.pods("launcher")]
        pod = next(pod for pod in self.pods("node") if (pod["spec"]["nodeName"] == launcher) == with_launcher)
        (self.folder / f"stubborn-{pod['spec']['hostname']}").touch()
        return pod["spec"]["nodeName"]

    def writers(self):
        return [int(line.split()[0]) for line in (self.folder / "writers").read_text().split("\n")[:-1]]

    def finish(self):
        (self.folder / "finish").touch()
        status = success_of(self.run)
        overlap = sum(earlier > later for earlier, later in itertools.pairwise(self.writers()))
        assert not overlap, f"Ranks of an earlier start wrote {overlap} times beside a later one's."
        return status


@pytest.mark.parametrize(
    ("fault", "workers", "with_launcher", "kind"),
    [
        pytest.param("kill", 2, False, "worker-lost", id="workers-node-dies"),
        pytest.param("cut_off", 1, True, "launcher-lost", id="whole-job-cut-off"),
        pytest.param("cut_off", 2, True, "launcher-lost", id="launchers-node-cut-off"),
        pytest.param("cut_off", 2, False, "worker-lost", id="workers-node-cut-off"),
        pytest.param("kill", 2, True, "launcher-lost", id="launchers-node-dies"),
    ],
)
@side_by_side
def test_a_lost_node_costs_one_restart_under_the_same_quota_and_its_return_none(
    space, nodes, fault, workers, with_launcher, kind
):
    with nodes.pool("a" * (workers + 1)) as pool:
        training = Training(space, pool, "lost", workers)
        lost = training.node(with_launcher=with_launcher)

        getattr(nodes, fault)(lost)
        training.wait_for_start(2)
        nodes.mend(lost)
        time.sleep(15)

        status = training.finish()
    assert (status.attempt, status.restarts, [each.kind for each in status.recent_restarts]) == (1, 1, [kind])
    assert {worker.node for worker in status.workers} == set(pool.nodes) - {lost}
    assert [f"The node {lost} stopped answering" in warning for warning in status.warnings] == [True]
    assert (training.folder / "logs/attempt-1.log").read_text().count("[mpiflow] end ") == 1


@side_by_side
def test_a_worker_that_stays_cut_off_never_ends_the_run_that_went_on_without_it(cluster, nodes):
    """It gives up waiting for a launcher while the others train."""
    space = cluster.new_space(config={"launcher_timeout": "100s"})
    with nodes.pool("aaa") as pool:
        training = Training(space, pool, "stays-away")
        lost = training.node(with_launcher=False)
        next(training.folder.glob("stubborn-*")).unlink()
        nodes.cut_off(lost)
        alone_until = time.monotonic() + 90 + 100

        training.wait_for_start(2)
        time.sleep(max(alone_until + 10 - time.monotonic(), 0))

        status = training.finish()
    assert (status.attempt, status.restarts) == (1, 1)


@side_by_side
def test_a_cancel_stops_ranks_that_are_cut_off_before_it_collects(space, nodes):
    with nodes.pool("a") as pool:
        store = {"to": f"s3://{space.bucket}/cancelled", "secret": space.secret}
        training = Training(space, pool, "cancelled", workers=1, checkpoints=store)
        nodes.cut_off(training.node(with_launcher=True))

        training.run.cancel(wait=False)

        status = watch_until(training.run, lambda status: status.phase.final, "its end")
        written = len(training.writers())
        time.sleep(3)
        assert len(training.writers()) == written
        assert (status.phase, status.checkpoint.rstrip("/").rpartition("/")[2]) == (Phase.CANCELLED, "step-1.pt")
        until(lambda: not pods_of(space, training.run), "its pods to go")


@side_by_side
def test_a_lost_node_is_replaced_within_the_rack_that_kueue_chose(cluster, nodes):
    space = cluster.new_space(topology=True)
    with nodes.pool("aaa") as pool:
        training = Training(space, pool, "racked", scheduling={"topology": {"required": "example.com/rack"}})
        lost = training.pods("node")[1]["spec"]["nodeName"]

        nodes.kill(lost)
        training.wait_for_start(2)

        status = training.finish()
    assert status.restarts <= 1
    assert {worker.node for worker in status.workers} == set(pool.nodes) - {lost}
