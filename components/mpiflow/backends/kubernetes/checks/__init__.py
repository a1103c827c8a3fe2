"""What would stop a job on this cluster. Every check runs whatever the others find, and none changes anything."""

from collections.abc import Callable, Iterable, Iterator

from mpiflow.backends.kubernetes.api import ApiError, Forbidden
from mpiflow.backends.kubernetes.checks import access, capacity, controllers, pods, references, stores
from mpiflow.backends.kubernetes.checks.subject import Subject, forbidden
from mpiflow.check import Check
from mpiflow.errors import Unavailable

Checks = dict[str, Callable[[Subject], Iterable[Check]]]

CHEAP: Checks = {
    "controller": controllers.installed,
    "rights": access.rights,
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
    "pods": pods.admitted,
    "references": references.others,
    "egress": stores.egress,
    "cluster-queue": capacity.cluster_queue,
    "quota": capacity.quotas,
    "limit-range": capacity.limit_ranges,
    "nodes": capacity.nodes,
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
