"""Writes that attempts and tasks share: idempotent creation, deleting by owner, and force-deleting stuck pods.

A user chooses a run's name, and so its objects' names. Nothing is replaced or deleted on the strength of a name alone.
"""

import re
from collections.abc import Iterable
from datetime import timedelta

from mpiflow.backends.kubernetes.api.client import Api, ApiError, Forbidden, Refused
from mpiflow.backends.kubernetes.api.objects import (
    JOB,
    MPI_JOB,
    NETWORK_POLICY,
    POD,
    RUN_LABEL,
    RUNTIME,
    TRAIN_JOB,
    Kind,
    Object,
    deletion_deadline,
    is_owned_by,
    is_terminating,
    label,
    name_of,
    uid_of,
)
from mpiflow.errors import BadInput, Unavailable
from mpiflow_initializers.retries import Backoff

FENCE_AFTER = timedelta(seconds=30)
"""How long past its grace period a pod may remain before its node is considered unreachable."""
_KINDS = {kind.name: kind for kind in (JOB, MPI_JOB, NETWORK_POLICY, RUNTIME, TRAIN_JOB)}
RUNTIME_NOT_CACHED = re.compile(r"must be created before the TrainJob|runtime '[^']+' not found")
"""Trainer's webhook and Kueue's each read from a cache, which may not hold a new runtime yet."""


def ensure(api: Api, body: Object) -> Object:
    """Create an object unless it exists. Raises `BadInput` if a retry would not help."""
    kind, name = _KINDS[body["kind"]], name_of(body)
    try:
        return _create(api, body)
    except Forbidden:
        raise
    except Refused as error:
        if RUNTIME_NOT_CACHED.search(error.message):
            raise Unavailable(f"The cluster's webhooks have not yet seen the runtime {name}.") from error
        # Admission runs before storage, so a full quota can reject an object that already exists.
        stored = api.get(kind, name)
        if stored is None and error.status != 409:
            raise BadInput(f"Kubernetes refused the {kind.name} {name} ({error.status}): {error.message}") from error
    if stored and label(stored, RUN_LABEL) != label(body, RUN_LABEL):
        raise BadInput(f"A {kind.name} named {name} exists, and is not this run's. Give the run another name.")
    owners = body["metadata"].get("ownerReferences", ())
    if stored is None or is_terminating(stored) or not all(is_owned_by(stored, owner["uid"]) for owner in owners):
        raise Unavailable(f"An earlier {kind.name} named {name} is still being deleted.")
    if kind == NETWORK_POLICY and stored["spec"]["policyTypes"] != body["spec"]["policyTypes"]:
        api.delete(kind, name)  # The namespace has started or stopped restricting egress.
        return ensure(api, body)
    return stored


def _create(api: Api, body: Object) -> Object:
    backoff = Backoff(0.3)
    while True:
        try:
            return api.create(_KINDS[body["kind"]], body)
        except ApiError as error:
            if not RUNTIME_NOT_CACHED.search(error.message) or not backoff.wait(patience=2):
                raise


def delete_owned(api: Api, kind: Kind, name: str, owner: str) -> None:
    """Delete the object of this name if it belongs to the run whose UID is `owner`."""
    if (item := api.get(kind, name)) and is_owned_by(item, owner):
        delete_exactly(api, kind, item)


def delete_exactly(api: Api, kind: Kind, item: Object, **options: int) -> None:
    """Not a later object of the same name."""
    try:
        api.delete(kind, name_of(item), preconditions={"uid": uid_of(item)}, **options)
    except Refused as error:
        if error.status != 409:
            raise


def fence(api: Api, pods: Iterable[Object]) -> None:
    """Force-delete pods whose kubelet never confirmed termination. It kills them if it comes back."""
    for pod in pods:
        deadline = deletion_deadline(pod)
        if deadline and pod["metadata"].get("deletionGracePeriodSeconds") and api.now() > deadline + FENCE_AFTER:
            api.delete(POD, name_of(pod), gracePeriodSeconds=0)
