"""Whether the cluster would take the job's pods. Users may not create pods, so each is tried out in a Job."""

import re
from collections.abc import Iterator
from contextlib import suppress

from mpiflow.backends.kubernetes.api.client import ApiError, Forbidden
from mpiflow.backends.kubernetes.api.objects import JOB, NAMESPACE, label
from mpiflow.backends.kubernetes.preflight.capacity import demands_of, unknown_pods
from mpiflow.backends.kubernetes.preflight.context import Subject
from mpiflow.backends.kubernetes.preflight.requests import Demand
from mpiflow.model.check import Check

_VIOLATION = re.compile(r'would violate PodSecurity "(?P<level>\w+):[^"]*": (?P<what>.*)')


def admitted(subject: Subject) -> Iterator[Check]:
    found = demands_of(subject)
    problems = [problem for demand in found if (problem := _problem(subject, demand))]
    yield from problems
    if not found:
        yield unknown_pods("pods", subject)
    elif not problems:
        yield Check.ok("pods", "The pods are valid, and Pod Security has no objection.")


def _problem(subject: Subject, demand: Demand) -> Check | None:
    template = {"spec": demand.pod | {"restartPolicy": "Never"}}
    body = {"apiVersion": JOB.api_version, "kind": JOB.name, "metadata": {"generateName": "mpiflow-doctor-"}}
    edit = "Edit the manifest, or make a job file of it with `mpiflow convert`"
    fix = f"{edit if subject.job.manifest else 'Change that in the job'}, or ask an admin to allow it."
    try:
        warnings = subject.view.api.warnings_about(JOB, body | {"spec": {"template": template}})
    except ApiError as error:
        if error.status != 422:
            raise
        why = error.message.partition("is invalid: ")[2] or error.message
        return Check.failed("pods", f"Kubernetes refuses the {demand.role}'s pod: {why}", fix)
    violation = next(filter(None, map(_VIOLATION.search, warnings)), None)
    if violation is None:
        return None
    summary = f"The {demand.role}'s pod breaks the {violation['level']} Pod Security Standard"
    if _enforced(subject) == violation["level"]:
        return Check.failed("pods", f"{summary}, which the namespace enforces: {violation['what']}", fix)
    return Check.warning("pods", f"{summary}, which the namespace may enforce: {violation['what']}", fix)


def _enforced(subject: Subject) -> str | None:
    with suppress(Forbidden):
        if namespace := subject.view.get(NAMESPACE, subject.namespace):
            return label(namespace, "pod-security.kubernetes.io/enforce")
    return None
