"""The sections of a job."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, GetJsonSchemaHandler, JsonValue, ValidationError, field_validator, model_validator

from mpiflow.job import field_types as v
from mpiflow.job.launchers.line import Untranslatable
from mpiflow.job.patches import Object, check_patch
from mpiflow.job.problems import FieldPath, Mistake, Position, explain, invalid_job

MAIN_CONTAINER = "node"
"""Trainer fixes this name, in the workers and in the launcher."""


class Section(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    shorthand: ClassVar[str | None] = None
    """The field that is set when a string is given in place of the section."""
    one_of: ClassVar[tuple[str, ...]] = ()
    """Fields of which exactly one must be set."""

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**self.translated(fields))
        except Untranslatable as error:
            raise Position().error(str(error), ("command",)) from None
        except ValidationError as error:
            raise invalid_job(explain(error, type(self), {})) from None
        if mistakes := [Mistake(Position(), *mistake) for mistake in self.mistakes()]:
            raise invalid_job(mistakes)

    # Without this flag, pydantic would build nested sections through `__init__` too, and lose each error's path.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, data: Any) -> Any:
        if cls.shorthand and v.is_text(data):
            return {cls.shorthand: data}
        if isinstance(data, dict):  # A key with nothing after it is unset.
            return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        return data

    @classmethod
    def translated(cls, fields: dict[str, Any], *, read_files: bool = True, recount: bool = False) -> dict[str, Any]:
        """Rewrites a new job's fields. It is not a validator, so that a stored job opens as it was stored.

        `recount` says that a count has been overridden since an earlier translation.
        """
        return fields

    def mistakes(self) -> Iterator[tuple[FieldPath, str]]:
        """Checks that apply only to a new job. They are not validators, so that a stored job always opens."""
        return iter(())

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if self.one_of and sum(getattr(self, name) is not None for name in self.one_of) != 1:
            raise ValueError(f"Give exactly one of {', '.join(self.one_of[:-1])} and {self.one_of[-1]}.")
        return self

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """Describes fields by their docstrings. `use_attribute_docstrings` would parse the source at every import."""
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for model in cls.__mro__[: cls.__mro__.index(Section)]:
            for name, text in _docstrings(model):
                if name in properties and handler.resolve_ref_schema(properties[name]).get("description") != text:
                    properties[name].setdefault("description", text)
        return schema


def _docstrings(model: type) -> Iterator[tuple[str, str]]:
    with suppress(OSError, TypeError):  # It has no source file.
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(model))).body[0]
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    yield name, inspect.cleandoc(text)


class Source(Section, frozen=True):
    """Where an input comes from."""

    shorthand = "uri"

    uri: v.SourceUri
    """An s3://, hf://, https:// or pvc:// URI, or a path."""
    include: v.Globs = ()
    """Include only the files that match one of these globs."""
    exclude: v.Globs = ()
    """Exclude the files that match one of these globs."""
    digest: v.Digest | None = None
    """The content digest that the input must have."""
    secret: v.ObjectName | None = None
    """The Secret that holds the source's credentials."""


class Resources(Section, frozen=True):
    """Each worker's resources."""

    cpu: v.Cpu | None = None
    """Cores, such as 4 or 500m."""
    memory: v.Memory | None = None
    """Memory, such as 16Gi or 16 GB."""
    gpus: v.Count = 0
    """GPUs."""
    gpu_resource: v.ResourceName = "nvidia.com/gpu"
    """The cluster's resource name for GPUs."""
    extended: dict[v.ExtendedName, v.Quantity] = {}
    """Any other resource, such as vpc.amazonaws.com/efa, hugepages-2Mi or ephemeral-storage."""
    claims: v.ObjectNames = ()
    """Names of ResourceClaimTemplates. Every worker gets one claim from each."""

    @model_validator(mode="after")
    def _gpus_once(self) -> Self:
        if self.gpu_resource in self.extended:
            raise ValueError(f"Ask for {self.gpu_resource} with gpus, and not under extended.")
        return self


class Launcher(Section, frozen=True):
    """The launcher's resources. It runs mpirun and no ranks."""

    cpu: v.Cpu | None = None
    """Cores, such as 1 or 500m."""
    memory: v.Memory | None = None
    """Memory, such as 1Gi."""


class Translation(Section, frozen=True):
    """What a launch line was turned into. mpiflow writes it."""

    line: v.Text
    """The command as it was given."""
    launcher: v.Word
    """The launcher whose variables the ranks get."""
    filled: v.Texts = ()
    """The fields that came from the line. A new command takes them out."""
    counts: dict[str, v.Count] = {}
    """The workers, slots_per_worker and ranks that the line asked for."""
    expects_gpus: bool = False
    """Whether to warn if the job has no GPUs."""
    notes: v.Texts = ()
    """What mpiflow does in its own way."""
    warnings: v.Texts = ()
    """What mpiflow cannot do as the line asks."""


class Best(Section, frozen=True):
    """The best checkpoint, which is kept regardless of its age."""

    shorthand = "metric"

    metric: v.Word
    """The metric to compare checkpoints by."""
    mode: Literal["min", "max"] = "min"
    """Whether the lowest or the highest value is best."""


class Checkpoints(Section, frozen=True):
    """Where checkpoints, the final model and logs are collected."""

    shorthand = "to"

    to: v.StoreUri | None = None
    """An s3:// URI or a folder. Without it they stay in the workspace."""
    keep: v.PositiveCount | None = None
    """How many of the newest checkpoints to keep. Default: all."""
    secret: v.ObjectName | None = None
    """The Secret that holds the store's credentials."""
    best: Best | None = None
    """Also keep the best checkpoint by a metric."""


class Topology(Section, frozen=True):
    """Keeps the workers within one domain, such as a rack."""

    one_of = ("required", "preferred")

    required: v.LabelKey | None = None
    """A node label whose value all workers must share."""
    preferred: v.LabelKey | None = None
    """A node label whose value the workers share if they can."""


class Toleration(Section, frozen=True):
    """A Kubernetes toleration."""

    key: v.LabelKey | None = None
    """The taint's key."""
    operator: Literal["Equal", "Exists"] = "Equal"
    """Equal compares the value; Exists matches any value."""
    value: v.LabelValue | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. Default: any."""
    toleration_seconds: v.Count | None = None
    """How long a NoExecute taint is tolerated."""

    @model_validator(mode="before")
    @classmethod
    def _accept_camel_case(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {"toleration_seconds" if key == "tolerationSeconds" else key: value for key, value in data.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("operator: Exists takes no value. Remove the value, or use operator: Equal.")
        if self.operator == "Equal" and not self.key:
            raise ValueError("Give a key, or operator: Exists to tolerate every taint.")
        return self

    def manifest(self) -> dict[str, Any]:
        """The toleration in the form of a pod spec."""
        fields = {"key": self.key, "operator": self.operator, "value": self.value, "effect": self.effect}
        seconds = {} if self.toleration_seconds is None else {"tolerationSeconds": self.toleration_seconds}
        return {key: value for key, value in fields.items() if value} | seconds


class Scheduling(Section, frozen=True):
    """When and where the workers start."""

    queue: v.ObjectName | None = None
    """The Kueue LocalQueue, or the Volcano queue. Default: the site's."""
    priority: v.ObjectName | None = None
    """The WorkloadPriorityClass with Kueue, else the pods' PriorityClass."""
    start_timeout: v.Limit = timedelta(minutes=5)
    """How long a pod may stay unscheduled while no scale-up or preemption is making room for it."""
    queue_timeout: v.Limit | None = None
    """The longest wait for admission."""
    topology: Topology | None = None
    """Keeps the workers close together."""
    gang: Literal["kueue", "coscheduling", "volcano"] | None = None
    """The gang scheduler. Default: Kueue, if there is a queue."""
    node_selector: v.Labels = {}
    """Labels that a worker's node must have."""
    tolerations: Annotated[tuple[Toleration, ...], v.OneOrMore] = ()
    """Taints that the pods tolerate."""


class Rdma(Section, frozen=True):
    """A fast fabric between the workers. Unset fields come from the site's settings."""

    shorthand = "resource"

    resource: v.ResourceName | None = None
    """The cluster's resource name for RDMA devices, such as rdma/ib."""
    count: v.PositiveCount = 1
    """Devices for each worker."""
    networks: v.Networks = ()
    """Multus networks to attach, as name or namespace/name."""
    env: v.Env = {}
    """NCCL, UCX and Open MPI settings for the fabric, such as NCCL_IB_HCA."""
    ipc_lock: bool = False
    """Add the IPC_LOCK capability, which the restricted Pod Security Standard refuses."""
    allow_tcp: bool = False
    """Fall back to TCP when a worker has no usable device, instead of failing the job."""


class Volume(Section, frozen=True):
    """A PersistentVolumeClaim, ConfigMap or Secret that every worker mounts."""

    one_of = ("pvc", "config_map", "secret")

    mount: v.MountPath
    """The mount path."""
    pvc: v.ObjectName | None = None
    """A PersistentVolumeClaim's name."""
    config_map: v.ObjectName | None = None
    """A ConfigMap's name."""
    secret: v.ObjectName | None = None
    """A Secret's name."""
    sub_path: v.SubPath | None = None
    """Mount only this path within the volume."""
    read_only: bool = False
    """Mount a claim read-only. ConfigMaps and Secrets always are."""


class PodPatch(Section, frozen=True):
    """Changes to the pod templates, applied last. The main container is named node."""

    worker: dict[str, JsonValue] = {}
    """A pod template's metadata and spec, merged over the workers'."""
    launcher: dict[str, JsonValue] = {}
    """The same for the launcher."""

    @field_validator("worker", "launcher")
    @classmethod
    def _validate_patch(cls, patch: Object) -> Object:
        for key, value in patch.items():
            if key not in ("metadata", "spec") or not isinstance(value, dict):
                raise ValueError("A pod template has the sections metadata and spec. Write it as {spec: {KEY: value}}.")
        check_patch(patch)
        labels = patch.get("metadata", {}).get("labels", {})
        if not isinstance(labels, dict) or any(key.startswith("mpiflow.dev/") for key in labels):
            raise ValueError("mpiflow finds a run's pods by its own labels. Give a set of other labels.")
        spec = patch.get("spec", {})
        main: Object = next((item for item in spec.get("containers", ()) if item["name"] == MAIN_CONTAINER), {})
        if ours := {"command", "args", "restartPolicy"} & {*main, *spec}:
            raise ValueError(f"mpiflow needs to set {min(ours)} itself. Remove it from the patch.")
        return patch


class Tracking(Section, frozen=True):
    """The MLflow server that gets the run's parameters and metrics."""

    shorthand = "mlflow"

    mlflow: v.TrackingUrl
    """The tracking server's address."""
    experiment: v.ExperimentName | None = None
    """The experiment, which is created if need be. Default: the job's name."""
    secret: v.ObjectName | None = None
    """A Secret with a `token`, or a `username` and a `password`, and optionally `ca.crt`."""


class Registry(Section, frozen=True):
    """The model registry in which a succeeded run's model becomes a version."""

    to: v.RegistryUrl
    """The registry's address, such as https://registry.example."""
    kind: Literal["kubeflow", "mlflow"]
    """kubeflow for Kubeflow's Model Registry, which is also OpenShift AI's, or mlflow."""
    name: v.ModelName | None = None
    """The model's name there. Default: the job's."""
    secret: v.ObjectName | None = None
    """A Secret with a `token`, or for MLflow a `username` and a `password`, and for a private CA its `ca.crt`."""


class Webhook(Section, frozen=True):
    """Where each run's result is posted."""

    shorthand = "url"
    one_of = ("url", "secret", "env")

    url: v.WebhookUrl | None = None
    """A URL that holds no credentials."""
    secret: v.ObjectName | None = None
    """A Secret whose key `url` holds the URL."""
    env: v.EnvName | None = None
    """For a local run: a variable that holds the URL, in the environment that submits it."""
    format: Literal["json", "slack", "teams"] | None = None
    """What is posted. Default: Slack's or Teams' own form for a URL of theirs, and otherwise JSON."""
