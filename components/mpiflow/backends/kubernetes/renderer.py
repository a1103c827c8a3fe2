"""Reads from the cluster what the pure functions in render/ need, and calls them."""

import os
from contextlib import suppress
from functools import cached_property

from mpiflow.backends.kubernetes.api.client import Api, Forbidden
from mpiflow.backends.kubernetes.api.objects import CLUSTER_RUNTIME, CONFIG_MAP, NETWORK_POLICY, Object, dig
from mpiflow.backends.kubernetes.api.read_cache import Reader
from mpiflow.backends.kubernetes.render.attempt import render_attempt
from mpiflow.backends.kubernetes.render.common import RUN_LABEL, run_labels
from mpiflow.backends.kubernetes.render.network_policies import HELPER, helper_labels, render_policies
from mpiflow.backends.kubernetes.render.runtimes import base_runtime_name
from mpiflow.backends.kubernetes.render.task_job import render_task
from mpiflow.backends.kubernetes.site import SITE_CONFIG, Site
from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob
from mpiflow.job.problems import problem_in
from mpiflow.model.check import Check
from mpiflow.model.record import Record
from mpiflow_initializers.tasks.spec import Task

MAX_AGE_SECONDS = 10
"""How old the site's settings, base runtime and policies may be when an attempt starts. A submit reads them afresh."""


class Renderer:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.reader = Reader(api)

    def site(self) -> Site:
        return read_site(self.reader.recent(MAX_AGE_SECONDS))

    @cached_property
    def openshift(self) -> bool:
        return self._api.read("/apis/security.openshift.io") is not None

    def attempt(self, record: Record, site: Site | None = None) -> list[Object]:
        """The objects of the newest attempt, in the order to create them."""
        base = None if record.job.manifest else self._base_runtime(record.job)
        return render_attempt(
            record,
            site or self.site(),
            base,
            namespace=self._api.namespace,
            openshift=self.openshift,
            policies=() if record.job.manifest else self._namespace_policies(),
            controller_image=os.environ.get("MPIFLOW_CONTROLLER_IMAGE"),
        )

    def task(
        self,
        name: str,
        task: Task,
        workspace: str | None,
        record: Record | None,
        job: MPIJob | None,
        *,
        queue: str | None,
        whole_claims: bool,
    ) -> Object:
        return render_task(
            name,
            task,
            workspace,
            self.site(),
            record,
            namespace=self._api.namespace,
            openshift=self.openshift,
            job=job,
            queue=queue,
            whole_claims=whole_claims,
        )

    def policies(self, record: Record) -> list[Object]:
        """The NetworkPolicies for a run's tasks. A run whose attempt no longer renders must still be collected."""
        try:
            return [item for item in self.attempt(record) if item["kind"] == NETWORK_POLICY.name]
        except InvalidJob:
            pods = {HELPER: helper_labels(run_labels(record))}
            return render_policies(record, self.site(), pods, self._namespace_policies(), namespace=self._api.namespace)

    def _base_runtime(self, job: MPIJob) -> Object | None:
        base, check = find_base_runtime(self.reader.recent(MAX_AGE_SECONDS), job)
        if check.state == "failed":
            raise InvalidJob(str(check), problems=[problem_in(str(check))])
        return base

    def _namespace_policies(self) -> list[Object]:
        """If they cannot be read, no egress rule is written, which neither opens nor blocks anything."""
        with suppress(Forbidden):
            reader = self.reader.recent(MAX_AGE_SECONDS)
            return reader.once(NETWORK_POLICY, lambda: self._api.find(NETWORK_POLICY, f"!{RUN_LABEL}"))
        return []


def read_site(reader: Reader) -> Site:
    return reader.once("site", lambda: Site.from_config(dig(reader.api.get(CONFIG_MAP, SITE_CONFIG), "data") or {}))


def find_base_runtime(reader: Reader, job: MPIJob) -> tuple[Object | None, Check]:
    """The ClusterTrainingRuntime that a job builds on (None for the packaged one), and the check that reports it."""
    name = base_runtime_name(job)
    try:
        found = reader.get(CLUSTER_RUNTIME, name)
    except Forbidden:
        problem = f"This account may not read the ClusterTrainingRuntime {name}"
        fix = "Ask an admin for `get` on clustertrainingruntimes."
        if job.runtime:
            return None, Check.failed("runtime", f"runtime: {problem}.", fix)
        summary = f"{problem}, so mpiflow's own is used, without any changes that the site made."
        return None, Check.warning("runtime", summary, fix)
    if found or not job.runtime:
        source = "the cluster" if found else "the package"
        return found, Check.ok("runtime", f"The job builds on {name}, from {source}.")
    fix = "`kubectl get clustertrainingruntimes` lists them; leave `runtime` out to use mpiflow's own."
    return None, Check.failed("runtime", f"runtime: There is no ClusterTrainingRuntime named {name}.", fix)
