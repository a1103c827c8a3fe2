"""Whether the account has every right that submitting and following a run takes."""

from collections.abc import Iterator
from typing import NamedTuple

from mpiflow.backends.kubernetes.api.client import Api, Refused
from mpiflow.backends.kubernetes.api.objects import (
    ACCESS_REVIEW,
    CODE_UPLOAD,
    JOB,
    POD,
    RULES_REVIEW,
    RUN_LOG,
    TRAINING_RUN,
    Kind,
    Object,
    dig,
)
from mpiflow.backends.kubernetes.preflight.context import CheckContext
from mpiflow.backends.kubernetes.user_manifests.render import kind_of
from mpiflow.job import MPIJob
from mpiflow.model.check import Check
from mpiflow_initializers.staging.archive import UPLOAD

_FIX = (
    "Check the namespace, or ask an admin to bind the ClusterRole mpiflow-user (see runtimes/) to this account there."
)


class Right(NamedTuple):
    verb: str
    group: str
    resource: str


def needed(job: MPIJob) -> list[Right]:
    """The controller makes the job's objects, but the cluster admits a run only from someone who could make them."""
    beyond_a_trainjob = (
        job.pod_patch.worker or job.pod_patch.launcher,
        job.run_as_user,
        job.rdma and job.rdma.ipc_lock,
        job.resources.claims,
        job.scheduling.gang or job.scheduling.priority,
    )
    rights = [*rights_to(TRAINING_RUN, "create get update"), *rights_to(kind_of(job), "create")]
    if job.code and job.code.uri.startswith(UPLOAD):
        rights += rights_to(CODE_UPLOAD, "get create patch")
    return [*rights, *rights_to(JOB, "create")] if any(beyond_a_trainjob) else rights


def helpful() -> list[Right]:
    """Without one of these a run still goes to its end, but cannot be followed, listed or deleted."""
    rights = [*rights_to(TRAINING_RUN, "list watch delete"), *rights_to(RUN_LOG, "get")]
    return [*rights, *rights_to(POD, "list watch"), Right("get", "", "pods/log")]


def rights(context: CheckContext) -> Iterator[Check]:
    who, where = context.user, f"in the namespace {context.namespace}"
    allowed = {right: _may(context, right) for right in (*needed(context.job), *helpful())}
    lacking = [right for right, verdict in allowed.items() if verdict is False]
    if set(lacking) & set(needed(context.job)):
        yield Check.failed("rights", f"{who} may not {_listed(lacking)} {where}.", _FIX)
    elif lacking:
        summary = f"{who} may not {_listed(lacking)} {where}, so following, listing or deleting runs may fail."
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


def rights_to(kind: Kind, verbs: str) -> list[Right]:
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
    return reader.once(right, lambda: allows(reader.api, right))


def allows(api: Api, right: Right) -> bool | None:
    """The verdict of the API server's authorizers, for the namespace or, with none, for all."""
    resource, _, subresource = right.resource.partition("/")
    asked = {"verb": right.verb, "group": right.group, "resource": resource, "subresource": subresource}
    return review(api, ACCESS_REVIEW, spec={"resourceAttributes": asked | {"namespace": api.namespace}}).get("allowed")
