"""The GPUs that a namespace's queues and ResourceQuotas have, as far as the account may read them."""

from collections.abc import Iterable
from contextlib import suppress

from mpiflow.backends.kubernetes.api.client import Forbidden
from mpiflow.backends.kubernetes.api.objects import QUOTA, Object, dig, name_of
from mpiflow.backends.kubernetes.api.read_cache import Reader
from mpiflow.backends.kubernetes.preflight.pod_sets import amounts
from mpiflow.model.quota import Queue, Quota


def queues(reader: Reader, resource: str) -> list[Queue]:
    with suppress(Forbidden):
        if kind := reader.kueue("LocalQueue", namespaced=True):
            return [_queue(reader, local, resource) for local in reader.all(kind)]
    return []


def resource_quotas(reader: Reader, resource: str) -> list[Quota]:
    """Without those that apply only to some pods."""
    found, key = [], f"requests.{resource}"
    with suppress(Forbidden):
        for quota in reader.all(QUOTA):
            hard, used = amounts(quota["spec"].get("hard")), amounts(dig(quota, "status", "used"))
            if key in hard and not (quota["spec"].get("scopes") or quota["spec"].get("scopeSelector")):
                free = max(int(hard[key] - used.get(key, 0)), 0)
                found.append(Quota(name=name_of(quota), gpus=int(hard[key]), gpus_free=free))
    return found


def _queue(reader: Reader, local: Object, resource: str) -> Queue:
    shared = None
    with suppress(Forbidden):
        kind, name = reader.kueue("ClusterQueue"), dig(local, "spec", "clusterQueue")
        shared = reader.get(kind, name) if kind and name else None
    if shared is None:
        return Queue(name=name_of(local), pending=dig(local, "status", "pendingWorkloads") or 0)
    flavors = [flavor for group in shared["spec"].get("resourceGroups", ()) for flavor in group["flavors"]]
    quota = _total(flavors, resource, "nominalQuota")
    return Queue(
        name=name_of(local),
        gpus=quota,
        gpus_free=max(quota - _total(dig(shared, "status", "flavorsReservation") or (), resource, "total"), 0),
        pending=dig(shared, "status", "pendingWorkloads") or 0,
        borrows=bool(shared["spec"].get("cohortName") or shared["spec"].get("cohort")),
    )


def _total(flavors: Iterable[Object], resource: str, key: str) -> int:
    each = (amounts({item["name"]: item.get(key, 0) for item in flavor["resources"]}) for flavor in flavors)
    return int(sum(found.get(resource, 0) for found in each))
