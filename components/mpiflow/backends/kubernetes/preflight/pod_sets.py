"""The resources that a job's pods request, as Kubernetes counts them. Pure."""

import copy
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from mpiflow.backends.kubernetes.api.objects import MPI_JOB, RUNTIME, Object, dig
from mpiflow.backends.kubernetes.render.common import WORKERS, section

Amounts = dict[str, Decimal]


class PodSet(NamedTuple):
    role: str
    replicas: int
    pod: Object

    @property
    def containers(self) -> list[Object]:
        return [*self.pod.get("initContainers", ()), *self.pod["containers"]]

    def per_pod(self, kind: str = "requests") -> Amounts:
        """One pod's requests or limits. Init containers run one by one before the others, unless they are sidecars."""
        sequential = [c for c in self.pod.get("initContainers", ()) if c.get("restartPolicy") != "Always"]
        together = _sum(amounts(dig(c, "resources", kind)) for c in self.containers if c not in sequential)
        for container in sequential:
            for name, amount in amounts(dig(container, "resources", kind)).items():
                together[name] = max(together.get(name, amount), amount)
        return together


def pod_sets(objects: Sequence[Object], workers: int, limit_ranges: Sequence[Object] = ()) -> list[PodSet]:
    """The workers' and the launcher's. Empty for a user manifest's TrainJob, whose pods only Trainer can work out."""
    found = []
    for item in objects:
        if item["kind"] == RUNTIME.name:
            for job in dig(item, "spec", "template", "spec", "replicatedJobs"):
                role, count = ("worker", workers) if job["name"] == WORKERS else ("launcher", 1)
                found.append(PodSet(role, count, dig(job, "template", "spec", "template", "spec")))
        elif item["kind"] == MPI_JOB.name:
            for role, replica in item["spec"]["mpiReplicaSpecs"].items():
                count = int(dig(replica, "replicas") or role == "Launcher")
                found.append(PodSet(role.lower(), count, dig(replica, "template", "spec")))
    return [
        defaulted(pod_set, limit_ranges) for pod_set in found if pod_set.replicas and dig(pod_set.pod, "containers")
    ]


def defaulted(pod_set: PodSet, limit_ranges: Sequence[Object]) -> PodSet:
    """With the API server's defaults: a limit is also the request, and then a LimitRange's defaults apply."""
    pod_set = pod_set._replace(pod=copy.deepcopy(pod_set.pod))
    for container in pod_set.containers:
        requests, limits = (section(container, "resources", kind) for kind in ("requests", "limits"))
        requests.update(limits | requests)
        for rule in (rule for item in limit_ranges for rule in item["spec"]["limits"] if rule["type"] == "Container"):
            requests.update(rule.get("defaultRequest", {}) | requests)
            limits.update(rule.get("default", {}) | limits)
    return pod_set


def total(pod_sets: Iterable[PodSet], kind: str = "requests") -> Amounts:
    return _sum({name: amount * one.replicas for name, amount in one.per_pod(kind).items()} for one in pod_sets)


def amounts(quantities: Object | None) -> Amounts:
    from kubernetes.utils import parse_quantity

    return {name: parse_quantity(quantity) for name, quantity in (quantities or {}).items()}


def quantity(name: str, amount: Decimal) -> str:
    in_bytes = any(word in name for word in ("memory", "hugepages", "storage"))
    units = ((2**40, "Ti"), (2**30, "Gi"), (2**20, "Mi")) if in_bytes else ()
    size, unit = next((pair for pair in units if amount >= pair[0]), (1, ""))
    return f"{round(amount / size, 3).normalize():f}{unit}"


def _sum(parts: Iterable[Amounts]) -> Amounts:
    result: Amounts = {}
    for part in parts:
        for name, amount in part.items():
            result[name] = result.get(name, Decimal()) + amount
    return result
