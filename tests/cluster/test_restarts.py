"""The ladder of recovery: ranks again in their pods, then a new pod under the same Workload, then a new TrainJob."""

import json
from contextlib import suppress

import pytest

from mpiflow import Phase
from support.cluster_runs import (
    NO_NODE,
    NO_WORKSPACE,
    failure_of,
    live_pods,
    pods_of,
    shell_job,
    success_of,
    watch_until,
    watch_until_printed,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until

AT_ONCE = 3
ALL_REDUCE = "python -c 'from mpi4py import MPI; print(\"total\", MPI.COMM_WORLD.allreduce(1))'"
UNTIL_RESUMED = f"""
    {ALL_REDUCE}
    [ -z "$MPIFLOW_RESUME_FROM" ] || exit 0
    [ "$RANK" = 1 ] || echo 1 > "$MPIFLOW_CHECKPOINTS/step-1.pt"
    echo ready; sleep 600
"""


def names(space, run):
    """Of the live pods: the launcher, and then each worker."""
    return sorted(pod["metadata"]["name"] for pod in live_pods(space, run) if "mpiflow.dev/attempt" in str(pod))


def kill_rank(space, run, rank=1):
    space.kubectl(
        "exec", names(space, run)[rank + 1], "-c", "node", "--", "sh", "-c", f"kill -9 $(cat /run/mpiflow/{rank}.pid)"
    )


def lose_node_of(space, name):
    """Marks the pod as the node controller would, until mpiflow has seen it. The real kubelet keeps undoing that."""
    conditions = [{"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}]
    silent = json.dumps({"status": {"conditions": conditions}})

    def is_deleted():
        with suppress(RuntimeError):
            space.kubectl("patch", "pod", name, "--subresource=status", "-p", silent)
            return "deletionTimestamp" in space.get("pod", name)["metadata"]
        return True

    until(is_deleted, "the pod to be deleted")


def delete(space, name):
    space.kubectl("delete", "pod", name, "--wait=false")


@pytest.mark.parametrize(
    ("victim", "lose", "kind"),
    [
        pytest.param(1, delete, "worker-lost", id="worker"),
        pytest.param(0, lose_node_of, "launcher-lost", id="launchers-node"),
        pytest.param(0, delete, "launcher-lost", id="launcher", marks=pytest.mark.thorough),
        pytest.param(2, lose_node_of, "worker-lost", id="workers-node", marks=pytest.mark.thorough),
    ],
)
@side_by_side
def test_a_lost_pod_is_replaced_while_a_rival_goes_on_waiting(cluster, victim, lose, kind):
    space = cluster.new_space(gpus=2)
    run = space.client().submit(shell_job(space, "first", UNTIL_RESUMED, workers=2, resources={"gpus": 1}))
    watch_until_printed(run, "ready", times=2)
    rival = space.client().submit(shell_job(space, "rival", "true", resources={"gpus": 2}, scheduling=NO_NODE))
    watch_until(rival, lambda status: "quota" in status.detail, "the rival to queue")
    before = names(space, run)

    lose(space, before[victim])

    status = success_of(run)
    assert (status.attempt, status.restarts, [each.kind for each in status.recent_restarts]) == (1, 1, [kind])
    assert [worker.name in before for worker in status.workers] == [victim != 1, victim != 2]
    assert [line.text for line in run.logs()].count("total 2") == 4
    assert Phase.QUEUED not in [change.phase for change in run.record().history[-3:]]
    admitted = watch_until(rival, lambda status: status.phase == Phase.STARTING, "the rival's turn")
    assert admitted.since > status.recent_restarts[0].time
    assert admitted.since.timestamp() > max(line.time for line in run.logs() if line.text == "total 2")
    rival.delete()


@pytest.mark.parametrize(
    "image", ["openmpi5", *(pytest.param(name, marks=pytest.mark.thorough) for name in ("openmpi4", "mpich", "intel"))]
)
@side_by_side
def test_a_killed_rank_starts_again_in_a_pod_that_holds_nothing_of_the_last_start(cluster, space, image):
    script = f"""
        echo "left: $(grep -l 'daemo[n]-of' /proc/*/comm || true)$(ls /dev/shm | grep litter || true)"
        cp /bin/sleep /tmp/daemon-of-rank; touch /dev/shm/litter; setsid env -i /tmp/daemon-of-rank 600 > /dev/null &
        {UNTIL_RESUMED}
    """
    run = space.client().submit(shell_job(space, "in-place", script, workers=2, image=cluster.images[image]))
    watch_until_printed(run, "ready", times=2)
    before = names(space, run)

    kill_rank(space, run)

    status = success_of(run)
    assert (status.attempt, status.restarts, [worker.name for worker in status.workers]) == (1, 1, before[1:])
    assert [(each.kind, each.rank) for each in status.recent_restarts] == [("killed", 1)]
    assert [line.text for line in run.logs() if line.text.startswith("left:")] == ["left: "] * 4
    assert 0 < status.goodput < 1


@pytest.mark.thorough
@side_by_side
def test_a_fault_that_repeats_climbs_to_a_new_pod_and_a_new_trainjob_and_then_fails(cluster):
    space = cluster.new_space(config=NO_WORKSPACE)
    script = 'echo "pod $(cat /tmp/n 2> /dev/null || true)"; echo used > /tmp/n; kill -9 $$'
    run = space.client().submit(shell_job(space, "ladder", script, max_restarts=4))

    diagnosis = failure_of(run)

    starts = [(line.attempt, line.text) for line in run.logs() if line.text.startswith("pod ")]
    assert starts == [(1, "pod "), (1, "pod used"), (1, "pod used"), (1, "pod "), (2, "pod ")]
    assert (diagnosis.kind, diagnosis.rank, run.status().restarts) == ("killed", 0, 4)


@side_by_side
def test_a_rank_that_sleeps_before_a_collective_is_named_and_restarted(space):
    program = """
import os, pathlib, time
from mpi4py import MPI
MPI.COMM_WORLD.barrier()
if not (mark := pathlib.Path("/tmp/slept")).exists() and MPI.COMM_WORLD.rank == 1:
    mark.touch()
    time.sleep(600)
MPI.COMM_WORLD.allreduce(1)
"""
    job = shell_job(space, "hang", "", workers=3, hang_timeout="15s", command=["python", "-c", program])

    status = success_of(space.client().submit(job))

    [restart] = status.recent_restarts
    assert (status.attempt, restart.kind, restart.rank) == (1, "hang", 1)
    assert "<string>:7" in restart.summary
    assert status.time_split.hung > 10


@side_by_side
def test_an_image_with_no_python_mpi_or_ssh_runs_and_restarts_in_a_namespace_with_no_helper_image(cluster):
    """It has only busybox, and so no libc. The agent comes from the controller's image."""
    space = cluster.new_space(config={"workspace": "", "helper_image": ""})
    script = """
        echo "$RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $LD_PRELOAD $PYTHONHOME"
        if [ "$RANK" = 0 ]; then nc -l -p "$MASTER_PORT"; fi
        if [ "$RANK" = 3 ]; then
            until echo greeting | nc "$MASTER_ADDR" "$MASTER_PORT"; do sleep 1; done
            [ -e /tmp/again ] || { touch /tmp/again; sleep 1; kill -9 $$; }
        fi
    """
    env = {"LD_PRELOAD": "/absent.so", "PYTHONHOME": "/absent"}
    job = shell_job(space, "bare", script, workers=2, slots_per_worker=2, image=cluster.images["busybox"], env=env)
    run = space.client().submit(job)

    assert success_of(run).restarts == 1
    for rank in range(4):
        said = [line.text for line in run.logs(rank=rank) if "/absent" in line.text]
        assert said == [f"{rank}/4 {rank % 2}/2 /absent.so /absent"] * 2
    assert "greeting" in [line.text for line in run.logs(rank=0)]
    assert len(pods_of(space, run, "launcher")) == 1
