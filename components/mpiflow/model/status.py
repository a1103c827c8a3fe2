"""A run's status and its parts, as clients see them."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel

from mpiflow_initializers.metric_lines import FROM_EVENT_FILE


class Data(BaseModel, frozen=True, json_schema_serialization_defaults_required=True):
    """Unknown keys are ignored, so that what a later release wrote still opens.

    No model may set `defer_build`: before pydantic 2.14, threads that first use one together get its parent class.
    """

    @classmethod
    def from_known(cls, data: Mapping[str, object]) -> Self:
        """Leaves out the keys that are not fields, even in a class that keeps them."""
        return cls.model_validate({key: value for key, value in data.items() if key in cls.model_fields})


class Stored(Data, frozen=True, extra="allow"):
    """A part of a run's record. Fields that a later release added are kept when this one saves the record."""


class Phase(StrEnum):
    QUEUED = "Queued"
    STARTING = "Starting"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"

    @property
    def final(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED, Phase.CANCELLED)


class LogLine(NamedTuple):
    """One whole line. With no rank it came from mpirun, the launcher, a helper or mpiflow's own wrappers."""

    time: float
    attempt: int
    rank: int | None
    text: str

    @property
    def from_event_file(self) -> bool:
        """It holds metrics that were read from TensorBoard's files. Nobody printed it, so it is not shown."""
        return self.text.startswith(FROM_EVENT_FILE)

    def __str__(self) -> str:
        return self.text if self.rank is None else f"[rank {self.rank}] {self.text}"


class Fact(Stored, frozen=True):
    """Something seen outside the logs: a pod's state, an event, a condition, a limit that ran out.

    With source `mpiflow`, `reason` is itself a diagnosis kind, such as `timeout`.
    """

    source: Literal["mpiflow", "pod", "event", "workload", "trainjob", "node"]
    reason: str
    message: str = ""
    time: datetime | None = None
    subject: str = ""
    worker: int | None = None
    node: str | None = None


class WorkerState(Stored, frozen=True):
    index: int
    state: Literal["pending", "running", "ended", "lost"]
    name: str = ""
    node: str | None = None
    reason: str = ""


class Diagnosis(Stored, frozen=True):
    """Why an attempt did not succeed. `worth_retrying` is true if the same job may succeed unchanged."""

    kind: str
    summary: str
    rank: int | None = None
    worker: int | None = None
    suspect_node: str | None = None
    evidence: tuple[str, ...] = ()
    checkpoint: str | None = None
    next_step: str = ""
    worth_retrying: bool = False


class Restart(Stored, frozen=True):
    """A fault after which the ranks started again within their attempt. `kind` is a diagnosis kind."""

    time: datetime
    kind: str
    rank: int | None = None
    worker: int | None = None
    summary: str = ""


class TimeSplit(Data, frozen=True):
    """Where a run's time went, in seconds."""

    training: float = 0
    """Work that was kept."""
    queued: float = 0
    """With the first wait in the queue, which does not lower goodput."""
    starting: float = 0
    restarting: float = 0
    hung: float = 0
    redone: float = 0
    """Work that no checkpoint had when the ranks started again, or when the run failed or was cancelled."""


class StagedInput(Stored, frozen=True):
    """An input in a workspace. `uri` is a valid `dataset`, `model` or `code` for a job with that workspace."""

    uri: str
    path: str
    source: str
    digest: str
    files: int
    bytes: int
    bytes_transferred: int = 0


class Downloaded(Data, frozen=True):
    """A run's model, checkpoint or logs, in the folder `path`. `kind` says which."""

    run: str
    kind: str
    checkpoint: str | None = None
    path: str
    source: str
    digest: str
    files: int
    bytes: int
    bytes_transferred: int


class Verified(Data, frozen=True):
    """A run's model, read where it is stored. It is intact if there are no `problems`."""

    run: str
    path: str
    digest: str | None
    files: int = 0
    bytes: int = 0
    problems: tuple[str, ...] = ()


class Git(Stored, frozen=True):
    """The commit that a folder of code was at when it was submitted, and whether its files differed from that."""

    commit: str
    dirty: bool


class CodeVersion(Data, frozen=True):
    """`commit` and `dirty` are None unless the code came from a git repository on the submitter's machine."""

    digest: str
    commit: str | None = None
    dirty: bool | None = None


class Packages(Stored, frozen=True):
    """What `requirements` added to the image's packages. `path` is relative to the workspace."""

    path: str
    count: int = 0
    installed: tuple[str, ...] = ()
    """The first 50, as name==version."""
    reused: bool = False


class SavedCheckpoint(Stored, frozen=True):
    name: str
    step: int | None = None
    uri: str
    in_store: bool | None = None
    """False if `uri` is in the workspace. None only in a record from before this field."""


class Collection(Stored, frozen=True):
    """What a run left behind, in its store or else in its workspace."""

    checkpoint: str | None = None
    checkpoints: tuple[SavedCheckpoint, ...] = ()
    skipped: tuple[str, ...] = ()
    model: str | None = None
    model_digest: str | None = None
    model_format: str | None = None
    """As KServe names it, if the model's files show it."""
    only_results: bool = False
    """`model` holds nothing but metrics and logs."""
    logs: str | None = None
    metrics: dict[str, float | None] = {}


class TrackedRun(Stored, frozen=True):
    """A run's MLflow run. `url` is its page."""

    url: str
    run_id: str
    experiment_id: str


class Registration(Data, frozen=True):
    """A run's model in a registry. One that is `pending` is being tried, and one that has `failed` no longer is."""

    to: str
    kind: str
    name: str
    state: Literal["pending", "registered", "failed"] = "pending"
    version: str | None = None
    reference: str | None = None
    """model-registry://NAME/VERSION, which KServe deploys, or MLflow's models:/NAME/VERSION."""
    uri: str | None = None
    """Where the registry says that the files are."""
    digest: str | None = None
    url: str | None = None
    """The version's page, in MLflow."""
    error: str | None = None
    """Why the last try failed."""
    tries: int = 0
    next_try: datetime | None = None


class RunStatus(Data, frozen=True):
    """A run at one moment. A metric that is not a finite number is `None`."""

    run: str
    name: str
    phase: Phase
    detail: str = ""
    since: datetime
    created: datetime
    submitted_by: str = ""
    cancelled_by: str = ""
    queue: str | None = None
    attempt: int
    restarts: int = 0
    recent_restarts: tuple[Restart, ...] = ()
    """The last few within the newest attempt."""
    goodput: float | None = None
    """The share of the time since admission that went into work that was kept. None if it was not measured."""
    gpu_hours: float = 0
    time_split: TimeSplit | None = None
    workers: tuple[WorkerState, ...] = ()
    inputs: dict[str, StagedInput] = {}
    code: CodeVersion | None = None
    packages: Packages | None = None
    metrics: dict[str, float | None] = {}
    checkpoint: str | None = None
    checkpoints: tuple[SavedCheckpoint, ...] = ()
    """The newest few, starting with the one to resume from. A live run has them too."""
    model: str | None = None
    tracking: TrackedRun | None = None
    registration: Registration | None = None
    diagnosis: Diagnosis | None = None
    warnings: tuple[str, ...] = ()
