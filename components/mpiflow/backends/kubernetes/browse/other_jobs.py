"""A TrainJob or MPIJob that mpiflow did not make, as a row of a list. Pure."""

from collections.abc import Sequence
from datetime import datetime

from mpiflow.backends.kubernetes.api.objects import (
    TRAIN_JOB,
    Object,
    condition,
    created,
    dig,
    is_terminating,
    label,
    name_of,
    parse_time,
    transition_time,
)
from mpiflow.backends.kubernetes.observe.attempt import is_suspended
from mpiflow.backends.kubernetes.observe.queue import observe_queue
from mpiflow.backends.kubernetes.render.common import WORKERS
from mpiflow.diagnosis.text import one_line
from mpiflow.job.user_manifest import QUEUE_LABEL, fixed_fields
from mpiflow.model.listing import RunSummary
from mpiflow.model.status import Phase

_OWNER_KEYS = ("submitted-by", "username", "creator", "owner", "user", "requester")


def summary_of_other(job: Object, workloads: Sequence[Object], now: datetime) -> RunSummary:
    """Its GPU-hours count from its last admission."""
    size, end = fixed_fields(job), condition(job, "Complete", "Succeeded", "Failed")
    gpus, running = size["workers"] * size["resources"]["gpus"], 0 if end else _running_workers(job)
    if end:
        phase, detail = (Phase.FAILED, end.get("message", "")) if end["type"] == "Failed" else (Phase.SUCCEEDED, "")
    elif is_suspended(job):
        in_queue = workloads or label(job, QUEUE_LABEL)
        phase, detail = Phase.QUEUED, observe_queue(job, workloads or None, (), now).detail if in_queue else "suspended"
    else:
        phase, detail = Phase.RUNNING if running else Phase.STARTING, ""
    admitted = transition_time(condition(job, "Suspended", status="False"))
    began = admitted or parse_time(dig(job, "status", "startTime")) or created(job)
    seconds = 0 if phase == Phase.QUEUED else max(((transition_time(end) or now) - began).total_seconds(), 0)
    left_to_its_runtime = job["kind"] == TRAIN_JOB.name and not dig(job, "spec", "trainer", "numNodes")
    return RunSummary(
        kind=job["kind"],
        namespace=job["metadata"]["namespace"],
        run=name_of(job),
        name=name_of(job),
        phase=phase,
        detail=one_line(detail),
        cancelling=is_terminating(job),
        workers=None if left_to_its_runtime else size["workers"],
        workers_running=running,
        gpus=gpus,
        queue=label(job, QUEUE_LABEL),
        submitted_by=_owner(job),
        created=created(job),
        ended=transition_time(end),
        gpu_hours=round(gpus * seconds / 3600, 6) if gpus else None,
    )


def _owner(job: Object) -> str:
    """Kubernetes does not record who made an object, so this is only what its annotations or labels claim."""
    marks = (dig(job, "metadata", "labels") or {}) | (dig(job, "metadata", "annotations") or {})
    named = {key.rpartition("/")[2]: value for key, value in marks.items() if value}
    return next((one_line(named[key], 100) for key in _OWNER_KEYS if key in named), "")


def _running_workers(job: Object) -> int:
    """Trainer counts Jobs and not pods, so a TrainJob's workers are all ready or none."""
    if job["kind"] != TRAIN_JOB.name:
        roles = ("Worker", "Launcher") if job["spec"].get("runLauncherAsWorker") else ("Worker",)
        return sum(dig(job, "status", "replicaStatuses", role, "active") or 0 for role in roles)
    ready = any(each["name"] == WORKERS and each.get("ready") for each in dig(job, "status", "jobsStatus") or ())
    return int(fixed_fields(job)["workers"]) * ready
