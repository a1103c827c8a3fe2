"""Pods that their Job replaces within an attempt: which ones count, and when replacing will not help. Pure."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from mpiflow.backends.kubernetes.api.objects import Object, created, dig, has_ended, is_terminating, name_of, uid_of
from mpiflow.backends.kubernetes.observe import pod_facts
from mpiflow.backends.kubernetes.observe.pod_facts import exit_code, node_of, pod_fact, role, worker_index
from mpiflow.backends.kubernetes.render.common import WORKERS
from mpiflow.diagnosis import needs_new_attempt
from mpiflow.model.status import Fact


def newest(pods: Sequence[Object]) -> set[str]:
    """The UIDs of the pods that no later one has replaced."""
    in_order = sorted(pods, key=lambda pod: (created(pod), is_live(pod)))
    return set({(role(pod), worker_index(pod)): uid_of(pod) for pod in in_order}.values())


def is_live(pod: Object) -> bool:
    return not (is_terminating(pod) or has_ended(pod))


def replaces_pods(jobs: Sequence[Object]) -> bool:
    """Both Jobs do, or neither. The launcher's is missing for a moment after its node is lost."""
    return any(job["spec"].get("backoffLimitPerIndex") or job["spec"].get("podFailurePolicy") for job in jobs)


def is_beyond_repair(pod: Object) -> bool:
    """Its own error would recur, and after a preemption the others must make room too. The agents see neither."""
    facts = list(pod_facts.terminations(pod))
    ended = dig(pod, "status", "phase") == "Failed" and exit_code(pod) not in pod_facts.KILLED_EXIT_CODES
    crashed = role(pod) == WORKERS and ended and any(fact.reason in ("Error", "StartError") for fact in facts)
    return crashed or needs_new_attempt(facts)


def unplaced(pods: Sequence[Object], now: datetime, patience: timedelta) -> list[Fact]:
    """Replacements that have found no node. A new attempt queues for room, and holds none meanwhile."""
    return [
        pod_fact(pod, "worker-lost" if role(pod) == WORKERS else "launcher-lost", message, now, "mpiflow")
        for pod in pods
        if is_live(pod) and not node_of(pod) and now - created(pod) > patience
        for message in [f"The pod {name_of(pod)}, which replaces a lost one, found no node."]
    ]
