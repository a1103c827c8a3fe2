"""Facts from the status and Events of pods and Jobs. Pure; shared by attempts and tasks."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from mpiflow.backends.kubernetes.api.objects import (
    Object,
    condition,
    containers,
    created,
    deletion_deadline,
    dig,
    has_ended,
    is_terminating,
    label,
    name_of,
    parse_time,
    transition_time,
    uid_of,
)
from mpiflow.backends.kubernetes.render.common import LAUNCHER, MAIN, ROLE_LABEL, WORKERS
from mpiflow.diagnosis import is_unrecoverable
from mpiflow.launch.events import parse_event
from mpiflow.model.status import Fact, LogLine

OPERATOR_JOB_LABEL = "training.kubeflow.org/job-name"
_OPERATOR_ROLE = "training.kubeflow.org/job-role"
_OPERATOR_ROLES: dict[str | None, str] = {"launcher": LAUNCHER, "worker": WORKERS}

UNREACHABLE_AFTER = timedelta(seconds=60)
"""On top of the 40 to 50 s that Kubernetes waits: a kubelet that restarts, or a short partition, costs no attempt."""
SETTLE_TIME = timedelta(seconds=10)
"""How long to wait for a missing object, in case it is being applied together with the job."""
PULL_TIMEOUT = timedelta(seconds=60)
"""For a registry that does not answer; the kubelet has tried three times by then."""
_REFUSED_PULL = re.compile(r"not found|manifest unknown|denied|unauthorized|forbidden|no such host", re.IGNORECASE)
_PULL_REASONS = ("ErrImagePull", "ImagePullBackOff")
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
_POD_EVENTS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_MESSAGE_LENGTH = 1000
KILLED_EXIT_CODES = (137, 143)
"""SIGKILL and SIGTERM. A pod's deletionTimestamp may have been moved to after these exits."""


def role(item: Object) -> str | None:
    return label(item, ROLE_LABEL) or _OPERATOR_ROLES.get(label(item, _OPERATOR_ROLE))


def is_mpi_operator_pod(pod: Object) -> bool:
    return label(pod, _OPERATOR_ROLE) is not None


def main_name(pod: Object) -> str:
    """The name of the pod's main container."""
    names = [container["name"] for container in pod["spec"].get("containers", ())]
    return MAIN if MAIN in names or not names else str(names[0])


def worker_index(pod: Object) -> int | None:
    index = dig(pod, "metadata", "annotations", "batch.kubernetes.io/job-completion-index")
    index = name_of(pod).rpartition("-")[2] if is_mpi_operator_pod(pod) else index
    return int(index) if index and role(pod) == WORKERS else None


def node_of(pod: Object) -> str | None:
    node: str | None = dig(pod, "spec", "nodeName")
    return node


def is_running(pod: Object) -> bool:
    return any(status["name"] == main_name(pod) and "running" in status["state"] for status in containers(pod))


def exit_code(pod: Object) -> int | None:
    """Available shortly before the pod's phase becomes final."""
    codes = (dig(status, "state", "terminated", "exitCode") for status in containers(pod) if status["name"] == MAIN)
    return next(codes, None)


def has_started(pod: Object) -> bool:
    """Whether its main container has a log."""
    statuses = [status for status in containers(pod) if status["name"] == main_name(pod)]
    return is_running(pod) or any(_terminated_state(status).get("containerID") for status in statuses)


def _terminated_state(status: Object) -> Object:
    """A container's terminated state, or its last one while it waits to be restarted."""
    return dig(status, "state", "terminated") or dig(status, "lastState", "terminated") or {}


def deletion_began(pod: Object) -> datetime | None:
    deadline = deletion_deadline(pod)
    return deadline and deadline - timedelta(seconds=pod["metadata"].get("deletionGracePeriodSeconds", 0))


def pod_fact(pod: Object, reason: str, message: str, time: datetime | None, source: str = "pod") -> Fact:
    where = {"subject": name_of(pod), "worker": worker_index(pod), "node": node_of(pod)}
    return Fact.model_validate(where | {"source": source, "reason": reason, "message": truncate(message), "time": time})


def truncate(message: str) -> str:
    half = _MESSAGE_LENGTH // 2
    return message if len(message) <= _MESSAGE_LENGTH else f"{message[:half]} ... {message[-half:]}"


def event_fact(event: Object) -> Fact:
    began = parse_time(event.get("firstTimestamp")) or created(event)
    subject = event["involvedObject"]["name"]
    return Fact(
        source="event", reason=event["reason"], message=truncate(event.get("message", "")), time=began, subject=subject
    )


def last_seen(event: Object) -> datetime:
    return parse_time(event.get("lastTimestamp") or dig(event, "series", "lastObservedTime")) or created(event)


def latest_event(events: Sequence[Object], item: Object, *reasons: str) -> Object | None:
    about = [e for e in events if e["reason"] in reasons and e["involvedObject"].get("uid") == uid_of(item)]
    return max(about, key=lambda event: (last_seen(event), int(event["metadata"]["resourceVersion"])), default=None)


def unschedulable(pod: Object) -> Object | None:
    found = condition(pod, "PodScheduled", status="False")
    return found if found and found.get("reason") == "Unschedulable" else None


def scheduled_or_created(pod: Object) -> datetime:
    return transition_time(condition(pod, "PodScheduled")) or created(pod)


def obstacles(pod: Object, events: Sequence[Object]) -> Iterator[Fact]:
    """Why a pod has not started. Each fact's time is when the wait began."""
    if has_ended(pod) or is_terminating(pod):
        return
    if unplaced := unschedulable(pod):
        yield pod_fact(pod, "Unschedulable", unplaced.get("message", ""), transition_time(unplaced))
    for status in containers(pod):
        waiting = status["state"].get("waiting", {})
        if waiting.get("reason", "PodInitializing") not in _ORDINARY_WAITS:
            reason, message, since = waiting["reason"], waiting.get("message", ""), scheduled_or_created(pod)
            if reason in _PULL_REASONS:  # The reason and message alternate; the first failure's Event is stable.
                failures = [e for e in events if e["involvedObject"].get("uid") == uid_of(pod)]
                if pulls := [e for e in failures if e.get("message", "").startswith("Failed to pull")]:
                    since, message = min(map(created, pulls)), max(pulls, key=last_seen)["message"]
                reason = "ImagePullBackOff"
            yield pod_fact(pod, reason, message, since)
            return
    begun = any("waiting" not in status["state"] for status in containers(pod))
    if not begun and not condition(pod, "PodReadyToStartContainers"):  # Events outlive their cause.
        for event in filter(None, (latest_event(events, pod, reason) for reason in _POD_EVENTS)):
            yield event_fact(event).model_copy(update={"worker": worker_index(pod), "node": node_of(pod)})


def pod_rejections(job: Object, pods: Sequence[Object], events: Sequence[Object]) -> Iterator[Fact]:
    """Why a Job has fewer pods than it wants. Quota and security rejections show only in its Events."""
    event = latest_event(events, job, "FailedCreate")
    began = parse_time(dig(job, "status", "startTime")) or created(job)
    if event and len(pods) < job["spec"].get("parallelism", 1) and last_seen(event) >= began:
        fact = event_fact(event)
        first = [created(e) for e in events if e["involvedObject"].get("uid") == uid_of(job) and created(e) >= began]
        yield fact.model_copy(update={"time": min(first, default=began)})


def job_rejections(owner: Object, jobs: Sequence[Object], events: Sequence[Object]) -> Iterator[Fact]:
    """JobSet retries an invalid Job for ever, and reports it only in an Event on the JobSet (named as the owner)."""
    for event in events:
        if (event["reason"], event["involvedObject"].get("name")) == ("JobCreationFailed", name_of(owner)):
            current = created(event) >= created(owner) and all(created(job) < last_seen(event) for job in jobs)
            if current and is_unrecoverable(fact := event_fact(event)):
                yield fact


def is_fatal(fact: Fact, now: datetime, start_timeout: timedelta) -> bool:
    """Whether an obstacle has lasted long enough to end the wait."""
    lasted = now - fact.time if fact.time else timedelta()
    if fact.reason == "ImagePullBackOff":
        return lasted >= (SETTLE_TIME if _REFUSED_PULL.search(fact.message) else PULL_TIMEOUT)
    if fact.reason in _POD_EVENTS and "failed to sync" in fact.message:  # A busy kubelet, not the job's fault.
        return lasted >= start_timeout
    if is_unrecoverable(fact):
        return lasted >= SETTLE_TIME
    return fact.reason != "Unschedulable" and lasted >= start_timeout


def unreachable(pod: Object, now: datetime) -> Fact | None:
    """The node controller sets Ready=False on an unreachable node's pods, and leaves ContainersReady=True."""
    unready = condition(pod, "Ready", status="False")
    since = transition_time(unready)
    was_ready = condition(pod, "ContainersReady") and not pod["spec"].get("readinessGates")
    if not since or not was_ready or has_ended(pod) or now - since < UNREACHABLE_AFTER:
        return None
    return pod_fact(pod, "node-unreachable", f"The node {node_of(pod)} has stopped answering.", since, "mpiflow")


def terminations(pod: Object) -> Iterator[Fact]:
    """Why a pod terminated or is terminating, without the exits that its deletion caused."""
    if disruption := condition(pod, "DisruptionTarget"):
        when = transition_time(disruption)
        yield pod_fact(pod, disruption.get("reason", "DisruptionTarget"), disruption.get("message", ""), when)
    if reason := dig(pod, "status", "reason"):
        yield pod_fact(pod, reason, dig(pod, "status", "message") or "", None)
    deleted = deletion_began(pod)
    for status in containers(pod):
        end = _terminated_state(status)
        when = parse_time(end.get("finishedAt"))
        signalled = end.get("exitCode") in KILLED_EXIT_CODES
        before_deletion = deleted is None or (when is not None and when < deleted and not signalled)
        by_itself = before_deletion and not disruption and end.get("reason") != "ContainerStatusUnknown"
        if end.get("reason") == "OOMKilled":
            limit = f" at its {memory} limit" if (memory := _memory_limit(pod, status["name"])) else ""
            yield pod_fact(pod, "OOMKilled", f"The container {status['name']} was OOMKilled{limit}.", when)
        elif end.get("exitCode") and by_itself:
            yield from _exit(pod, status["name"], end, when)


def mesh_sidecars(pod: Object) -> Iterator[Fact]:
    for status in containers(pod):
        if status["name"] in ("istio-proxy", "linkerd-proxy"):
            yield pod_fact(pod, "MeshSidecar", f"The pod has the container {status['name']}.", None)


def _exit(pod: Object, container: str, end: Object, when: datetime | None) -> Iterator[Fact]:
    words = end.get("message", "").strip()
    if role(pod) == LAUNCHER and container == main_name(pod) and end.get("reason") == "Error":
        words = ""  # It is the tail of the run's log, which is read anyway.
    for text in words.splitlines():
        event = parse_event(LogLine(0, 0, None, text))
        if event and event.name == "fault" and "kind" in event.fields:
            yield pod_fact(pod, event.fields["kind"], event.message, when, "mpiflow")
    summary = f"The container {container} exited with code {end['exitCode']}"
    yield pod_fact(pod, end.get("reason", "Error"), f"{summary}: {words}" if words else f"{summary}.", when)


def _memory_limit(pod: Object, container: str) -> str | None:
    specs = [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]
    return next((dig(spec, "resources", "limits", "memory") for spec in specs if spec["name"] == container), None)
