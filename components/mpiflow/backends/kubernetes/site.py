"""What a site sets once for a namespace, in the ConfigMap `mpiflow-config`."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from mpiflow.errors import BadInput, InvalidJob
from mpiflow.job import MPIJob, input_names
from mpiflow.job import field_types as v
from mpiflow.job.problems import problem_in
from mpiflow.job.sections import Rdma, Scheduling
from mpiflow.job.uris import EMBEDDED, local_path
from mpiflow.model.gpu_policy import GpuPolicy, with_unit
from mpiflow_initializers.mirrors.config import Mirrors

SITE_CONFIG = "mpiflow-config"
_RETIRED = ("config_delay",)
"""Keys that a site's stored ConfigMap may have from an earlier release."""


def _from_yaml(text: object) -> object:
    try:
        return yaml.safe_load(text) if isinstance(text, str) else text
    except yaml.YAMLError as error:
        raise ValueError(f"This is not YAML: {' '.join(str(error).split())}") from None


def _names(text: object) -> object:
    names = _from_yaml(text)
    return names.replace(",", " ").split() if isinstance(names, str) else names


def _checked_mirrors(text: str) -> str:
    Mirrors.from_text(text, "the mirrors file")
    return text


_Url = Annotated[
    str, v.web_url(r"(/\S*)?", "Give an http(s):// URL with no credentials. Put those of the index in `pip_secret`.")
]
_Origin = Annotated[
    str,
    v.web_url("/?", "Give only the scheme and the host, such as https://mpiflow.example.com."),
    AfterValidator(lambda url: url.rstrip("/")),
]
_YAML = BeforeValidator(_from_yaml)


class Site(GpuPolicy, frozen=True):
    """One field for each key of the ConfigMap; docs/cluster.md describes them."""

    helper_image: v.Image | None = None
    helper_cpu: v.Cpu = "250m"
    helper_memory: v.Memory = "1Gi"
    workspace: v.WorkspaceUri | None = None
    queue: v.ObjectName | None = None
    secret: v.ObjectName | None = None
    rdma: Annotated[Rdma | None, _YAML] = None
    pull_secrets: Annotated[v.ObjectNames, BeforeValidator(_names)] = ()
    mirrors: Annotated[str, AfterValidator(_checked_mirrors)] | None = None
    ca_bundle: str | None = None
    pip_index: _Url | None = None
    pip_secret: v.ObjectName | None = None
    pip_proxy: _Url | None = None
    pip_memory: v.Memory = "2Gi"
    run_as_user: v.PositiveCount = 1000
    fs_group: v.Count = 1000
    root_squash: bool = False
    egress: Annotated[tuple[dict[str, Any], ...] | None, _YAML] = None
    launcher_timeout: v.Limit = timedelta(minutes=30)
    keep_pods: v.Duration = timedelta(days=1)
    keep_records: v.Duration = timedelta(days=30)
    dashboard_url: _Origin | None = None
    kfp_run_url: Annotated[str, Field(pattern=r"^https?://\S*\{id\}\S*$")] | None = None
    prune_after: Annotated[v.Duration, BeforeValidator(with_unit)] | None = None

    @classmethod
    def from_config(cls, data: Mapping[str, str]) -> Self:
        """Parse the ConfigMap's data. A key with no value is unset."""
        try:
            return cls.model_validate({key: text for key, text in data.items() if text.strip() and key not in _RETIRED})
        except ValidationError as error:
            raise BadInput(f"The ConfigMap {SITE_CONFIG} needs correcting. {cls.explain(error)}") from None

    def apply(self, job: MPIJob) -> MPIJob:
        """The job with this site's defaults. Raises `InvalidJob` if it cannot run here."""
        job, problems = self.fill_in(job)
        if problems:
            raise InvalidJob("\n".join(problems), problems=map(problem_in, problems))
        return job

    def fill_in(self, job: MPIJob) -> tuple[MPIJob, list[str]]:
        """The job with the defaults that apply, and the problems that keep it from running here."""
        job, too_long = self.with_timeout(job)
        if job.manifest:
            return job, [*too_long, *self._webhook_problems(job)]
        no_image = "image: A job on a cluster needs an image. Name one that has your framework, such as PyTorch's."
        problems = [*([] if job.image else [no_image]), *_local_paths(job), *too_long, *self._webhook_problems(job)]
        for field, fill in (("workspace", self._workspace), ("scheduling", self._scheduling), ("rdma", self._rdma)):
            try:
                job = job.model_copy(update={field: fill(job)})
            except InvalidJob as error:
                problems.append(f"{field}: {error}")
        if not job.secret and (job.sources or job.checkpoints.to or job.resume_from):
            job = job.model_copy(update={"secret": self.secret})
        return job, problems

    def run_page(self, namespace: str, run: str) -> str | None:
        return f"{self.dashboard_url}/ns/{namespace}/runs/{run}" if self.dashboard_url else None

    def require_helper_image(self) -> str:
        if not self.helper_image:
            raise InvalidJob(
                "Staging data and collecting checkpoints need the helper image. Build initializers/Containerfile, "
                f"and name the image as helper_image in the ConfigMap {SITE_CONFIG}."
            )
        return self.helper_image

    def _webhook_problems(self, job: MPIJob) -> list[str]:
        if job.webhook and job.webhook.env:
            return [
                "webhook.env: A run on a cluster ends with no client, and so without your environment. Put the URL "
                "under the key `url` of a Secret, and write `webhook: {secret: NAME}`."
            ]
        if job.webhook and not self.helper_image:
            return [
                f"webhook: A helper pod posts it. Name the helper image as helper_image in the ConfigMap {SITE_CONFIG}."
            ]
        return []

    def _workspace(self, job: MPIJob) -> str | None:
        needs = [
            *job.sources,
            *(["requirements"] if job.requirements else []),
            *(["checkpoints"] if job.checkpoints.to else []),
            *(["tracking"] if job.tracking else []),
            *(["resume_from"] * bool(job.resume_from)),
        ]
        if not needs and not job.workspace:
            return self.workspace if self.helper_image else None
        workspace = job.workspace or self.workspace
        if not workspace or not workspace.startswith("pvc://"):
            raise InvalidJob(
                f"The job's {' and '.join(needs) or 'workspace'} must be on a volume that all its pods share. Set "
                f"workspace: pvc://CLAIM/FOLDER in the job, or for every job in the ConfigMap {SITE_CONFIG}."
            )
        self.require_helper_image()
        return workspace

    def _scheduling(self, job: MPIJob) -> Scheduling:
        scheduling = job.scheduling
        if scheduling.gang in (None, "kueue"):
            scheduling = scheduling.model_copy(update={"queue": scheduling.queue or self.queue})
        if scheduling.gang == "kueue" and not scheduling.queue:
            raise InvalidJob("Its gang is kueue, but there is no queue. Set scheduling.queue to a LocalQueue.")
        if scheduling.gang == "coscheduling" and scheduling.queue:
            raise InvalidJob("Coscheduling has no queues. Remove scheduling.queue, or set scheduling.gang to kueue.")
        if scheduling.topology and not uses_kueue(scheduling):
            raise InvalidJob(
                "Only Kueue honours scheduling.topology. Set scheduling.queue to a LocalQueue, or remove it."
            )
        return scheduling

    def _rdma(self, job: MPIJob) -> Rdma | None:
        if job.rdma is None:
            return None
        asked, defaults = job.rdma, self.rdma or Rdma()
        rdma = defaults.model_copy(update=asked.model_dump(exclude_defaults=True) | {"env": defaults.env | asked.env})
        if not rdma.resource and not job.runtime:
            raise InvalidJob(
                "The job asks for RDMA, but names no device resource. Set rdma.resource (such as rdma/ib) in the job, "
                f"or for every job in the ConfigMap {SITE_CONFIG}."
            )
        return rdma


def uses_kueue(scheduling: Scheduling) -> bool:
    return bool(scheduling.queue) and scheduling.gang in (None, "kueue")


def _local_paths(job: MPIJob) -> list[str]:
    places = {input_names.field(name): source.uri for name, source in job.sources.items()}
    places |= {"checkpoints.to": job.checkpoints.to or ""}
    if job.resume_from and "/" in job.resume_from:
        places["resume_from"] = job.resume_from
    if job.code and (job.code.uri.startswith(EMBEDDED) or local_path(job.code.uri)):
        sent = "code: Only `mpiflow run` and the other clients can send a folder. Here, use an s3:// or pvc:// URI."
        return [sent, *_local_paths(job.model_copy(update={"code": None}))]
    return [
        f"{field}: This is a path ({uri}), which pods cannot see. Use an s3:// or pvc:// URI, or run the job locally."
        for field, uri in places.items()
        if uri and ("://" not in uri or uri.startswith("file://"))
    ]
