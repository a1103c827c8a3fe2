"""What would stop a job on this cluster. Every check runs whatever the others find, and none changes anything."""

from collections.abc import Callable, Iterable, Iterator

from mpiflow.backends.kubernetes.api.client import ApiError, Forbidden
from mpiflow.backends.kubernetes.preflight import admission, capacity, controllers, egress, rbac, references
from mpiflow.backends.kubernetes.preflight.context import Subject, forbidden
from mpiflow.errors import Unavailable
from mpiflow.model.check import Check

Checks = dict[str, Callable[[Subject], Iterable[Check]]]

CHEAP: Checks = {
    "controller": controllers.installed,
    "rights": rbac.rights,
    "runtime": references.runtime,
    "queue": references.queue,
    "priority": references.priority,
    "volume": references.claims,
    "secret": references.secrets,
    "network": references.networks,
    "kueue": controllers.kueue_for_a_manifest,
}
"""These run on every submit."""

THOROUGH: Checks = {
    "api": controllers.api_shape,
    "kueue": controllers.kueue_for_a_job,
    "accepted": controllers.accepted,
    "pods": admission.admitted,
    "references": references.others,
    "egress": egress.egress,
    "cluster-queue": capacity.cluster_queue,
    "quota": capacity.resource_quotas,
    "limit-range": capacity.limit_ranges,
    "nodes": capacity.node_capacity,
}


def run(checks: Checks, subject: Subject) -> Iterator[Check]:
    for name, check in checks.items():
        try:
            yield from check(subject)
        except Forbidden as error:
            yield forbidden(name, error)
        except Unavailable:
            raise
        except ApiError as error:
            yield Check.not_checked(name, str(error))
