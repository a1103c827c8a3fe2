"""Where an attempt's pods may go: the launcher with the workers, and neither on a suspect node."""

from mpiflow.backends.kubernetes.render import common as parts
from mpiflow.backends.kubernetes.render.common import Manifest, section
from mpiflow.backends.kubernetes.site import uses_kueue
from mpiflow.model.record import Record

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NEEDED_BY_THE_IMAGE = ("kubernetes.io/arch", "kubernetes.io/os")
_MAY_BE_SOUND = ("worker-lost", "evicted", "node-unreachable")
"""After these a node is as a rule either usable again, or closed to new pods."""


def place(record: Record, worker: Manifest, launcher: Manifest, *, beside_workers: bool) -> None:
    job, workers = record.job, worker["spec"]
    if job.resources.gpus:
        parts.tolerate(workers, [parts.gpu_toleration(job.resources.gpu_resource)])
    _follow(launcher["spec"], workers, whole_selector=uses_kueue(job.scheduling))
    if beside_workers:
        _prefer_a_workers_node(launcher["spec"], record)
    # Kueue's topology-aware scheduling chooses the nodes itself, and passes over preferences.
    by_topology = any(key.endswith("-topology") for key in section(worker, "metadata").get("annotations", ()))
    _avoid(workers, record, firmly=by_topology)
    _avoid(launcher["spec"], record, firmly=False)


def _follow(launcher: Manifest, workers: Manifest, *, whole_selector: bool) -> None:
    """Kueue confines the launcher to the nodes of one flavor, which it chooses by the selector."""
    parts.tolerate(launcher, workers.get("tolerations", ()))
    labels = workers.get("nodeSelector", {})
    if selector := {key: labels[key] for key in labels if whole_selector or key in _NEEDED_BY_THE_IMAGE}:
        launcher.setdefault("nodeSelector", selector)


def _prefer_a_workers_node(launcher: Manifest, record: Record) -> None:
    """That node has the image. Anywhere else the workers' GPUs would be idle while it is pulled again."""
    labels = {parts.JOB_SET_LABEL: record.attempt_name, parts.ROLE_LABEL: parts.WORKERS}
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    section(launcher, "affinity", "podAffinity").setdefault(_PREFERRED, []).append(
        {"weight": 100, "podAffinityTerm": term}
    )


def _avoid(pod: Manifest, record: Record, *, firmly: bool) -> None:
    """A preference lets a cluster with nowhere else to go still try. With `firmly`, faulty hardware is ruled out."""
    suspects = record.attempt.avoid_nodes
    if not suspects:
        return
    affinity = section(pod, "affinity", "nodeAffinity")
    affinity.setdefault(_PREFERRED, []).append({"weight": 100, "preference": {"matchFields": _other_than(suspects)}})
    blamed = {each.diagnosis.suspect_node: each.diagnosis.kind for each in record.attempts if each.diagnosis}
    if firmly and (faulty := tuple(node for node in suspects if blamed.get(node) not in _MAY_BE_SOUND)):
        for term in section(affinity, _REQUIRED).setdefault("nodeSelectorTerms", [{}]):
            term.setdefault("matchFields", []).extend(_other_than(faulty))


def _other_than(nodes: tuple[str, ...]) -> list[Manifest]:
    return [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
