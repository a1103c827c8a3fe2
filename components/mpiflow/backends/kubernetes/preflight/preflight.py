"""What the cluster has and allows, asked before anything starts."""

import getpass
import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from mpiflow.backends.base import Prepared
from mpiflow.backends.kubernetes.api.client import Api, Forbidden
from mpiflow.backends.kubernetes.api.objects import (
    CLUSTER_RUNTIME,
    CONFIG_MAP,
    NETWORK_POLICY,
    SELF_REVIEW,
    Object,
    dig,
)
from mpiflow.backends.kubernetes.preflight import checks
from mpiflow.backends.kubernetes.preflight.context import SharedReads, Subject, View, forbidden
from mpiflow.backends.kubernetes.preflight.rbac import review
from mpiflow.backends.kubernetes.render import network_policies
from mpiflow.backends.kubernetes.render.attempt import base_runtime_name, render_attempt
from mpiflow.backends.kubernetes.render.common import RUN_LABEL, run_labels
from mpiflow.backends.kubernetes.render.task_job import render_task
from mpiflow.backends.kubernetes.site import CONFIG_MAP as SITE_CONFIG
from mpiflow.backends.kubernetes.site import Site
from mpiflow.errors import BadInput, InvalidJob
from mpiflow.job import MPIJob
from mpiflow.model.check import Check
from mpiflow.model.record import Record
from mpiflow_initializers.tasks.spec import Task

SITE_SECONDS = 10
"""How old a site's settings and base runtime may be when an attempt starts. A submit reads them afresh."""


class Preflight:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._shared = SharedReads()

    def site(self) -> Site:
        return _site(self._recent())

    @cached_property
    def openshift(self) -> bool:
        return self._api.serves("/apis/security.openshift.io")

    def prepare(self, job: MPIJob) -> Prepared:
        """Raises `InvalidJob` with all that the cheap checks find."""
        subject, found = self._cheaply(job)
        if failures := [str(check) for check in found if check.state == "failed"]:
            heading = f"Checked as {subject.user}, the job has {len(failures)} problems:"
            raise InvalidJob(failures[0] if len(failures) == 1 else "\n  ".join([heading, *failures]))
        context = {"backend": "kubernetes", "namespace": self._api.namespace, "checks": _summary(subject.user, found)}
        warnings = tuple(str(check) for check in found if check.state == "warning")
        return Prepared(subject.job, context, subject.user, warnings)

    def run_checks(self, record: Record) -> list[Check]:
        subject, found = self._cheaply(record.job)
        record, site, place = record.changed(job=subject.job), subject.site, self._api.namespace
        try:
            objects = self.attempt_objects(record, site)
            workspace = subject.job.workspace if site.helper_image else None
            helper = workspace and render_task("helper", Task("collect"), workspace, site, record, namespace=place)
            subject = replace(subject, objects=tuple(objects), helper=helper or None)
        except InvalidJob as error:
            found += [] if any(str(error).startswith(c.summary) for c in found) else [Check.failed("job", str(error))]
        return [*found, *checks.run(checks.THOROUGH, subject)]

    def attempt_objects(self, record: Record, site: Site | None = None) -> list[Object]:
        base = None if record.job.manifest else self._base(record.job)
        return render_attempt(
            record,
            site or self.site(),
            base,
            namespace=self._api.namespace,
            openshift=self.openshift,
            policies=() if record.job.manifest else self._namespace_policies(),
        )

    def policies(self, record: Record) -> list[Object]:
        """For a run's tasks. A run whose attempt can no longer be rendered must still be collected."""
        try:
            return [item for item in self.attempt_objects(record) if item["kind"] == NETWORK_POLICY.name]
        except InvalidJob:
            pods = {network_policies.HELPER: network_policies.helper_labels(run_labels(record))}
            place = self._api.namespace
            return network_policies.render_policies(
                record, self.site(), pods, self._namespace_policies(), namespace=place
            )

    def _namespace_policies(self) -> list[Object]:
        """If they cannot be read, no egress rule is written: that neither opens nor cuts off anything."""
        with suppress(Forbidden):
            view = self._recent()
            return view.once(NETWORK_POLICY, lambda: self._api.find(NETWORK_POLICY, f"!{RUN_LABEL}"))
        return []

    def _cheaply(self, job: MPIJob) -> tuple[Subject, list[Check]]:
        view, site, found = View(self._api, self._shared), Site(), []
        try:
            site = _site(view)
        except Forbidden as error:
            found.append(forbidden("site", error, f"The ConfigMap {SITE_CONFIG}"))
        except BadInput as error:
            found.append(Check.failed("site", str(error)))
        job, problems = site.fill_in(job)
        if not found:  # With no settings to go by, these would only mislead.
            found += [Check.failed("job", problem) for problem in problems]
        subject = Subject(view, job, site, view.once("user", self._user))
        return subject, [*found, *checks.run(checks.CHEAP, subject)]

    def _recent(self) -> View:
        return View(self._api, self._shared, time.monotonic() - SITE_SECONDS)

    def _base(self, job: MPIJob) -> Object | None:
        """None stands for the one in this package."""
        view = self._recent()
        for check in checks.run({"runtime": checks.CHEAP["runtime"]}, Subject(view, job, Site(), "")):
            if check.state == "failed":
                raise InvalidJob(str(check))
            if check.state == "warning":
                return None
        return view.get(CLUSTER_RUNTIME, base_runtime_name(job))

    def _user(self) -> str:
        if name := dig(review(self._api, SELF_REVIEW), "userInfo", "username"):
            return str(name)
        try:
            return getpass.getuser()
        except (KeyError, OSError):  # A pod's arbitrary UID has no name.
            return "unknown"


def _site(view: View) -> Site:
    return view.once("site", lambda: Site.from_config(dig(view.api.get(CONFIG_MAP, SITE_CONFIG), "data") or {}))


def _summary(user: str, found: list[Check]) -> str:
    passed = dict.fromkeys(check.name for check in found if check.state == "ok")
    unknown = "".join(f" Not checked: {check.summary}" for check in found if check.state == "not-checked")
    return f"checked as {user}: {', '.join(passed)} ok.{unknown}"
