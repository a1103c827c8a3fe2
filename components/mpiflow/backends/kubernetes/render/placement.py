"""Where an attempt's pods may go: the launcher with the workers, and neither on a suspect node."""

from mpiflow.backends.kubernetes.api.objects import Object
from mpiflow.backends.kubernetes.render import common
from mpiflow.backends.kubernetes.render.common import section
from mpiflow.backends.kubernetes.site import uses_kueue
from mpiflow.model.record import Record

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NEEDED_BY_THE_IMAGE = ("kubernetes.io/arch", "kubernetes.io/os")
_NOT_A_HARDWARE_FAULT = ("worker-lost", "evicted", "node-unreachable")
"""After these failures a node is usually either healthy again, or unschedulable."""


def place(record: Record, worker: Object, launcher: Object, *, beside_workers: bool) -> None:
    job, workers = record.job, worker["spec"]
    if job.resources.gpus:
        common.tolerate(workers, [common.gpu_toleration(job.resources.gpu_resource)])
    _match_workers(launcher["spec"], workers, whole_selector=uses_kueue(job.scheduling))
    if beside_workers:
        _prefer_a_workers_node(launcher["spec"], record)
    # Kueue's topology-aware scheduling chooses the nodes itself, and ignores preferences.
    by_topology = any(key.endswith("-topology") for key in section(worker, "metadata").get("annotations", ()))
    _avoid(workers, record, required=by_topology)
    _avoid(launcher["spec"], record, required=False)


def _match_workers(launcher: Object, workers: Object, *, whole_selector: bool) -> None:
    """Kueue confines the launcher to the nodes of one flavor, which it chooses by the selector."""
    common.tolerate(launcher, workers.get("tolerations", ()))
    labels = workers.get("nodeSelector", {})
    if selector := {key: labels[key] for key in labels if whole_selector or key in _NEEDED_BY_THE_IMAGE}:
        launcher.setdefault("nodeSelector", selector)


def _prefer_a_workers_node(launcher: Object, record: Record) -> None:
    """That node has the image. Elsewhere the workers' GPUs would be idle during another pull."""
    labels = {common.JOB_SET_LABEL: record.attempt_name, common.ROLE_LABEL: common.WORKERS}
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    section(launcher, "affinity", "podAffinity").setdefault(_PREFERRED, []).append(
        {"weight": 100, "podAffinityTerm": term}
    )


def _avoid(pod: Object, record: Record, *, required: bool) -> None:
    """A preference, so that a cluster with no other node can still try. `required` excludes faulty hardware."""
    suspects = record.attempt.avoid_nodes
    if not suspects:
        return
    affinity = section(pod, "affinity", "nodeAffinity")
    affinity.setdefault(_PREFERRED, []).append({"weight": 100, "preference": {"matchFields": _other_than(suspects)}})
    blamed = {each.diagnosis.suspect_node: each.diagnosis.kind for each in record.attempts if each.diagnosis}
    known = [node for node in suspects if node in blamed or not record.earlier_attempts]
    if required and (faulty := tuple(node for node in known if blamed.get(node) not in _NOT_A_HARDWARE_FAULT)):
        for term in section(affinity, _REQUIRED).setdefault("nodeSelectorTerms", [{}]):
            term.setdefault("matchFields", []).extend(_other_than(faulty))


def _other_than(nodes: tuple[str, ...]) -> list[Object]:
    return [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
