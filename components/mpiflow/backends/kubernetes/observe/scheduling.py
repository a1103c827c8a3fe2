"""Whether unscheduled pods are making progress towards a node. Pure; shared by attempts and tasks."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from mpiflow.backends.base import MAKING_ROOM, WAITING_FOR_GANG
from mpiflow.backends.kubernetes.api.objects import Object, created, dig, has_ended, label, name_of
from mpiflow.backends.kubernetes.observe.pod_facts import (
    OPERATOR_JOB_LABEL,
    deletion_began,
    last_seen,
    latest_event,
    node_of,
    scheduled_or_created,
    truncate,
    unschedulable,
)
from mpiflow.backends.kubernetes.render.common import JOB_SET_LABEL
from mpiflow.job.user_manifest import QUEUE_LABEL
from mpiflow.model.status import Fact

PROVISIONING_TIMEOUT = timedelta(minutes=30)
"""How long a new node, or a preemption whose victims we cannot see, may take. Autoscalers give a node 15 minutes."""
QUOTA_RETRY = timedelta(minutes=2)
"""The Job controller waits up to a minute before it tries a refused pod again."""
SCALING_UP = ("TriggeredScaleUp", "Nominated")
"""The reasons of Cluster Autoscaler's and Karpenter's events."""
NOT_SCALING_UP = ("NotTriggerScaleUp", "FailedScaleUp")

_NO_ROOM = re.compile(r"Insufficient |Too many pods|resource fit failed")
_MISFIT = re.compile(r"didn't match|untolerated taint|had taint|PersistentVolumeClaim|volume node affinity")


class Progress(NamedTuple):
    """The wait for a node counts from `time`, which is in the future while a scale-up or preemption is pending."""

    time: datetime
    awaited: str = ""


def lacks_room(pods: Sequence[Object]) -> bool:
    return any(_NO_ROOM.search(_scheduler_message(pod)) for pod in pods)


def latest_progress(pods: Sequence[Object], events: Sequence[Object]) -> Progress | None:
    return max((sign for pod in pods for sign in _progress_of(pod, events)), default=None)


def making_room(pods: Sequence[Object], terminating: Sequence[Object]) -> Fact | None:
    """The last to exit of the terminating pods that hold a resource which one of `pods` lacks."""
    messages = " ".join({_scheduler_message(pod) for pod in pods})
    lacking = set(re.findall(r"Insufficient ([\w./-]*\w)", messages))
    any_will_do = "Too many pods" in messages or "resource fit failed" in messages
    holders = [
        pod
        for pod in _terminating_by(max(map(created, pods), default=None), terminating)
        if node_of(pod) and (any_will_do or lacking & _requested(pod))
    ]
    if not holders:
        return None
    last = max(holders, key=_grace_period_end)
    message = f"waiting for the pod {name_of(last)} to stop"
    return Fact(source="pod", reason=MAKING_ROOM, message=message, time=_grace_period_end(last), subject=name_of(last))


def awaited(progress: Progress | None, room: Fact | None, now: datetime) -> str:
    """What the pods are waiting for, as text."""
    if room and room.time and room.time > now:
        return room.message
    return progress.awaited if progress and progress.time > now else ""


def quota_may_clear(fact: Fact, terminating: Sequence[Object], now: datetime) -> bool:
    """A ResourceQuota counts a pod until its grace period is over."""
    return "exceeded quota" in fact.message and any(
        now < _grace_period_end(pod) + QUOTA_RETRY for pod in _terminating_by(fact.time, terminating)
    )


def is_in_grace_period(pod: Object) -> bool:
    """A pod that had already ended is deleted with no grace period, and held nothing."""
    return bool(pod["metadata"].get("deletionGracePeriodSeconds"))


def _terminating_by(time: datetime | None, terminating: Sequence[Object]) -> list[Object]:
    """Pods deleted by about the time a wait began. In a busy namespace, later ones would prolong it for ever."""
    return [
        pod for pod in terminating if time and (began := deletion_began(pod)) and began <= time + timedelta(minutes=1)
    ]


def _grace_period_end(pod: Object) -> datetime:
    return datetime.fromisoformat(pod["metadata"]["deletionTimestamp"])


def in_volcano_group(pod: Object) -> bool:
    """`pod` may be a template."""
    return bool(dig(pod, "metadata", "annotations", "scheduling.k8s.io/group-name"))


def waiting_for_gang(owner: Object, pods: Sequence[Object], events: Sequence[Object], *, asked: bool) -> Fact | None:
    """Volcano and coscheduling queue a job by leaving its pods unscheduled. One that fits no node is not queued."""
    grouped = asked or any(label(pod, "scheduling.x-k8s.io/pod-group") or in_volcano_group(pod) for pod in pods)
    if not grouped or label(owner, QUEUE_LABEL) or any(node_of(pod) or has_ended(pod) for pod in pods):
        return None
    messages = [text for pod in pods if (text := _scheduler_message(pod))]
    if any(_MISFIT.search(text) and not _NO_ROOM.search(text) for text in messages):
        return None
    reasons = [*filter(_NO_ROOM.search, messages), *_enqueue_refusals(owner, events), *messages]
    message = truncate(reasons[0]) if reasons else "its scheduler has not answered yet"
    return Fact(source="workload", reason=WAITING_FOR_GANG, message=message, subject=name_of(owner))


def _enqueue_refusals(owner: Object, events: Sequence[Object]) -> list[str]:
    """Newest first. Volcano gives a full queue or cluster as the reason only in the PodGroup's Normal events."""
    refusals = [
        event
        for event in events
        if (event["involvedObject"].get("kind"), event["involvedObject"]["name"]) == ("PodGroup", name_of(owner))
        and (event["type"], event["reason"]) == ("Normal", "Unschedulable")
        and last_seen(event) >= created(owner)
    ]
    return [event.get("message", "") for event in sorted(refusals, key=last_seen, reverse=True)]


def _progress_of(pod: Object, events: Sequence[Object]) -> Iterator[Progress]:
    yield Progress(scheduled_or_created(pod))
    if not unschedulable(pod):
        return
    if node := dig(pod, "status", "nominatedNodeName"):
        yield Progress(created(pod) + PROVISIONING_TIMEOUT, f"waiting for room on {node}")
    if scaling := latest_event(events, pod, *SCALING_UP):
        if _has_given_up(pod, events, last_seen(scaling)):
            yield Progress(last_seen(scaling))
        else:
            yield Progress(last_seen(scaling) + PROVISIONING_TIMEOUT, "waiting for a new node")
    # Kueue admits a job as soon as its victims are told to stop, and they may be in another namespace.
    owner = label(pod, JOB_SET_LABEL) or label(pod, OPERATOR_JOB_LABEL)
    for event in events if owner and lacks_room([pod]) else ():
        if f"-{owner}-" in event["involvedObject"]["name"] and "Pending the preemption" in event.get("message", ""):
            yield Progress(last_seen(event) + PROVISIONING_TIMEOUT, "waiting for the job that it preempted to stop")


def _has_given_up(pod: Object, events: Sequence[Object], since: datetime) -> bool:
    karpenters = [event for event in events if event.get("message", "").startswith("Failed to schedule pod")]
    refusals = (latest_event(events, pod, *NOT_SCALING_UP), latest_event(karpenters, pod, "FailedScheduling"))
    return any(last_seen(event) > since for event in refusals if event)


def _scheduler_message(pod: Object) -> str:
    return str(dig(unschedulable(pod), "message") or "")


def _requested(pod: Object) -> set[str]:
    return {name for each in pod["spec"]["containers"] for name in dig(each, "resources", "requests") or ()}
