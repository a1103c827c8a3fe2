"""A run's NetworkPolicies. Pure.

Policies add up, and a pod's egress is open until some policy selects it. So egress rules are written only for pods
whose egress the namespace already restricts: there they add the run's own traffic and DNS, and elsewhere they would cut
off the stores.
"""

import copy
from collections.abc import Mapping, Sequence

from mpiflow.backends.kubernetes.api.objects import NETWORK_POLICY, Object, dig, label, matches_requirement
from mpiflow.backends.kubernetes.render import common
from mpiflow.backends.kubernetes.render.common import ROLE_LABEL, RUN_LABEL, TASK_LABEL
from mpiflow.backends.kubernetes.site import Site
from mpiflow.model.record import Record

DNS_PORTS = (53, 5353)
"""OpenShift's DNS pods listen on the second."""
HELPER = "helper"

Labels = Mapping[str, str]


def policy_names(run: str) -> tuple[str, str]:
    return run, f"{run}-egress"


def render_policies(
    record: Record, site: Site, pods: Mapping[str, Labels], existing: Sequence[Object], *, namespace: str
) -> list[Object]:
    """Only a run's own pods may reach its pods. `pods` has each role's labels; `existing` is the namespace's."""

    def run_pods() -> Object:
        return {"podSelector": {"matchLabels": {RUN_LABEL: record.id}}}

    def policy(name: str, spec: Object) -> Object:
        return common.new_object(NETWORK_POLICY, name, namespace, common.run_labels(record), record, spec=spec)

    name, second_name = policy_names(record.id)
    ingress = {**run_pods(), "policyTypes": ["Ingress"], "ingress": [{"from": [run_pods()]}]}
    dns = [{"protocol": protocol, "port": port} for port in DNS_PORTS for protocol in ("UDP", "TCP")]
    egress = [{"to": [run_pods()]}, {"ports": dns}, *copy.deepcopy(site.egress or ())]
    restricted = {role for role, labels in pods.items() if site.egress is not None or restricting(existing, labels)}
    if not restricted:
        return [policy(name, ingress)]
    if restricted == set(pods):
        return [policy(name, ingress | {"policyTypes": ["Ingress", "Egress"], "egress": egress})]
    # A helper has no role label, so only NotIn selects it.
    operator, roles = ("NotIn", set(pods) - restricted) if HELPER in restricted else ("In", restricted)
    some = run_pods()
    some["podSelector"]["matchExpressions"] = [{"key": ROLE_LABEL, "operator": operator, "values": sorted(roles)}]
    return [policy(name, ingress), policy(second_name, {**some, "policyTypes": ["Egress"], "egress": egress})]


def pod_labels(record: Record, runtime: Object) -> dict[str, Labels]:
    """The labels of each kind of pod in a run, with those of JobSet's that a policy could name."""
    found: dict[str, Labels] = {HELPER: helper_labels(common.run_labels(record))}
    for job in dig(runtime, "spec", "template", "spec", "replicatedJobs"):
        added = {ROLE_LABEL: job["name"], common.JOB_SET_LABEL: record.attempt_name}
        found[job["name"]] = dig(job, "template", "spec", "template", "metadata", "labels") | added
    return found


def helper_labels(labels: Labels) -> Labels:
    return {**labels, **common.NO_MESH, TASK_LABEL: HELPER}


def restricting(policies: Sequence[Object], labels: Labels) -> list[Object]:
    """The namespace's own policies that restrict the egress of a pod with these labels."""
    return [
        policy
        for policy in policies
        if not label(policy, RUN_LABEL)
        and "Egress" in policy["spec"].get("policyTypes", ())
        and _selects(policy["spec"].get("podSelector") or {}, labels)
    ]


def allows_more_than_dns(rules: Sequence[Object]) -> bool:
    return any(not rule.get("ports") or any(p.get("port") not in DNS_PORTS for p in rule["ports"]) for rule in rules)


def _selects(selector: Object, labels: Labels) -> bool:
    rules = selector.get("matchExpressions", ())
    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(matches_requirement(rule, labels.get(rule["key"])) for rule in rules)
