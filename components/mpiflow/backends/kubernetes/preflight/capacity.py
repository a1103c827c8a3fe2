"""Whether there is room for the job: in its queue, its namespace and the cluster's nodes."""

from collections.abc import Iterator
from contextlib import suppress

from mpiflow.backends.kubernetes.api.client import Forbidden
from mpiflow.backends.kubernetes.api.objects import LIMIT_RANGE, NODE, QUOTA, Object, condition, dig, name_of
from mpiflow.backends.kubernetes.preflight import nodes, quotas
from mpiflow.backends.kubernetes.preflight.context import CheckContext
from mpiflow.backends.kubernetes.preflight.pod_sets import PodSet, defaulted, pod_sets
from mpiflow.backends.kubernetes.preflight.references import kueue_queue
from mpiflow.model.check import Check


def cluster_queue(context: CheckContext) -> Iterator[Check]:
    local = _local_queue(context)
    if inactive := condition(local, "Active", status="False"):
        summary = f"LocalQueue {kueue_queue(context.job)}: {inactive['message']}"
        yield Check.failed("queue", summary, "Choose another queue, or ask an admin to repair this one.")
    elif queue := _cluster_queue(context):
        found = job_pod_sets(context)
        yield from quotas.against_cluster_queue(queue, found) if found else [unknown_pods("cluster-queue", context)]
    elif kueue_queue(context.job):
        yield Check.not_checked("cluster-queue", "The job's queue leads to no ClusterQueue.")


def resource_quotas(context: CheckContext) -> Iterator[Check]:
    if not context.reader.all(QUOTA):
        yield Check.ok("quota", "The namespace has no ResourceQuota.")
    for quota in context.reader.all(QUOTA):
        found = job_pod_sets(context, with_helper=True)
        checks = list(quotas.against_quota(quota, found)) if found else [unknown_pods("quota", context)]
        yield from checks or [Check.ok("quota", f"ResourceQuota {name_of(quota)} limits nothing that the pods use.")]


def limit_ranges(context: CheckContext) -> Iterator[Check]:
    if not context.reader.all(LIMIT_RANGE):
        yield Check.ok("limit-range", "The namespace has no LimitRange.")
    for limit_range in context.reader.all(LIMIT_RANGE):
        found = job_pod_sets(context, with_helper=True)
        yield from quotas.against_limit_range(limit_range, found) if found else [unknown_pods("limit-range", context)]


def node_capacity(context: CheckContext) -> Iterator[Check]:
    every, flavors = context.reader.all(NODE), []
    with suppress(Forbidden):
        if (queue := _cluster_queue(context)) and (kind := context.reader.kueue("ResourceFlavor")):
            names = {flavor["name"] for group in queue["spec"].get("resourceGroups", ()) for flavor in group["flavors"]}
            flavors = [flavor for flavor in context.reader.all(kind) if name_of(flavor) in names]
    found = job_pod_sets(context)
    checks = {pod_set.role: nodes.against_nodes(every, pod_set, flavors) for pod_set in found}
    yield from (check for role, check in checks.items() if role == "worker" or check.state != "ok" or len(found) == 1)
    if not found:
        yield unknown_pods("nodes", context)


def unknown_pods(name: str, context: CheckContext) -> Check:
    why = "Trainer works them out from the runtime" if context.objects else "the job has other problems"
    return Check.not_checked(name, f"The job's pods are not known: {why}.")


def job_pod_sets(context: CheckContext, *, with_helper: bool = False) -> list[PodSet]:
    ranges: list[Object] = []
    with suppress(Forbidden):
        ranges = context.reader.all(LIMIT_RANGE)
    try:
        found = pod_sets(context.objects, context.job.workers, ranges)
        for pod_set in found:
            pod_set.per_pod(), pod_set.per_pod("limits")
    except (ValueError, TypeError, AttributeError):  # A malformed manifest or patch, which the dry run explains.
        return []
    if found and with_helper and context.helper:
        found.append(defaulted(PodSet("helper", 1, dig(context.helper, "spec", "template", "spec")), ranges))
    return found


def _local_queue(context: CheckContext) -> Object | None:
    name, kind = kueue_queue(context.job), context.reader.kueue("LocalQueue", namespaced=True)
    return context.reader.get(kind, name) if name and kind else None


def _cluster_queue(context: CheckContext) -> Object | None:
    name, kind = dig(_local_queue(context), "spec", "clusterQueue"), context.reader.kueue("ClusterQueue")
    return context.reader.get(kind, name) if name and kind else None
