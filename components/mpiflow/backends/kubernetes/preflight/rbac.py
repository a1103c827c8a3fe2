"""Whether the account has every right that a run uses."""

from collections.abc import Iterator
from typing import NamedTuple

from mpiflow.backends.kubernetes.api.client import Api, Refused
from mpiflow.backends.kubernetes.api.objects import (
    ACCESS_REVIEW,
    CONFIG_MAP,
    EVENT,
    JOB,
    NETWORK_POLICY,
    POD,
    RULES_REVIEW,
    RUNTIME,
    WORKLOAD,
    Kind,
    Object,
    dig,
)
from mpiflow.backends.kubernetes.preflight.context import CheckContext
from mpiflow.backends.kubernetes.user_manifests.render import kind_of
from mpiflow.job import MPIJob
from mpiflow.model.check import Check

_FIX = (
    "Check the namespace, or ask an admin to bind the ClusterRole mpiflow-user (see runtimes/) to this account there."
)


class Right(NamedTuple):
    verb: str
    group: str
    resource: str


def needed(job: MPIJob) -> list[Right]:
    """Without one of these a run would stall halfway, perhaps holding GPUs."""
    rights = [*_rights(kind_of(job), "create list delete"), *_rights(CONFIG_MAP, "create get list update")]
    rights += [*_rights(JOB, "list create delete" if job.workspace else "list"), *_rights(POD, "list")]
    return rights if job.manifest else [*rights, *_rights(RUNTIME, "create delete"), *_rights(NETWORK_POLICY, "create")]


def helpful(job: MPIJob) -> list[Right]:
    """Without one of these a run has fewer logs and reasons, or is not cleaned up."""
    rights = [*_rights(kind_of(job), "get watch"), *_rights(CONFIG_MAP, "watch delete"), *_rights(JOB, "get watch")]
    rights += [*_rights(POD, "watch delete"), Right("get", "", "pods/log"), *_rights(EVENT, "list watch create")]
    rights += _rights(WORKLOAD, "list watch") if job.queue else []
    return rights if job.manifest else [*rights, *_rights(RUNTIME, "get"), *_rights(NETWORK_POLICY, "get list delete")]


def rights(context: CheckContext) -> Iterator[Check]:
    who, where = context.user, f"in the namespace {context.namespace}"
    allowed = {right: _may(context, right) for right in (*needed(context.job), *helpful(context.job))}
    lacking = [right for right, verdict in allowed.items() if verdict is False]
    if set(lacking) & set(needed(context.job)):
        yield Check.failed("rights", f"{who} may not {_listed(lacking)} {where}.", _FIX)
    elif lacking:
        summary = f"{who} may not {_listed(lacking)} {where}, so logs, reasons or clearing up may be missing."
        if "networkpolicies" in _listed(lacking):
            summary += " If the namespace restricts egress, the job's pods will not reach each other."
        yield Check.warning("rights", summary, _FIX)
    elif None in allowed.values():
        yield Check.not_checked("rights", f"The cluster does not say what {who} may do.")
    else:
        yield Check.ok("rights", f"{who} has all {len(allowed)} rights that a run uses {where}.")


def review(api: Api, kind: Kind, **fields: Object) -> Object:
    """The status of a SelfSubject review, or empty if the server rejects it."""
    try:
        return dig(api.create(kind, kind.type_meta | fields), "status") or {}
    except Refused:
        return {}


def _rights(kind: Kind, verbs: str) -> list[Right]:
    return [Right(verb, kind.api_version.rpartition("/")[0], kind.plural) for verb in verbs.split()]


def _listed(rights: list[Right]) -> str:
    return ", ".join(f"{right.verb} {right.resource}" for right in rights)


def _may(context: CheckContext, right: Right) -> bool | None:
    """One request lists what RBAC allows. Another authorizer may allow more, so the rest is asked one by one."""
    reader, scope = context.reader, {"namespace": context.namespace}
    rules = reader.once(RULES_REVIEW, lambda: review(reader.api, RULES_REVIEW, spec=scope)).get("resourceRules") or ()
    for rule in rules:
        parts = zip(right, ("verbs", "apiGroups", "resources"), strict=True)
        if not rule.get("resourceNames") and all({word, "*"} & set(rule.get(key, ())) for word, key in parts):
            return True
    resource, _, subresource = right.resource.partition("/")
    asked = scope | {"verb": right.verb, "group": right.group, "resource": resource, "subresource": subresource}
    allowed: bool | None = dig(
        reader.once(right, lambda: review(reader.api, ACCESS_REVIEW, spec={"resourceAttributes": asked})), "allowed"
    )
    return allowed
