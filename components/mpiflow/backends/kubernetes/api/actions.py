"""The two changes that attempts and tasks share: making an object once, and getting rid of pods that will not go."""

import re
from collections.abc import Iterable
from datetime import timedelta

from mpiflow.backends.kubernetes.api.client import Api, ApiError, Forbidden
from mpiflow.backends.kubernetes.api.objects import (
    JOB,
    MPI_JOB,
    NETWORK_POLICY,
    POD,
    RUNTIME,
    TRAIN_JOB,
    Object,
    is_owned_by,
    is_terminating,
    moment,
    name_of,
)
from mpiflow.errors import BadInput, Unavailable
from mpiflow_initializers.retries import Backoff

FENCE_AFTER = timedelta(seconds=30)
"""How long past its grace period a pod may stay before its node is taken to be unreachable."""
_KINDS = {kind.name: kind for kind in (JOB, MPI_JOB, NETWORK_POLICY, RUNTIME, TRAIN_JOB)}
RUNTIME_UNSEEN = re.compile(r"must be created before the TrainJob|runtime '[^']+' not found")
"""Trainer's webhook and Kueue's each read from a cache, which may not hold a new runtime yet."""


def ensure(api: Api, body: Object) -> Object:
    """Create an object unless it exists. Raises `BadInput` if it is refused for good."""
    kind, name = _KINDS[body["kind"]], name_of(body)
    try:
        return _create(api, body)
    except (Unavailable, Forbidden):
        raise
    except ApiError as error:
        if RUNTIME_UNSEEN.search(error.message):
            raise Unavailable(f"The cluster's webhooks have not yet seen the runtime {name}.") from error
        # Admission runs before storage, so a full quota can refuse what is in fact there already.
        stored = api.get(kind, name)
        if stored is None and error.status != 409:
            raise BadInput(f"Kubernetes refused the {kind.name} {name} ({error.status}): {error.message}") from error
    owners = body["metadata"].get("ownerReferences", ())
    if stored is None or is_terminating(stored) or not all(is_owned_by(stored, owner["uid"]) for owner in owners):
        raise Unavailable(f"An earlier {kind.name} named {name} is still being deleted.")
    if kind == NETWORK_POLICY and stored["spec"]["policyTypes"] != body["spec"]["policyTypes"]:
        api.delete(kind, name)  # The namespace has begun, or ceased, to restrict egress.
        return ensure(api, body)
    return stored


def _create(api: Api, body: Object) -> Object:
    backoff = Backoff(0.3)
    while True:
        try:
            return api.create(_KINDS[body["kind"]], body)
        except ApiError as error:
            if not RUNTIME_UNSEEN.search(error.message) or not backoff.wait(patience=2):
                raise


def fence(api: Api, pods: Iterable[Object]) -> None:
    """Remove pods whose node never confirmed their end. Its kubelet kills them if it comes back."""
    for pod in pods:
        deadline = moment(pod["metadata"].get("deletionTimestamp"))
        if deadline and pod["metadata"].get("deletionGracePeriodSeconds") and api.now() > deadline + FENCE_AFTER:
            api.delete(POD, name_of(pod), gracePeriodSeconds=0)
