"""Whole scenarios that must go the same way under every release of Trainer, and every gang scheduler."""

from mpiflow import Phase
from support.cluster_runs import (
    assert_pods_have_ended_and_go,
    objects_of,
    shell_job,
    success_of,
    watch_until_printed,
)
from support.waiting import until

UNTIL_RELEASED = """
    python -c 'from mpi4py import MPI; print("total", MPI.COMM_WORLD.allreduce(1))'
    until [ -e /tmp/go ]; do sleep 0.5; done
"""


def start_pair(space, name, script=UNTIL_RELEASED, **fields):
    """A job of two workers, once both ranks have met."""
    run = space.client().submit(shell_job(space, name, script, workers=2, **fields))
    watch_until_printed(run, "total 2", times=2)
    return run


def workers_of(run):
    """The names of the workers' pods, once the run's status has them all."""
    return until(lambda: all(names := [worker.name for worker in run.status().workers]) and names, "the workers' names")


def in_worker(space, pod, script):
    space.kubectl("exec", pod, "--container=node", "--", "sh", "-c", script)


def release(space, run):
    """Lets the ranks end, and gives the run's last status."""
    for pod in workers_of(run):
        in_worker(space, pod, "touch /tmp/go")
    return success_of(run)


def assert_survives_a_killed_rank_and_a_lost_worker(space, **fields):
    run = start_pair(space, "faults", **fields)
    before = workers_of(run)

    in_worker(space, before[1], "kill -9 $(cat /run/mpiflow/1.pid)")
    watch_until_printed(run, "total 2", times=4)
    assert workers_of(run) == before
    space.kubectl("delete", "pod", before[0], "--wait=false")
    watch_until_printed(run, "total 2", times=6)
    until(lambda: workers_of(run)[0] != before[0], "the new worker's name")

    status = release(space, run)
    assert (status.attempt, [each.kind for each in status.recent_restarts]) == (1, ["killed", "worker-lost"])
    assert status.workers[1].name == before[1]
    return run


def assert_a_cancel_leaves_only_the_record(space, run):
    assert run.cancel().phase == Phase.CANCELLED

    assert_pods_have_ended_and_go(space, run)
    kept = [f"TrainingRun/{run.id}", f"TrainingRunLog/{run.id}-1-log"]
    until(lambda: objects_of(space, run.id) == kept, "all but the record and its log to go")
