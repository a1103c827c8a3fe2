"""Why a suspended TrainJob or MPIJob waits, and whether waiting can help. Pure."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from mpiflow.backends.base import Observation
from mpiflow.backends.kubernetes.api.objects import Object, condition, created, dig, name_of, transition_time
from mpiflow.backends.kubernetes.observe.pod_facts import SETTLE_TIME, event_fact, last_seen, latest_event, truncate
from mpiflow.diagnosis import is_unrecoverable
from mpiflow.model.status import Fact

WORKLOAD_DUE = timedelta(minutes=1)
NO_WORKLOAD_AFTER = timedelta(minutes=30)
"""Long enough for Kueue to be upgraded, or to work off a backlog. The job holds no quota meanwhile."""
NEWLY_QUEUED = timedelta(minutes=2)
"""A job sent to a stopped queue fails. One that was already waiting when the queue was stopped keeps its place."""
MAX_REQUEUES = 3
"""Kueue's waitForPodsReady evicts a job whose pods are slow to be ready, and by default requeues it for ever."""


def observe_queue(
    owner: Object, workloads: Sequence[Object] | None, events: Sequence[Object], now: datetime
) -> Observation:
    """`workloads` is None if we may not read them; Kueue's events then say much the same."""
    if workloads:
        workload = max(workloads, key=created)
        eviction, wait = _condition_fact(workload, "Evicted", "True"), _wait(workload)
        deactivated = dig(workload, "spec", "active") is False
        requeues = dig(workload, "status", "requeueState", "count") or 0
        if eviction and eviction.reason == "PodsReadyTimeout" and requeues >= MAX_REQUEUES:
            message = f"Kueue has evicted the job {requeues} times, its pods not being ready: {eviction.message}"
            fact = Fact(source="mpiflow", reason="start-timeout", message=message, time=now)
            return Observation("failed", message, facts=(eviction, fact))
    else:
        eviction, wait = _from_events(owner, events)
        deactivated = eviction is not None and eviction.reason == "Deactivated"
    if deactivated:
        fact = eviction or Fact(source="workload", reason="Deactivated", message="The Workload was deactivated.")
        return Observation("failed", fact.message, facts=(fact,))
    if workloads is not None and not workloads and now - suspended_since(owner) > WORKLOAD_DUE:
        message = (
            f"The {owner['kind']} is suspended, but Kueue has made no Workload for it: Kueue may be down or behind, "
            f"the priority class may not exist, or Kueue may not manage {owner['kind']}s in this namespace."
        )
        if now - suspended_since(owner) < NO_WORKLOAD_AFTER:
            return Observation("queued", message)
        return Observation("failed", message, facts=(Fact(source="workload", reason="NoWorkload", message=message),))
    held = wait and re.search("is (inactive|stopped)", wait.message) and now - created(owner) > NEWLY_QUEUED
    if wait and wait.time and is_unrecoverable(wait) and not held and now - wait.time >= SETTLE_TIME:
        return Observation("failed", wait.message, facts=(wait,))
    facts = tuple(filter(None, (eviction, wait)))
    detail = f"waiting in the queue: {wait.message}" if wait else "waiting to be admitted"
    if eviction:
        detail = f"preempted; {detail}" if eviction.reason == "Preempted" else f"evicted ({eviction.message}); {detail}"
    return Observation("queued", detail, facts=facts)


def suspended_since(owner: Object) -> datetime:
    return transition_time(condition(owner, "Suspended")) or created(owner)


def _wait(workload: Object) -> Fact | None:
    if fact := _condition_fact(workload, "QuotaReserved", "False"):
        return fact
    checks = [check for check in dig(workload, "status", "admissionChecks") or () if check["state"] != "Ready"]
    message = "; ".join(f"admission check {c['name']} is {c['state']}: {c.get('message', '')}" for c in checks)
    return Fact(source="workload", reason="AdmissionCheck", message=truncate(message)) if checks else None


def _condition_fact(workload: Object, kind: str, status: str) -> Fact | None:
    found = condition(workload, kind, status=status)
    if found is None:
        return None
    message, time = truncate(found.get("message", "")), transition_time(found)
    return Fact(source="workload", reason=found["reason"], message=message, time=time, subject=name_of(workload))


def _from_events(owner: Object, events: Sequence[Object]) -> tuple[Fact | None, Fact | None]:
    eviction = wait = None
    if stopped := latest_event(events, owner, "Stopped"):
        fact = event_fact(stopped)
        reason = "Deactivated" if "deactivated" in fact.message else "Evicted"
        reason = "Preempted" if fact.message.startswith("Preempted") else reason
        eviction = fact.model_copy(update={"source": "workload", "reason": reason})
    prefix = f"{owner['kind'].lower()}-{name_of(owner)}-"
    about = [e for e in events if e["involvedObject"]["name"].startswith(prefix) and e["type"] == "Warning"]
    if about := [event for event in about if last_seen(event) >= created(owner)]:
        wait = event_fact(max(about, key=last_seen)).model_copy(update={"source": "workload"})
    return eviction, wait
