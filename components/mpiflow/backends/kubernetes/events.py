"""Kubernetes Events: each change of a run's phase, and the results of a namespace's pruning."""

import contextlib
from datetime import datetime

from mpiflow.backends.kubernetes.api.client import Api, ApiError
from mpiflow.backends.kubernetes.api.objects import CONFIG_MAP, EVENT, TRAINING_RUN, Object, dig
from mpiflow.backends.kubernetes.observe.pod_facts import truncate
from mpiflow.backends.kubernetes.render.common import MANAGED_BY, new_object, run_labels
from mpiflow.backends.kubernetes.site import SITE_CONFIG
from mpiflow.model.record import Change, Record
from mpiflow.model.status import Phase


def emit(api: Api, saved: Record, before: Record | None) -> None:
    """Called only after a successful write, so no change is emitted twice. Best effort."""
    since = before.stored_until if before else None
    for change in saved.history:
        if since is None or change.time > since:
            with contextlib.suppress(ApiError):
                api.create(EVENT, render_event(saved, change, api.namespace), tries=1)


def emit_about_site(api: Api, reason: str, message: str, *, warning: bool) -> None:
    """`kubectl describe configmap mpiflow-config` shows it. Best effort."""
    with contextlib.suppress(ApiError):
        uid = dig(api.get(CONFIG_MAP, SITE_CONFIG), "metadata", "uid")
        about = {**CONFIG_MAP.type_meta, "namespace": api.namespace, "name": SITE_CONFIG, "uid": uid}
        api.create(EVENT, _event(about, MANAGED_BY, api.now(), reason, message, warning))


def render_event(record: Record, change: Change, namespace: str) -> Object:
    failed = record.diagnosis if change.phase == Phase.FAILED else None
    detail = f"{failed.summary} ({failed.kind})" if failed else change.detail
    about = {**TRAINING_RUN.type_meta, "namespace": namespace, "name": record.id, "uid": record.uid}
    message = f"Attempt {change.attempt}: {detail or change.phase}"
    warning = change.phase in (Phase.FAILED, Phase.RESTARTING)
    return _event(about, run_labels(record), change.time, change.phase.value, message, warning)


def _event(about: Object, labels: dict[str, str], when: datetime, reason: str, message: str, warning: bool) -> Object:
    name, time = f"{about['name']}.{int(when.timestamp() * 1e6):x}", f"{when:%Y-%m-%dT%H:%M:%SZ}"
    return {
        **new_object(EVENT, name, about["namespace"], labels, None),
        "involvedObject": about,
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": truncate(message),
        "source": {"component": "mpiflow"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
