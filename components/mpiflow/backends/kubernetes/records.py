"""A run's record as a ConfigMap, written by compare-and-swap on its resourceVersion."""

import json
import re
import secrets

from mpiflow.backends.kubernetes.api.client import Api, ApiError, Forbidden
from mpiflow.backends.kubernetes.api.objects import CONFIG_MAP, Object, dig, label, name_of, uid_of
from mpiflow.backends.kubernetes.render.common import run_labels
from mpiflow.errors import Conflict, InvalidJob, ReadOnly, RunNotFound
from mpiflow.model.record import Record

HOLDS_LABEL = "mpiflow.dev/holds"
PHASE_LABEL = "mpiflow.dev/phase"
FINISHED_ANNOTATION = "mpiflow.dev/finished"
RECORDS = f"{HOLDS_LABEL}=record"
_WRITE_ANNOTATION = "mpiflow.dev/write"
"""A nonce in each write, by which we recognise our own after a lost response."""


def render_record(record: Record, namespace: str) -> Object:
    labels = run_labels(record) | {HOLDS_LABEL: "record", PHASE_LABEL: record.phase.value}
    metadata: Object = {"name": record.id, "namespace": namespace, "labels": labels}
    if record.phase.final:
        metadata["annotations"] = {FINISHED_ANNOTATION: record.history[-1].time.isoformat()}
    lease = str(int(record.lease_until.timestamp())) if record.lease_until else ""
    document = json.dumps(record.model_dump(mode="json"), separators=(",", ":"))
    return {**CONFIG_MAP.type_meta, "metadata": metadata, "data": {"record": document, "lease": lease}}


def parse_record(item: Object) -> Record:
    run = name_of(item)
    remedy = f"Remove the run with `kubectl delete configmap {run}`; what is in its checkpoint store stays."
    record = Record.parse(dig(item, "data", "record") or "", run, remedy)
    stored = record.history[-1].time
    return record.changed(revision=item["metadata"]["resourceVersion"], uid=uid_of(item), stored_until=stored)


def fetch(api: Api, run: str) -> Object:
    item = api.get(CONFIG_MAP, run) if re.fullmatch(r"[a-z0-9][a-z0-9-]{0,62}", run) else None
    if item is None or label(item, HOLDS_LABEL) != "record":
        raise not_found(api, run)
    return item


def not_found(api: Api, run: str) -> RunNotFound:
    return RunNotFound(f"There is no run named {run} in the namespace {api.namespace}. `mpiflow list` shows the runs.")


def create(api: Api, record: Record) -> Object:
    body = _with_nonce(render_record(record, api.namespace))
    try:
        return api.create(CONFIG_MAP, body)
    except ApiError as error:
        if error.status == 409:
            return _stored_if_ours(api, body)
        if error.status == 404:
            raise InvalidJob(f"The namespace {api.namespace} does not exist. Name another with -n.") from error
        if error.status in (413, 422):
            raise InvalidJob(f"Kubernetes refused the run's record: {error.message}") from error
        raise


def replace(api: Api, record: Record) -> Object:
    body = _with_nonce(render_record(record, api.namespace))
    if not record.revision:  # Without a resourceVersion the update is unconditional.
        raise Conflict(f"The record of {record.id} must be loaded before it is saved.")
    body["metadata"] |= {"resourceVersion": record.revision, "uid": record.uid}
    try:
        return api.replace(CONFIG_MAP, body)
    except Forbidden as error:
        raise ReadOnly(f"This account may not change the run {record.id}. {error}") from error
    except ApiError as error:
        if error.status == 409:
            return _stored_if_ours(api, body)
        if error.status == 404:
            raise not_found(api, record.id) from error
        raise


def _with_nonce(body: Object) -> Object:
    body["metadata"].setdefault("annotations", {})[_WRITE_ANNOTATION] = secrets.token_hex(8)
    return body


def _stored_if_ours(api: Api, body: Object) -> Object:
    stored = api.get(CONFIG_MAP, name_of(body))
    mark = ("metadata", "annotations", _WRITE_ANNOTATION)
    if stored is None or dig(stored, *mark) != dig(body, *mark):
        raise Conflict(f"Another process wrote the record of {name_of(body)} first.")
    return stored
