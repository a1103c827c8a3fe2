"""Volcano as the gang scheduler. `make test-volcano` runs this file in a cluster that has it."""

import pytest

from mpiflow import InvalidJob, Phase
from support import cluster_faults
from support.cluster_runs import (
    NO_HELPERS,
    failure_of,
    pods_of,
    shell_job,
    success_of,
    watch_until,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until

AT_ONCE = 4


@pytest.fixture(scope="module")
def spaces(cluster):
    """Makes a namespace, and a Volcano queue of the same name with room for so many GPUs."""
    made = []

    def new(gpus):
        made.append(space := cluster.new_space(config=NO_HELPERS))
        queue = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": space.namespace}}
        space.apply(queue | {"spec": {"capability": {"nvidia.com/gpu": gpus}}})
        return space

    yield new
    for space in made:
        cluster.kubectl("delete", "queues.scheduling.volcano.sh", space.namespace)


def gang(space, gpus=1, **scheduling):
    scheduling = {"gang": "volcano", "queue": space.namespace} | scheduling
    return {"resources": {"gpus": gpus}, "slots_per_worker": 1, "scheduling": scheduling}


def nodes_of(space, run):
    return [pod["spec"].get("nodeName") for pod in pods_of(space, run)]


@side_by_side
def test_ranks_restart_and_a_lost_worker_is_replaced_in_a_full_queue(spaces):
    space = spaces(gpus=2)

    cluster_faults.assert_survives_a_killed_rank_and_a_lost_worker(space, **gang(space))

    placed = [event for event in space.get("events") if event["reason"] == "Scheduled"]
    assert {event["source"]["component"] for event in placed} == {"volcano"}


@side_by_side
def test_a_gang_waits_whole_for_its_queue_and_says_so_until_a_cancel_frees_that(spaces):
    space = spaces(gpus=3)
    first = cluster_faults.start_pair(space, "first", **gang(space))
    [group] = space.get("podgroups")
    assert (group["spec"]["minMember"], group["spec"]["queue"]) == (3, space.namespace)

    second = space.client().submit(shell_job(space, "second", "true", workers=2, **gang(space)))

    waiting = watch_until(second, lambda status: "queue resource quota" in status.detail, "the queue's reason")
    assert (waiting.phase, "nvidia.com/gpu" in waiting.detail) == (Phase.QUEUED, True)
    assert not any(nodes_of(space, second))  # Although one of its workers would fit.
    cluster_faults.assert_a_cancel_leaves_only_the_record(space, first)
    success_of(second)


@pytest.mark.parametrize("script", ["true", "false"])
@side_by_side
def test_a_run_that_has_ended_holds_nothing_of_its_queue(spaces, script):
    space = spaces(gpus=2)
    run = space.client().submit(shell_job(space, "ended", script, workers=2, max_restarts=0, **gang(space)))

    (success_of if script == "true" else failure_of)(run)

    until(lambda: not space.get("podgroups"), "the PodGroup to go")


@side_by_side
def test_a_gang_that_the_nodes_cannot_hold_starts_no_pod_and_says_why(spaces):
    """Either worker fits, and Volcano's 20% of overcommitment lets the pair past the queue."""
    space = spaces(gpus=1000)
    run = space.client().submit(shell_job(space, "large", "true", workers=2, **gang(space, gpus=130)))

    waiting = watch_until(run, lambda status: "nvidia.com/gpu" in status.detail, "the scheduler's reason")

    assert (waiting.phase, nodes_of(space, run)) == (Phase.QUEUED, [None] * 3)
    run.cancel()


@side_by_side
def test_a_gang_that_matches_no_node_fails_and_says_why(spaces):
    space = spaces(gpus=2)
    nowhere = gang(space, node_selector={"pool": "none"}, start_timeout="20s")

    diagnosis = failure_of(space.client().submit(shell_job(space, "misfit", "true", workers=2, **nowhere)))

    assert "node affinity" in str(diagnosis)


def test_a_queue_that_does_not_exist_is_refused(spaces):
    space = spaces(gpus=2)

    with pytest.raises(InvalidJob, match="There is no Queue named absent"):
        space.client().submit(shell_job(space, "typo", "true", **gang(space, queue="absent")))
