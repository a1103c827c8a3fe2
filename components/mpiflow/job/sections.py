"""The sections of a job."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, JsonValue, ValidationError, field_validator, model_validator

from mpiflow.job import field_types as v
from mpiflow.job.patches import Object, check_patch, dig
from mpiflow.job.problems import FieldPath, Place, Problem, explained, refusal

MAIN_CONTAINER = "node"
"""Trainer fixes this name, in the workers and in the launcher."""


class Part(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True, hide_input_in_errors=True):
    shorthand: ClassVar[str | None] = None
    """The field that plain text stands for, where text is given in place of the section."""

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise refusal(explained(error, type(self), {})) from None
        if slips := [Problem(Place(), *slip) for slip in self.slips()]:
            raise refusal(slips)

    # Unless so marked, pydantic would build nested sections through `__init__` too, and lose each error's path.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, data: Any) -> Any:
        if cls.shorthand and v.is_text(data):
            return {cls.shorthand: data}
        if isinstance(data, dict):  # A key with nothing after it is unset.
            return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        return data

    def slips(self) -> Iterator[tuple[FieldPath, str]]:
        """What is refused in a new job. A stored one is not held to it, so that it always opens."""
        return iter(())

    def _exactly_one(self, *names: str) -> Self:
        if sum(getattr(self, name) is not None for name in names) != 1:
            raise ValueError(f"Give exactly one of {', '.join(names[:-1])} and {names[-1]}.")
        return self


class Source(Part, frozen=True):
    """Where an input comes from."""

    shorthand = "uri"

    uri: v.SourceUri
    """An s3://, hf://, https:// or pvc:// URI, or a path."""
    include: v.Globs = ()
    """Take only the files that match one of these globs."""
    exclude: v.Globs = ()
    """Leave out the files that match one of these globs."""
    digest: v.Digest | None = None
    """The content digest that the input must have."""
    secret: v.ObjectName | None = None
    """The Secret that holds the source's credentials."""


class Resources(Part, frozen=True):
    """What each worker gets."""

    cpu: v.Cpu | None = None
    """Cores, such as 4 or 500m."""
    memory: v.Memory | None = None
    """Memory, such as 16Gi or 16 GB."""
    gpus: v.Count = 0
    """GPUs."""
    gpu_resource: v.ResourceName = "nvidia.com/gpu"
    """The name under which the cluster counts GPUs."""
    extended: dict[v.ExtendedName, v.Quantity] = {}
    """Any other resource, such as vpc.amazonaws.com/efa, hugepages-2Mi or ephemeral-storage."""
    claims: v.ObjectNames = ()
    """Names of ResourceClaimTemplates, from each of which every worker gets a claim."""

    @model_validator(mode="after")
    def _gpus_once(self) -> Self:
        if self.gpu_resource in self.extended:
            raise ValueError(f"Ask for {self.gpu_resource} with gpus, and not under extended.")
        return self


class Launcher(Part, frozen=True):
    """What the launcher gets. It runs mpirun and no ranks."""

    cpu: v.Cpu | None = None
    """Cores, such as 1 or 500m."""
    memory: v.Memory | None = None
    """Memory, such as 1Gi."""


class Best(Part, frozen=True):
    """The checkpoint to keep whatever its age."""

    shorthand = "metric"

    metric: v.Word
    """The metric to compare checkpoints by."""
    mode: Literal["min", "max"] = "min"
    """Whether the lowest or the highest value is best."""


class Checkpoints(Part, frozen=True):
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


class Topology(Part, frozen=True):
    """Keeps the workers within one domain, such as a rack."""

    required: v.LabelKey | None = None
    """A node label whose value all workers must share."""
    preferred: v.LabelKey | None = None
    """A node label whose value the workers share if they can."""

    @model_validator(mode="after")
    def _one_level(self) -> Self:
        return self._exactly_one("required", "preferred")


class Toleration(Part, frozen=True):
    """A Kubernetes toleration."""

    key: v.LabelKey | None = None
    """The taint's key."""
    operator: Literal["Equal", "Exists"] = "Equal"
    """Equal compares the value; Exists takes any."""
    value: v.LabelValue | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. Default: any."""
    toleration_seconds: v.Count | None = None
    """How long a NoExecute taint is tolerated."""

    @model_validator(mode="before")
    @classmethod
    def _as_in_a_manifest(cls, data: Any) -> Any:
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
        """The toleration as a pod spec spells it."""
        fields = {"key": self.key, "operator": self.operator, "value": self.value, "effect": self.effect}
        seconds = {} if self.toleration_seconds is None else {"tolerationSeconds": self.toleration_seconds}
        return {key: value for key, value in fields.items() if value} | seconds


class Scheduling(Part, frozen=True):
    """When and where the workers start."""

    queue: v.ObjectName | None = None
    """The Kueue LocalQueue, or the Volcano queue. Default: the site's."""
    priority: v.ObjectName | None = None
    """The WorkloadPriorityClass with Kueue, else the pods' PriorityClass."""
    start_timeout: v.Limit = timedelta(minutes=5)
    """How long a pod may be without a node while no node or room is on its way."""
    queue_timeout: v.Limit | None = None
    """The longest wait for admission."""
    topology: Topology | None = None
    """Keeps the workers close together."""
    gang: Literal["kueue", "coscheduling", "volcano"] | None = None
    """What starts the workers together. Default: Kueue, if there is a queue."""
    node_selector: v.Labels = {}
    """Labels that a worker's node must have."""
    tolerations: Annotated[tuple[Toleration, ...], v.OneOrMore] = ()
    """Taints that the pods tolerate."""


class Rdma(Part, frozen=True):
    """A fast fabric between the workers. What is left out comes from the site's settings."""

    shorthand = "resource"

    resource: v.ResourceName | None = None
    """The name under which the cluster counts RDMA devices, such as rdma/ib."""
    count: v.PositiveCount = 1
    """Devices for each worker."""
    networks: v.Networks = ()
    """Multus networks to attach, as name or namespace/name."""
    env: v.Env = {}
    """NCCL, UCX and Open MPI settings for the fabric, such as NCCL_IB_HCA."""
    ipc_lock: bool = False
    """Add the IPC_LOCK capability, which the restricted Pod Security Standard refuses."""
    allow_tcp: bool = False
    """Fall back to TCP when a worker has no usable device, where the job would otherwise fail."""


class Volume(Part, frozen=True):
    """A PersistentVolumeClaim, ConfigMap or Secret that every worker mounts."""

    mount: v.MountPath
    """Where the ranks see it."""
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

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        return self._exactly_one("pvc", "config_map", "secret")


class PodPatch(Part, frozen=True):
    """Changes to the pod templates, applied last. The main container is named node."""

    worker: dict[str, JsonValue] = {}
    """A pod template's metadata and spec, merged over the workers'."""
    launcher: dict[str, JsonValue] = {}
    """The same for the launcher."""

    @field_validator("worker", "launcher")
    @classmethod
    def _applicable(cls, patch: Object) -> Object:
        for key, value in patch.items():
            if key not in ("metadata", "spec") or not isinstance(value, dict):
                raise ValueError("A pod template has the sections metadata and spec. Write it as {spec: {KEY: value}}.")
        check_patch(patch)
        labels = dig(patch, "metadata").get("labels", {}) if "metadata" in patch else {}
        if not isinstance(labels, dict) or any(key.startswith("mpiflow.dev/") for key in labels):
            raise ValueError("mpiflow finds a run's pods by its own labels. Give a set of other labels.")
        main: Object = next(
            (item for item in dig(patch, "spec", "containers") or () if item["name"] == MAIN_CONTAINER), {}
        )
        if ours := {"command", "args", "restartPolicy"} & {*main, *patch.get("spec", ())}:
            raise ValueError(f"mpiflow needs to set {min(ours)} itself. Remove it from the patch.")
        return patch


class Webhook(Part, frozen=True):
    """Where each run's result is posted."""

    shorthand = "url"

    url: v.WebhookUrl | None = None
    """A URL that is no secret."""
    secret: v.ObjectName | None = None
    """A Secret whose key `url` holds the URL."""
    env: v.EnvName | None = None
    """A variable that holds the URL, in the environment of whatever waits for the run."""

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        return self._exactly_one("url", "secret", "env")
