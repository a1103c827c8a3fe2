"""From the objects of a user manifest to an observation. Pure.

Their controllers may restart a pod, so only the job's own condition says that it has ended.
"""

from collections.abc import Iterable, Iterator

from mpiflow.backends.base import Observation
from mpiflow.backends.kubernetes.api.objects import (
    MPI_JOB,
    Object,
    condition,
    created,
    dig,
    is_owned_by,
    label,
    name_of,
    uid_of,
)
from mpiflow.backends.kubernetes.observe import attempt, pod_facts
from mpiflow.backends.kubernetes.observe.attempt import Snapshot
from mpiflow.backends.kubernetes.observe.pod_facts import has_started, node_of, role, worker_index
from mpiflow.backends.kubernetes.render.common import LAUNCHER, WORKERS
from mpiflow.job import MPIJob
from mpiflow.job.user_manifest import QUEUE_LABEL
from mpiflow.model.record import Record
from mpiflow.model.status import Fact

_MPI_SSH_VOLUME = "mpi-ssh-auth"


def log_pods(pods: Iterable[Object]) -> list[Object]:
    """The pods whose log is the run's: launchers, or the first worker of a runtime that has none, such as PyTorch's."""

    def leads(pod: Object) -> bool:
        volumes = {volume["name"] for volume in pod["spec"].get("volumes", ())}
        return worker_index(pod) == 0 and _MPI_SSH_VOLUME not in volumes and not pod_facts.is_mpi_operator_pod(pod)

    return [pod for pod in pods if role(pod) == LAUNCHER or leads(pod)]


def observe_user_manifest(record: Record, seen: Snapshot) -> Observation:
    owner = seen.owner
    if owner and attempt.is_suspended(owner) and not label(owner, QUEUE_LABEL) and not seen.workloads:
        return Observation("queued", f"the {owner['kind']} is suspended, and in no queue")

    def state(job: MPIJob, owner: Object, seen: Snapshot) -> Observation:
        return _ended(owner, seen) or _in_progress(job, owner, seen, started=record.attempt.started is not None)

    return attempt.observe(record.job.model_copy(update={"workers": _worker_pods(record.job, seen)}), seen, state)


def _worker_pods(job: MPIJob, seen: Snapshot) -> int:
    """A launcher that runs ranks counts as one of the job's workers, but has no worker pod."""
    if dig(job.manifest, "kind") == MPI_JOB.name:
        return int(dig(seen.owner, "spec", "mpiReplicaSpecs", "Worker", "replicas") or 0)
    jobs = (item for item in (*seen.jobs, *seen.deleted_jobs) if role(item) == WORKERS)
    return int(next((item["spec"].get("parallelism", 1) for item in jobs), job.workers))


def _ended(owner: Object, seen: Snapshot) -> Observation | None:
    if condition(owner, "Complete", "Succeeded"):
        return Observation("succeeded")
    facts = [fact for pod in seen.pods if (fact := pod_facts.unreachable(pod, seen.now))]
    if not facts and not condition(owner, "Failed"):
        return None
    facts += [fact for pod in seen.all_pods for fact in pod_facts.terminations(pod)]
    return Observation("failed", facts=(*facts, *attempt.failure_of(owner)))


def _in_progress(job: MPIJob, owner: Object, seen: Snapshot, *, started: bool) -> Observation:
    logging_pods = [pod for pod in log_pods(seen.pods) if has_started(pod)]
    workers = [pod for pod in seen.pods if role(pod) == WORKERS]
    if started or (logging_pods and sum(map(has_started, workers)) >= job.workers):
        return Observation("running")
    # A launcher that starts before its workers fails until they are there.
    facts = [fact for pod in seen.pods if pod not in logging_pods for fact in pod_facts.obstacles(pod, seen.events)]
    for item in seen.jobs:
        pods = [pod for pod in seen.pods if is_owned_by(pod, uid_of(item))]
        facts += pod_facts.pod_rejections(item, pods, seen.events)
    if not workers or len(workers) < job.workers:
        facts += _operator_errors(owner, seen)
    limit = job.scheduling.start_timeout
    stuck = [pod for pod in seen.pods if not node_of(pod) and seen.now - created(pod) > limit]
    return attempt.starting(job, owner, seen, facts, placed=bool(seen.pods) and not stuck)


def _operator_errors(owner: Object, seen: Snapshot) -> Iterator[Fact]:
    """The MPI Operator creates the worker pods itself, and reports a failure to do so only in an Event."""
    if event := pod_facts.latest_event(seen.events, owner, "ValidationError", "ErrResourceExists", "MPIJobFailed"):
        fact = pod_facts.event_fact(event)
        message = fact.message if event["reason"] == "MPIJobFailed" else f"{name_of(owner)} is invalid: {fact.message}"
        yield fact.model_copy(update={"reason": "FailedCreate", "message": message})
