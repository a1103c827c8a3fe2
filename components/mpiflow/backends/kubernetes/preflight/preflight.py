"""Runs the checks. Each runs whatever the others find, and none changes anything."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from mpiflow.backends.kubernetes.api.client import Forbidden, Refused
from mpiflow.backends.kubernetes.api.objects import SELF_REVIEW, dig
from mpiflow.backends.kubernetes.api.read_cache import Reader
from mpiflow.backends.kubernetes.preflight import admission, capacity, controllers, egress, rbac, references
from mpiflow.backends.kubernetes.preflight.context import CheckContext, forbidden
from mpiflow.backends.kubernetes.render.task_job import render_task
from mpiflow.backends.kubernetes.renderer import Renderer, read_site
from mpiflow.backends.kubernetes.site import SITE_CONFIG, Site
from mpiflow.errors import BadInput, InvalidJob, NotPermitted
from mpiflow.job import MPIJob
from mpiflow.job.problems import problem_in
from mpiflow.model.check import Check
from mpiflow.model.record import Record
from mpiflow.model.requests import Prepared
from mpiflow_initializers.tasks.spec import Task

Checks = dict[str, Callable[[CheckContext], Iterable[Check]]]

CHEAP: Checks = {
    "controller": controllers.installed,
    "rights": rbac.rights,
    "runtime": references.runtime,
    "queue": references.queue,
    "priority": references.priority,
    "volume": references.claims,
    "secret": references.secrets,
    "network": references.networks,
    "kueue": controllers.kueue_for_a_manifest,
}
"""These run on every submit."""

FOR_THE_CONTROLLER: Checks = {name: check for name, check in CHEAP.items() if name not in ("rights", "secret")}
"""These run on a TrainingRun that no client has checked."""

THOROUGH: Checks = {
    "mpiflow": controllers.ours,
    "api": controllers.api_shape,
    "kueue": controllers.kueue_for_a_job,
    "accepted": controllers.accepted,
    "pods": admission.admitted,
    "references": references.others,
    "egress": egress.egress,
    "cluster-queue": capacity.cluster_queue,
    "quota": capacity.resource_quotas,
    "limit-range": capacity.limit_ranges,
    "nodes": capacity.node_capacity,
}
"""`mpiflow doctor` runs these too."""


def prepare(renderer: Renderer, job: MPIJob) -> Prepared:
    """Fill in the site's defaults. Raises `InvalidJob` with every failure of the cheap checks."""
    reader = renderer.reader.recent(0)
    submitted_by = user(reader)
    return _prepared(*_run_cheap(reader, job, CHEAP, submitted_by or "this account"), submitted_by)


def prepare_in_controller(renderer: Renderer, job: MPIJob) -> Prepared:
    return _prepared(*_run_cheap(renderer.reader.recent(1), job, FOR_THE_CONTROLLER, "mpiflow's own account"), "")


def user(reader: Reader) -> str:
    """Who the API server takes us for, or empty if it does not say."""
    return reader.once("user", lambda: dig(rbac.review(reader.api, SELF_REVIEW), "userInfo", "username") or "")


def _prepared(context: CheckContext, found: list[Check], submitted_by: str) -> Prepared:
    if failures := [str(check) for check in found if check.state == "failed"]:
        heading = f"Checked as {context.user}, the job has {len(failures)} problems:"
        message = failures[0] if len(failures) == 1 else "\n  ".join([heading, *failures])
        denied = any(check.name == "rights" and check.state == "failed" for check in found)
        raise (NotPermitted if denied else InvalidJob)(message, problems=map(problem_in, failures))
    notes = {"backend": "kubernetes", "namespace": context.namespace, "checks": _summary(context.user, found)}
    warnings = tuple(str(check) for check in found if check.state == "warning")
    return Prepared(context.job, notes, submitted_by, warnings)


def run_checks(renderer: Renderer, record: Record) -> list[Check]:
    reader = renderer.reader.recent(0)
    context, found = _run_cheap(reader, record.job, CHEAP, user(reader) or "this account")
    record, site, namespace = record.changed(job=context.job), context.site, context.namespace
    try:
        objects = renderer.attempt(record, site)
        workspace = context.job.workspace if site.helper_image else None
        helper = workspace and render_task("helper", Task("collect"), workspace, site, record, namespace=namespace)
        context = replace(context, objects=tuple(objects), helper=helper or None)
    except InvalidJob as error:
        found += [] if any(str(error).startswith(c.summary) for c in found) else [Check.failed("job", str(error))]
    return [*found, *_run(THOROUGH, context)]


def _run_cheap(reader: Reader, job: MPIJob, checks: Checks, who: str) -> tuple[CheckContext, list[Check]]:
    site, found = Site(), []
    try:
        site = read_site(reader)
    except Forbidden as error:
        found.append(forbidden("site", error, f"The ConfigMap {SITE_CONFIG}"))
    except BadInput as error:
        found.append(Check.failed("site", str(error)))
    job, problems = site.fill_in(job)
    if not found:  # Without the site's settings, these would mislead.
        found += [Check.failed("job", problem) for problem in problems]
    context = CheckContext(reader, job, site, who)
    return context, [*found, *_run(checks, context)]


def _run(checks: Checks, context: CheckContext) -> Iterator[Check]:
    for name, check in checks.items():
        try:
            yield from check(context)
        except Forbidden as error:
            yield forbidden(name, error)
        except Refused as error:
            yield Check.not_checked(name, str(error))


def _summary(user: str, found: list[Check]) -> str:
    passed = dict.fromkeys(check.name for check in found if check.state == "ok")
    unknown = "".join(f" Not checked: {check.summary}" for check in found if check.state == "not-checked")
    return f"checked as {user}: {', '.join(passed)} ok.{unknown}"
