"""Rendering a job where no cluster is configured, as in CI."""

from typing import Any

from mpiflow.backends.kubernetes.backend import KubernetesBackend
from mpiflow.backends.kubernetes.render.attempt import render_attempt
from mpiflow.backends.kubernetes.site import Site
from mpiflow.backends.kubernetes.training_runs.spec import render_run
from mpiflow.errors import RunNotFound
from mpiflow.job import MPIJob
from mpiflow.model.record import Record
from mpiflow.model.requests import Prepared, Request

_NO_RUNS = "The job names a run, and there is no cluster to find it in. For a run on this machine, add --local."


class Offline(KubernetesBackend):
    """Serves `Client.dry_run` only. It uses the packaged runtimes, and placeholders for what a site must set."""

    def __init__(self, namespace: str | None = None) -> None:
        self.namespace = namespace or "default"

    def prepare(self, job: MPIJob) -> Prepared:
        return Prepared(_site(job).apply(job), {"backend": "kubernetes", "namespace": self.namespace}, "")

    def load(self, run: str, *, fresh: bool = False) -> Record:
        raise RunNotFound(_NO_RUNS)

    def records(self) -> list[Record]:
        raise RunNotFound(_NO_RUNS)

    def render(self, record: Record) -> list[dict[str, Any]]:
        attempt = render_attempt(record, _site(record.job), None, namespace=self.namespace)
        return [render_run(record, Request(), self.namespace), *attempt]


def _site(job: MPIJob) -> Site:
    workspace = (
        "pvc://site-workspace" if job.sources or job.requirements or job.checkpoints.to or job.resume_from else ""
    )
    return Site.from_config({"helper_image": "site-helper-image", "workspace": workspace, "rdma": "site.example/rdma"})
