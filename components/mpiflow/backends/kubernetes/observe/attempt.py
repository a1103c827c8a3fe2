"""From the objects of an attempt to what the lifecycle needs to know. Pure."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from mpiflow.backends.base import Observation
from mpiflow.backends.kubernetes.api.objects import (
    Object,
    condition,
    containers,
    created,
    dig,
    has_ended,
    is_terminating,
    name_of,
    transition_time,
    uid_of,
)
from mpiflow.backends.kubernetes.observe import pod_facts, replacement, scheduling
from mpiflow.backends.kubernetes.observe.pod_facts import (
    deletion_began,
    exit_code,
    is_running,
    main_name,
    node_of,
    pod_fact,
    role,
    worker_index,
)
from mpiflow.backends.kubernetes.observe.queue import observe_queue
from mpiflow.backends.kubernetes.render.common import LAUNCHER, WORKERS
from mpiflow.job import MPIJob
from mpiflow.model.status import Fact, WorkerState

FACTS_PER_REASON = 3
"""A thousand workers with the same failure must still fit in the record."""
NO_JOBS_AFTER = timedelta(seconds=45)
"""Trainer retries for ever, and a restarting webhook makes it fail for a while."""
LAUNCHER_PLACEMENT = timedelta(seconds=30)
"""The launcher is created only once the workers are ready, perhaps after a long pull, so it has its own timeout."""


@dataclass(frozen=True)
class Snapshot:
    """An attempt's objects. `deleted_jobs` and `deleted_pods` are the informers' `deletions`."""

    now: datetime
    owner: Object | None
    """The TrainJob, or a user manifest's MPIJob."""
    workloads: Sequence[Object] | None = ()
    jobs: Sequence[Object] = ()
    pods: Sequence[Object] = ()
    events: Sequence[Object] = ()
    deleted_jobs: Sequence[Object] = ()
    deleted_pods: Sequence[Object] = ()
    terminating: Sequence[Object] = ()
    """Any job's pods in the namespace that are terminating or were recently deleted."""
    has_run: bool = False
    """Whether the ranks have started since the queue last admitted the attempt."""

    @property
    def all_pods(self) -> list[Object]:
        return list({uid_of(pod): pod for pod in (*self.deleted_pods, *self.pods)}.values())


def is_over(owner: Object) -> bool:
    return condition(owner, "Complete", "Succeeded", "Failed") is not None


def is_suspended(owner: Object) -> bool:
    asked = dig(owner, "spec", "suspend") or dig(owner, "spec", "runPolicy", "suspend")
    return bool(asked or condition(owner, "Suspended")) and not is_over(owner)


def failure_of(owner: Object) -> list[Fact]:
    if not (failure := condition(owner, "Failed")):
        return []
    when, message = transition_time(failure), failure.get("message", "")
    return [Fact(source="trainjob", reason=failure["reason"], message=message, time=when, subject=name_of(owner))]


def _state(job: MPIJob, trainjob: Object, seen: Snapshot) -> Observation:
    current = replacement.newest(seen.all_pods)
    pods, deleted = ([pod for pod in each if uid_of(pod) in current] for each in (seen.pods, seen.deleted_pods))
    seen = replace(seen, pods=pods, deleted_pods=deleted)
    return _ended(job, trainjob, seen) or _in_progress(job, trainjob, seen)


def observe(
    job: MPIJob, seen: Snapshot, state: Callable[[MPIJob, Object, Snapshot], Observation] = _state
) -> Observation:
    """`state` judges an attempt that exists and is not queued."""
    owner = seen.owner
    if owner is None or is_terminating(owner):
        message = f"The {dig(job.manifest, 'kind') or 'TrainJob'} was deleted, and not by mpiflow."
        return Observation("failed", message, facts=(Fact(source="trainjob", reason="Deleted", message=message),))
    if is_suspended(owner):
        return observe_queue(owner, seen.workloads, seen.events, seen.now)
    seen = _since_last_resume(owner, seen)
    observation = state(job, owner, seen)
    workers = tuple(_workers(job, seen, observation))
    digest, from_registry = _image_digest(seen)
    observation = replace(observation, image_digest=digest, image_from_registry=from_registry)
    return replace(observation, workers=workers, facts=_capped(observation.facts))


def _since_last_resume(trainjob: Object, seen: Snapshot) -> Snapshot:
    """Without the pods that a preemption ended, which may still be saving when the next ones start."""
    resumed = transition_time(condition(trainjob, "Suspended", status="False")) or created(trainjob)

    def current(pods: Sequence[Object]) -> list[Object]:
        return [pod for pod in pods if (began := deletion_began(pod)) is None or began > resumed]

    return replace(seen, pods=current(seen.pods), deleted_pods=current(seen.deleted_pods))


def _ended(job: MPIJob, trainjob: Object, seen: Snapshot) -> Observation | None:
    launchers = [pod for pod in seen.pods if role(pod) == LAUNCHER and not is_terminating(pod)]
    if condition(trainjob, "Complete") or any(dig(pod, "status", "phase") == "Succeeded" for pod in launchers):
        return Observation("succeeded")
    jobs = {uid_of(item): item for item in (*seen.deleted_jobs, *seen.jobs)}.values()
    failing = [(item, found) for item in jobs if (found := condition(item, "FailureTarget", "Failed"))]
    unreachable = [fact for pod in seen.pods if (fact := pod_facts.unreachable(pod, seen.now))]
    failure = failure_of(trainjob)
    stranded = unreachable and not replacement.replaces_pods(seen.jobs)
    if not (failing or stranded or failure or any(map(replacement.is_beyond_repair, seen.all_pods))):
        return None
    facts = [*unreachable, *(fact for pod in seen.all_pods for fact in pod_facts.terminations(pod))]
    facts += [fact for pod in seen.pods[:1] for fact in pod_facts.mesh_sidecars(pod)]
    if failing and not unreachable:
        first, how = min(failing, key=lambda pair: (pair[1]["lastTransitionTime"], role(pair[0]) != WORKERS))
        facts += _first_loss(job, first, how, seen)
    return Observation("failed", facts=(*facts, *failure))


def _first_loss(job: MPIJob, failed: Object, how: Object, seen: Snapshot) -> list[Fact]:
    """Why the first Job failed, unless the status of one of its pods already says."""
    when = transition_time(how)
    if how.get("reason") == "DeadlineExceeded":
        message = how.get("message", "")
        return [Fact(source="mpiflow", reason="timeout", message=message, time=when, subject=name_of(failed))]
    kind = "worker-lost" if role(failed) == WORKERS else "launcher-lost"
    pods = [pod for pod in seen.all_pods if role(pod) == role(failed)]
    if terminations := [fact for pod in pods for fact in pod_facts.terminations(pod)]:
        killed = [(pod, code - 128) for pod in pods if not is_terminating(pod) and (code := exit_code(pod) or 0) > 128]
        if killed and all(fact.reason == "Error" for fact in terminations):
            pod, signal = killed[0]
            return [pod_fact(pod, kind, f"The pod {name_of(pod)} was ended by signal {signal}.", when, "mpiflow")]
        return []
    expected = job.workers if role(failed) == WORKERS else 1
    if len(pods) >= expected and (deleted := [pod for pod in pods if is_terminating(pod)]):
        pod = min(deleted, key=lambda pod: deletion_began(pod) or seen.now)
        return [pod_fact(pod, kind, f"The pod {name_of(pod)} was deleted.", deletion_began(pod), "mpiflow")]
    missing = set(range(expected)) - {worker_index(pod) for pod in pods}
    worker = missing.pop() if len(missing) == 1 and role(failed) == WORKERS else None
    message = f"A pod of {name_of(failed)} failed or was deleted, and is gone."
    return [Fact(source="mpiflow", reason=kind, message=message, time=when, subject=name_of(failed), worker=worker)]


def _in_progress(job: MPIJob, trainjob: Object, seen: Snapshot) -> Observation:
    launcher = next((pod for pod in seen.pods if role(pod) == LAUNCHER), None)
    code = exit_code(launcher) if launcher else None
    running = sum(role(pod) == WORKERS and is_running(pod) for pod in seen.pods)
    if code not in (None, *pod_facts.KILLED_EXIT_CODES) or (
        launcher and is_running(launcher) and running >= job.workers
    ):
        return Observation("running")
    live = list(filter(replacement.is_live, seen.pods))
    if seen.has_run and (unplaced := replacement.unplaced(live, seen.now, job.scheduling.start_timeout)):
        return Observation("failed", facts=tuple(unplaced))
    facts = [fact for pod in live for fact in pod_facts.obstacles(pod, seen.events)]
    for item in seen.jobs:
        facts += pod_facts.pod_rejections(item, [pod for pod in live if role(pod) == role(item)], seen.events)
    placed = sum(1 for pod in seen.pods if role(pod) == WORKERS and node_of(pod))
    launcher_stuck = launcher and not node_of(launcher) and seen.now - created(launcher) > LAUNCHER_PLACEMENT
    return starting(job, trainjob, seen, facts, placed=placed >= job.workers and not launcher_stuck)


def starting(job: MPIJob, owner: Object, seen: Snapshot, facts: list[Fact], *, placed: bool) -> Observation:
    """An attempt whose ranks have not started. It has failed if one of the obstacles in `facts` is fatal."""
    facts += pod_facts.job_rejections(owner, seen.jobs, seen.events)
    fatal = [fact for fact in facts if pod_facts.is_fatal(fact, seen.now, job.scheduling.start_timeout)]
    fatal = [fact for fact in fatal if not scheduling.quota_may_clear(fact, seen.terminating, seen.now)]
    if not seen.jobs and (event := pod_facts.latest_event(seen.events, owner, "TrainJobResourcesCreationFailed")):
        facts.append(pod_facts.event_fact(event))
        fatal += facts[-1:] if pod_facts.last_seen(event) - created(event) >= NO_JOBS_AFTER else []
    if fatal:
        return Observation("failed", fatal[0].message, facts=tuple(fatal))
    asked = job.scheduling.gang in ("coscheduling", "volcano")
    if gang := scheduling.waiting_for_gang(owner, seen.pods, seen.events, asked=asked):
        return Observation("queued", f"waiting for room for all its pods: {gang.message}", facts=(gang,))
    progress = scheduling.latest_progress(seen.pods, seen.events)
    room = scheduling.making_room(seen.pods, seen.terminating)
    running = sum(1 for pod in seen.pods if role(pod) == WORKERS and is_running(pod))
    rest = f"{job.workers - running} pending" if running < job.workers else "starting the launcher"
    if awaited := scheduling.awaited(progress, room, seen.now):
        rest += f", {awaited}"
    detail = f"{running}/{job.workers} workers running, {rest}" + (f": {facts[0].message}" if facts else "")
    facts += [room] if room else []
    return Observation(
        "starting", detail, facts=tuple(facts), placed=placed, progressed=progress.time if progress else None
    )


def _workers(job: MPIJob, seen: Snapshot, observation: Observation) -> Iterator[WorkerState]:
    pods = {worker_index(pod): pod for pod in sorted(seen.all_pods, key=created) if role(pod) == WORKERS}
    over = observation.state in ("succeeded", "failed")
    reasons = {fact.worker: fact.reason for fact in reversed(observation.facts)}
    lost = {fact.worker for fact in observation.facts if fact.reason in ("worker-lost", "node-unreachable")}
    for index in range(job.workers):
        pod = pods.get(index)
        state = "ended" if over or (pod and has_ended(pod)) else "running" if pod and is_running(pod) else "pending"
        known = {"name": name_of(pod), "node": node_of(pod)} if pod else {}
        fields = {"index": index, "state": "lost" if index in lost else state, "reason": reasons.get(index, "")}
        yield WorkerState.model_validate(fields | known)


def _capped(facts: Sequence[Fact]) -> tuple[Fact, ...]:
    """The earliest few facts of each kind, in order of time."""
    counts: Counter[str] = Counter()
    kept = []
    for fact in sorted(facts, key=lambda fact: (fact.time.timestamp() if fact.time else 0, fact.subject)):
        counts[fact.reason] += 1
        if counts[fact.reason] <= FACTS_PER_REASON:
            kept.append(fact)
    return tuple(kept)


def _image_digest(seen: Snapshot) -> tuple[str | None, bool]:
    """And whether it is a digest in the repository that the pod names, which a runtime gives with its registry."""
    for pod in seen.all_pods:
        for status in containers(pod):
            if status["name"] == main_name(pod) and status.get("imageID"):
                repository, _, digest = status["imageID"].rpartition("@")
                asked = next(
                    (each.get("image", "") for each in pod["spec"]["containers"] if each["name"] == status["name"]), ""
                )
                named = re.sub(r"^docker\.io/|(:[\w.-]+)?(@.*)?$", "", asked)
                return digest, bool(named) and f"/{repository}".endswith(f"/{named}")
    return None, False
