"""Each change of a run's phase as a Kubernetes Event about its TrainingRun."""

import contextlib

from mpiflow.backends.kubernetes.api.client import Api, ApiError
from mpiflow.backends.kubernetes.api.objects import EVENT, TRAINING_RUN, Object
from mpiflow.backends.kubernetes.observe.pod_facts import truncate
from mpiflow.backends.kubernetes.render.common import new_object, run_labels
from mpiflow.model.record import Change, Record
from mpiflow.model.status import Phase


def emit(api: Api, saved: Record, before: Record | None) -> None:
    """Called only after a successful write, so no change is emitted twice. Best effort."""
    since = before.stored_until if before else None
    for change in saved.history:
        if since is None or change.time > since:
            with contextlib.suppress(ApiError):
                api.create(EVENT, render_event(saved, change, api.namespace), tries=1)


def render_event(record: Record, change: Change, namespace: str) -> Object:
    failed = record.diagnosis if change.phase == Phase.FAILED else None
    detail = f"{failed.summary} ({failed.kind})" if failed else change.detail
    name, time = f"{record.id}.{int(change.time.timestamp() * 1e6):x}", f"{change.time:%Y-%m-%dT%H:%M:%SZ}"
    about = {**TRAINING_RUN.type_meta, "namespace": namespace, "name": record.id, "uid": record.uid}
    return {
        **new_object(EVENT, name, namespace, run_labels(record), None),
        "involvedObject": about,
        "type": "Warning" if change.phase in (Phase.FAILED, Phase.RESTARTING) else "Normal",
        "reason": change.phase.value,
        "message": truncate(f"Attempt {change.attempt}: {detail or change.phase}"),
        "source": {"component": "mpiflow"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
