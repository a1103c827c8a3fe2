"""Reading and writing TrainingRuns. Every write is a compare-and-swap on the resourceVersion."""

import re
import secrets

from mpiflow.backends.kubernetes.api.client import Api, ApiError, Forbidden
from mpiflow.backends.kubernetes.api.objects import TRAINING_RUN, Object, dig, name_of
from mpiflow.errors import Conflict, InvalidJob, ReadOnly, RunNotFound

_WRITE_ANNOTATION = "mpiflow.dev/write"
"""A nonce in each of a client's writes, by which it recognises its own after a lost response."""
_NONCE = ("metadata", "annotations", _WRITE_ANNOTATION)


def fetch(api: Api, run: str) -> Object:
    item = api.get(TRAINING_RUN, run) if re.fullmatch(r"[a-z0-9][a-z0-9-]{0,62}", run) else None
    if item is None:
        raise not_found(api, run)
    return item


def not_found(api: Api, run: str) -> RunNotFound:
    return RunNotFound(f"There is no run named {run} in the namespace {api.namespace}. `mpiflow list` shows the runs.")


def create(api: Api, item: Object) -> Object:
    body = _with_nonce(item)
    try:
        return api.create(TRAINING_RUN, body)
    except ApiError as error:
        if error.status == 409:
            return _stored_if_ours(api, body, _NONCE)
        if error.status == 404:
            raise InvalidJob(f"The namespace {api.namespace} does not exist. Name another with -n.") from error
        if error.status in (413, 422) or "request is too large" in error.message:
            raise InvalidJob(f"Kubernetes refused the run: {error.message}") from error
        raise


def replace_spec(api: Api, item: Object, spec: Object) -> Object:
    try:
        return _replace(api, _with_nonce(item | {"spec": spec}), "", _NONCE)
    except Forbidden as error:
        raise ReadOnly(f"This account may not change the run {name_of(item)}. {error}") from error


def replace_status(api: Api, item: Object, status: Object) -> Object:
    return _replace(api, item | {"status": status}, "status", ("status", "record"))


def _replace(api: Api, body: Object, subresource: str, mark: tuple[str, ...]) -> Object:
    try:
        return api.replace(TRAINING_RUN, body, subresource)
    except ApiError as error:
        if error.status == 409:
            return _stored_if_ours(api, body, mark)
        if error.status == 404:
            raise not_found(api, name_of(body)) from error
        raise


def _with_nonce(item: Object) -> Object:
    annotations = item["metadata"].get("annotations", {}) | {_WRITE_ANNOTATION: secrets.token_hex(8)}
    return item | {"metadata": item["metadata"] | {"annotations": annotations}}


def _stored_if_ours(api: Api, body: Object, mark: tuple[str, ...]) -> Object:
    stored = api.get(TRAINING_RUN, name_of(body))
    if stored is None or dig(stored, *mark) != dig(body, *mark):
        raise Conflict(f"Another process wrote the run {name_of(body)} first.")
    return stored
