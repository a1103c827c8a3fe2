"""What a job's pods ask for, as Kubernetes counts it. Pure."""

import copy
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from mpiflow.backends.kubernetes.api.objects import MPI_JOB, RUNTIME, Object, dig
from mpiflow.backends.kubernetes.render.common import WORKERS, section

Amounts = dict[str, Decimal]


class Demand(NamedTuple):
    role: str
    replicas: int
    pod: Object

    @property
    def containers(self) -> list[Object]:
        return [*self.pod.get("initContainers", ()), *self.pod["containers"]]

    def each(self, kind: str = "requests") -> Amounts:
        """One pod's requests or limits. Init containers run one by one before the others, unless they are sidecars."""
        starters = [c for c in self.pod.get("initContainers", ()) if c.get("restartPolicy") != "Always"]
        together = _sum(amounts(dig(c, "resources", kind)) for c in self.containers if c not in starters)
        for container in starters:
            for name, amount in amounts(dig(container, "resources", kind)).items():
                together[name] = max(together.get(name, amount), amount)
        return together


def demands(objects: Sequence[Object], workers: int, limit_ranges: Sequence[Object] = ()) -> list[Demand]:
    """Of the workers and the launcher. Empty for a user's own TrainJob, whose pods only Trainer can work out."""
    found = []
    for item in objects:
        if item["kind"] == RUNTIME.name:
            for job in dig(item, "spec", "template", "spec", "replicatedJobs"):
                role, count = ("worker", workers) if job["name"] == WORKERS else ("launcher", 1)
                found.append(Demand(role, count, dig(job, "template", "spec", "template", "spec")))
        elif item["kind"] == MPI_JOB.name:
            for role, replica in item["spec"]["mpiReplicaSpecs"].items():
                count = int(dig(replica, "replicas") or role == "Launcher")
                found.append(Demand(role.lower(), count, dig(replica, "template", "spec")))
    return [defaulted(demand, limit_ranges) for demand in found if demand.replicas and dig(demand.pod, "containers")]


def defaulted(demand: Demand, limit_ranges: Sequence[Object]) -> Demand:
    """As the API server fills a pod in: a limit is also the request, and then come a LimitRange's defaults."""
    demand = demand._replace(pod=copy.deepcopy(demand.pod))
    for container in demand.containers:
        requests, limits = (section(container, "resources", kind) for kind in ("requests", "limits"))
        requests.update(limits | requests)
        for rule in (rule for item in limit_ranges for rule in item["spec"]["limits"] if rule["type"] == "Container"):
            requests.update(rule.get("defaultRequest", {}) | requests)
            limits.update(rule.get("default", {}) | limits)
    return demand


def total(demands: Iterable[Demand], kind: str = "requests") -> Amounts:
    return _sum({name: amount * one.replicas for name, amount in one.each(kind).items()} for one in demands)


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
