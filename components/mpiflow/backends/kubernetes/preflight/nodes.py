"""Which nodes could ever take a pod, if nothing else ran on them. Pure."""

from collections import Counter
from collections.abc import Sequence

from mpiflow.backends.kubernetes.api.objects import Object, dig, matches_requirement, name_of
from mpiflow.backends.kubernetes.preflight.pod_sets import PodSet, amounts, quantity
from mpiflow.model.check import Check

_TRANSIENT_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")


def against_nodes(nodes: Sequence[Object], pod_set: PodSet, flavors: Sequence[Object] = ()) -> Check:
    """Kueue gives the pods the node labels and tolerations of one of `flavors`."""
    room, fitting, reasons = 0, 0, Counter[str]()
    for node in nodes:
        unfit = [_why_unfit(node, pod_set, dig(flavor, "spec") or {}) for flavor in flavors or [{}]]
        if all(unfit):
            reasons[unfit[0]] += 1
            continue
        allocatable = amounts(node["status"]["allocatable"])
        fitting += 1
        room += int(min([allocatable["pods"], *(allocatable[name] // n for name, n in pod_set.per_pod().items() if n)]))
    summary = f"{fitting} of {len(nodes)} nodes could fit a {pod_set.role}"
    if room >= pod_set.replicas:
        return Check.ok("nodes", f"{summary}, with room for {room} when empty.")
    summary += f", with room for only {room} of the {pod_set.replicas}" if fitting else ""
    why = "; ".join(f"{count} with {reason}" for reason, count in reasons.most_common(4))
    fix = "Lower `workers` or `resources`, or change the node selector or tolerations, unless an autoscaler adds nodes."
    return Check.failed("nodes", f"{summary}: {why}." if why else f"{summary}.", fix)


def _why_unfit(node: Object, pod_set: PodSet, flavor: Object) -> str:
    labels = node["metadata"].get("labels", {})
    for key, value in (flavor.get("nodeLabels", {}) | pod_set.pod.get("nodeSelector", {})).items():
        if labels.get(key) != value:
            return f"no label {key}={value}"
    required = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
    terms = dig(pod_set.pod, *required)
    if terms and not any(_meets(term, labels, name_of(node)) for term in terms):
        return "labels that the node affinity rules out"
    tolerations = [*pod_set.pod.get("tolerations", ()), *flavor.get("tolerations", ())]
    for taint in node["spec"].get("taints", ()):
        lasting = taint["effect"] != "PreferNoSchedule" and not taint["key"].startswith(_TRANSIENT_TAINTS)
        if lasting and taint["key"] not in pod_set.per_pod() and not any(_tolerates(one, taint) for one in tolerations):
            return f"the taint {taint['key']}"
    allocatable = amounts(node["status"]["allocatable"])
    short = [(name, n) for name, n in pod_set.per_pod().items() if allocatable.get(name, 0) < n]
    return ", ".join(
        f"{name} {quantity(name, allocatable[name])} of {quantity(name, n)}" if allocatable.get(name) else f"no {name}"
        for name, n in short
    )


def _meets(term: Object, labels: dict[str, str], name: str) -> bool:
    by_label = all(matches_requirement(rule, labels.get(rule["key"])) for rule in term.get("matchExpressions", ()))
    return by_label and all(matches_requirement(rule, name) for rule in term.get("matchFields", ()))


def _tolerates(toleration: Object, taint: Object) -> bool:
    same_value = toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
    return same_value and all(toleration.get(key) in (None, "", taint[key]) for key in ("key", "effect"))
