"""Whether there is room for the job: in its queue, its namespace and the cluster's nodes."""

from collections.abc import Iterator
from contextlib import suppress

from mpiflow.backends.kubernetes.api.client import Forbidden
from mpiflow.backends.kubernetes.api.objects import LIMIT_RANGE, NODE, QUOTA, Object, condition, dig, name_of
from mpiflow.backends.kubernetes.preflight import nodes, quotas
from mpiflow.backends.kubernetes.preflight.context import Subject
from mpiflow.backends.kubernetes.preflight.references import kueue_queue
from mpiflow.backends.kubernetes.preflight.requests import Demand, defaulted, demands
from mpiflow.model.check import Check


def cluster_queue(subject: Subject) -> Iterator[Check]:
    local = _local_queue(subject)
    if inactive := condition(local, "Active", status="False"):
        summary = f"LocalQueue {kueue_queue(subject.job)}: {inactive['message']}"
        yield Check.failed("queue", summary, "Choose another queue, or ask an admin to mend this one.")
    elif queue := _cluster_queue(subject):
        found = demands_of(subject)
        yield from quotas.against_cluster_queue(queue, found) if found else [unknown_pods("cluster-queue", subject)]
    elif kueue_queue(subject.job):
        yield Check.not_checked("cluster-queue", "The job's queue leads to no ClusterQueue.")


def resource_quotas(subject: Subject) -> Iterator[Check]:
    if not subject.view.all(QUOTA):
        yield Check.ok("quota", "The namespace has no ResourceQuota.")
    for quota in subject.view.all(QUOTA):
        found = demands_of(subject, with_helper=True)
        checks = list(quotas.against_quota(quota, found)) if found else [unknown_pods("quota", subject)]
        yield from checks or [Check.ok("quota", f"ResourceQuota {name_of(quota)} limits nothing that the pods use.")]


def limit_ranges(subject: Subject) -> Iterator[Check]:
    if not subject.view.all(LIMIT_RANGE):
        yield Check.ok("limit-range", "The namespace has no LimitRange.")
    for limit_range in subject.view.all(LIMIT_RANGE):
        found = demands_of(subject, with_helper=True)
        yield from quotas.against_limit_range(limit_range, found) if found else [unknown_pods("limit-range", subject)]


def node_capacity(subject: Subject) -> Iterator[Check]:
    every, flavors = subject.view.all(NODE), []
    with suppress(Forbidden):
        if (queue := _cluster_queue(subject)) and (kind := subject.view.kueue("ResourceFlavor")):
            names = {flavor["name"] for group in queue["spec"].get("resourceGroups", ()) for flavor in group["flavors"]}
            flavors = [flavor for flavor in subject.view.all(kind) if name_of(flavor) in names]
    found = demands_of(subject)
    checks = {demand.role: nodes.against_nodes(every, demand, flavors) for demand in found}
    yield from (check for role, check in checks.items() if role == "worker" or check.state != "ok" or len(found) == 1)
    if not found:
        yield unknown_pods("nodes", subject)


def unknown_pods(name: str, subject: Subject) -> Check:
    why = "Trainer works them out from the runtime" if subject.objects else "the job has other problems"
    return Check.not_checked(name, f"The job's pods are not known: {why}.")


def demands_of(subject: Subject, *, with_helper: bool = False) -> list[Demand]:
    ranges: list[Object] = []
    with suppress(Forbidden):
        ranges = subject.view.all(LIMIT_RANGE)
    try:
        found = demands(subject.objects, subject.job.workers, ranges)
        for demand in found:
            demand.each(), demand.each("limits")
    except (ValueError, TypeError, AttributeError):  # A malformed manifest or patch, which the dry run explains.
        return []
    if found and with_helper and subject.helper:
        found.append(defaulted(Demand("helper", 1, dig(subject.helper, "spec", "template", "spec")), ranges))
    return found


def _local_queue(subject: Subject) -> Object | None:
    name, kind = kueue_queue(subject.job), subject.view.kueue("LocalQueue", namespaced=True)
    return subject.view.get(kind, name) if name and kind else None


def _cluster_queue(subject: Subject) -> Object | None:
    name, kind = dig(_local_queue(subject), "spec", "clusterQueue"), subject.view.kueue("ClusterQueue")
    return subject.view.get(kind, name) if name and kind else None
