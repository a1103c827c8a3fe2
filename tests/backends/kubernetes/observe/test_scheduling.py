"""A job that is slow to be placed waits, and one that is getting nowhere fails."""

from datetime import timedelta

import pytest

from backends.kubernetes.observe.test_attempt import JOB, NOW, ago, conditions, event, pod, seen, thing
from mpiflow.lifecycle.transitions import apply_observation
from mpiflow.model.record import Attempt, Change, Record
from mpiflow.model.status import Phase

FULL = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
MISFIT = "0/3 nodes are available: 3 node(s) didn't match Pod's node affinity/selector."
VOLCANO = JOB.merged({"scheduling.gang": "volcano"})


def unplaced(message=FULL, index=0, **status):
    unschedulable = conditions("PodScheduled", 900, "False", reason="Unschedulable", message=message)
    made = pod("node", index, {"waiting": {}}, age=900, node=None, **unschedulable, **status)
    made["metadata"]["labels"]["jobset.sigs.k8s.io/jobset-name"] = "job"
    return made


def stopping(resource, seconds_left, began=900):
    made = thing("victim", spec={"nodeName": "n1", "containers": [{"resources": {"requests": {resource: "8"}}}]})
    made["metadata"] |= {"deletionTimestamp": ago(-seconds_left), "deletionGracePeriodSeconds": began + seconds_left}
    return made


def admitted(job=JOB):
    """A quarter of an hour ago."""
    then = NOW - timedelta(minutes=15)
    history = (Change(time=then, attempt=1, phase=Phase.STARTING),)
    attempt = Attempt(number=1, not_before=then, step="training", launched=then, admitted=then)
    return Record(id="job", key="key", job=job, created=then, history=history, attempts=(attempt,))


def endings(record):
    return [fact.reason for fact in record.attempt.facts if fact.source == "mpiflow"]


WORKER = unplaced()
TRIGGERED = event(WORKER, "TriggeredScaleUp", "pod triggered scale-up: [{gpu 0->2 (max: 8)}]", 840)
PREEMPTING = event(
    thing("trainjob-job-1a2b3"), "Pending", "insufficient unused quota. Pending the preemption of 1 workload(s)", 900
)


@pytest.mark.parametrize(
    ("objects", "detail"),
    [
        ({"events": [TRIGGERED]}, "a new node"),
        ({"events": [event(WORKER, "Nominated", "Pod should schedule on: nodeclaim/gpu-x", 600)]}, "a new node"),
        ({"events": [PREEMPTING]}, "the job that it preempted"),
        ({"pods": [unplaced(nominatedNodeName="n1")]}, "room on n1"),
        ({"terminating": [stopping("nvidia.com/gpu", 600)]}, "the pod victim to stop"),
        ({"pods": [WORKER, pod("node", 1, **conditions("PodScheduled", 60))]}, "1/2 workers running"),
    ],
)
def test_a_job_outlasts_its_start_timeout_while_something_is_on_its_way(objects, detail):
    record = apply_observation(admitted(), seen(**{"pods": [WORKER]} | objects), NOW)

    assert (record.phase, endings(record)) == (Phase.STARTING, [])
    assert detail in record.detail


@pytest.mark.parametrize(
    "objects",
    [
        {},
        {"events": [TRIGGERED, event(WORKER, "NotTriggerScaleUp", "pod didn't trigger scale-up: in backoff", 10)]},
        {"events": [event(WORKER, "TriggeredScaleUp", "pod triggered scale-up", 3000)]},
        {"terminating": [stopping("cpu", 600)]},
        {"terminating": [stopping("nvidia.com/gpu", 20, began=10)]},
        {"terminating": [stopping("nvidia.com/gpu", -600)]},
    ],
)
def test_a_job_that_nothing_brings_nearer_to_a_node_fails(objects):
    assert endings(apply_observation(admitted(), seen(pods=[WORKER], **objects), NOW)) == ["start-timeout"]


def test_a_client_that_never_saw_the_preempted_pod_still_gives_the_scheduler_its_time():
    record = apply_observation(admitted(), seen(pods=[WORKER], terminating=[stopping("nvidia.com/gpu", 5)]), NOW)

    assert endings(apply_observation(record, seen(pods=[WORKER]), NOW + timedelta(seconds=10))) == []


@pytest.mark.parametrize(("terminating", "state"), [([stopping("cpu", 60)], "starting"), ([], "failed")])
def test_a_resource_quota_that_a_stopping_pod_holds_is_waited_for(terminating, state):
    job = thing("node", role="node")
    refusal = event(job, "FailedCreate", "pods is forbidden: exceeded quota: team", 30)

    assert seen(jobs=[job], events=[refusal], terminating=terminating).state == state


@pytest.mark.parametrize("pods", [[], [WORKER], [unplaced("pod group is not ready, 3 Pending, 3 minAvailable")]])
def test_a_gang_that_waits_its_turn_is_queued_and_only_its_queue_timeout_ends_that(pods):
    record = apply_observation(admitted(VOLCANO), seen(VOLCANO, pods=pods), NOW)
    impatient = apply_observation(
        admitted(VOLCANO.merged({"scheduling.queue_timeout": "10m"})), seen(VOLCANO, pods=pods), NOW
    )

    assert (record.phase, endings(record), record.attempt.preemptions) == (Phase.QUEUED, [], 0)
    assert endings(impatient) == ["queue-timeout"]


NOT_READY = "pod group is not ready, 3 Pending, 3 minAvailable; Pending: 3 Unschedulable"
QUEUE_FULL = "queue resource quota insufficient: insufficient nvidia.com/gpu"


def refusal(message, age, group="job"):
    made = event(thing(group), "Unschedulable", message, age)
    return made | {"type": "Normal", "involvedObject": made["involvedObject"] | {"kind": "PodGroup"}}


@pytest.mark.parametrize(
    ("messages", "events", "reason"),
    [
        ([NOT_READY], [refusal("resource in cluster is overused", 60), refusal(QUEUE_FULL, 5)], QUEUE_FULL),
        ([NOT_READY, FULL], [refusal(QUEUE_FULL, 60)], FULL),
        ([NOT_READY], [refusal(QUEUE_FULL, 5, group="job-2"), refusal(QUEUE_FULL, 7200)], NOT_READY),
    ],
    ids=["the queue is full", "it has left the queue", "another group's, and an earlier namesake's"],
)
def test_a_waiting_gang_gives_the_reason_that_names_what_it_lacks(messages, events, reason):
    pods = [unplaced(message, index) for index, message in enumerate(messages)]

    assert seen(VOLCANO, pods=pods, events=events).detail == f"waiting for room for all its pods: {reason}"


@pytest.mark.parametrize(("workload", "preemptions"), [("Admitted", 0), ("Evicted", 1)])
def test_a_suspension_that_trainer_reports_after_the_admission_is_no_preemption(workload, preemptions):
    owner = thing("job", spec={"suspend": False}, status=conditions("Suspended", 1))
    observation = seen(trainjob=owner, workloads=[thing("w", status=conditions(workload, 2, reason=workload))])

    record = apply_observation(admitted(), observation, NOW)

    assert (record.phase, record.attempt.preemptions) == (Phase.QUEUED, preemptions)


def test_a_gang_that_fits_no_node_is_not_waiting_its_turn():
    assert endings(apply_observation(admitted(VOLCANO), seen(VOLCANO, pods=[unplaced(MISFIT)]), NOW)) == [
        "start-timeout"
    ]


@pytest.mark.parametrize(("count", "state"), [(1, "queued"), (3, "failed")])
def test_a_job_that_kueue_keeps_evicting_for_slow_pods_is_not_requeued_for_ever(count, state):
    status = conditions("Evicted", 5, reason="PodsReadyTimeout", message="Exceeded the PodsReady timeout")
    workload = thing("w", status=status | {"requeueState": {"count": count}})

    assert seen(trainjob=thing("job", spec={"suspend": True}), workloads=[workload]).state == state
