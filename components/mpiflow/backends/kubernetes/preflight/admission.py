"""Whether the cluster would admit the job's pods. Users may not create pods, so each is dry-run as a Job."""

import re
from collections.abc import Iterator
from contextlib import suppress

from mpiflow.backends.kubernetes.api.client import ApiError, Forbidden
from mpiflow.backends.kubernetes.api.objects import JOB, NAMESPACE, label
from mpiflow.backends.kubernetes.preflight.capacity import job_pod_sets, unknown_pods
from mpiflow.backends.kubernetes.preflight.context import CheckContext
from mpiflow.backends.kubernetes.preflight.pod_sets import PodSet
from mpiflow.model.check import Check

_VIOLATION = re.compile(r'would violate PodSecurity "(?P<level>\w+):[^"]*": (?P<what>.*)')


def admitted(context: CheckContext) -> Iterator[Check]:
    found = job_pod_sets(context)
    problems = [problem for pod_set in found if (problem := _problem(context, pod_set))]
    yield from problems
    if not found:
        yield unknown_pods("pods", context)
    elif not problems:
        yield Check.ok("pods", "The pods are valid, and Pod Security has no objection.")


def _problem(context: CheckContext, pod_set: PodSet) -> Check | None:
    template = {"spec": pod_set.pod | {"restartPolicy": "Never"}}
    body = {**JOB.type_meta, "metadata": {"generateName": "mpiflow-doctor-"}}
    edit = "Edit the manifest, or make a job file of it with `mpiflow convert`"
    fix = f"{edit if context.job.manifest else 'Change that in the job'}, or ask an admin to allow it."
    try:
        warnings = context.reader.api.dry_run_warnings(JOB, body | {"spec": {"template": template}})
    except ApiError as error:
        if error.status != 422:
            raise
        why = error.message.partition("is invalid: ")[2] or error.message
        return Check.failed("pods", f"Kubernetes refuses the {pod_set.role}'s pod: {why}", fix)
    violation = next(filter(None, map(_VIOLATION.search, warnings)), None)
    if violation is None:
        return None
    summary = f"The {pod_set.role}'s pod breaks the {violation['level']} Pod Security Standard"
    if _enforced(context) == violation["level"]:
        return Check.failed("pods", f"{summary}, which the namespace enforces: {violation['what']}", fix)
    return Check.warning("pods", f"{summary}, which the namespace may enforce: {violation['what']}", fix)


def _enforced(context: CheckContext) -> str | None:
    with suppress(Forbidden):
        if namespace := context.reader.get(NAMESPACE, context.namespace):
            return label(namespace, "pod-security.kubernetes.io/enforce")
    return None
