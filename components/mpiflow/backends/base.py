"""What clients need from a backend (`Backend`), and what the reconciler needs (`Runner`).

Every method may be repeated, run by two processes at once, or killed at any line. None waits for work to finish.
A transient fault raises `Unavailable`.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from mpiflow.backends.debugging import Streams
from mpiflow.diagnosis.text import shorten
from mpiflow.job import MPIJob
from mpiflow.model.check import Check
from mpiflow.model.record import Record
from mpiflow.model.requests import Prepared, Request
from mpiflow.model.series import Series
from mpiflow.model.stacks import Stacks
from mpiflow.model.status import Fact, LogLine, WorkerState
from mpiflow.model.usage import Book
from mpiflow.packing.limit import Limit
from mpiflow_initializers.tasks import checkpoint_list
from mpiflow_initializers.tasks.checkpoint_list import Listed
from mpiflow_initializers.tasks.spec import Task, TaskResult

if TYPE_CHECKING:
    from mpiflow.packing.code import Code
    from mpiflow_initializers.results.base import Place, Route, Wanted

MAKING_ROOM = "MakingRoom"
"""The reason of a fact about another job's pod that holds what this one needs. Its time is that pod's deadline."""
WAITING_FOR_GANG = "WaitingForGang"
"""The reason of a fact about a job that is queued by its pods' scheduler."""


@dataclass(frozen=True)
class Observation:
    """The newest attempt, now. `succeeded` means that every rank asked for ran, on its worker, and exited 0.

    `failed` also covers what can never start, and an attempt whose objects have vanished; `facts` then say why.
    After a preemption the state goes back to `queued`.
    """

    state: Literal["queued", "starting", "running", "succeeded", "failed"]
    detail: str = ""
    workers: tuple[WorkerState, ...] = ()
    facts: tuple[Fact, ...] = ()
    warnings: tuple[str, ...] = ()
    placed: bool = True
    """False while a pod is still without a node."""
    last_output: float | None = None
    """When a rank last printed, in seconds since the epoch; `stall_timeout` counts from here."""
    image_digest: str | None = None
    image_from_registry: bool = False
    progressed: datetime | None = None
    """When the pods last came nearer to being placed; `start_timeout` counts from here.

    It is in the future while something, such as a new node, is known to be on its way.
    """


@dataclass(frozen=True)
class TaskState:
    """`result` is set once the task has ended. One that was killed or can never start has an `error` there."""

    result: TaskResult | None = None
    detail: str = ""
    lost: bool = False
    """It was killed before it could report."""
    checkpoints: tuple[Listed, ...] | None = None
    """What a running uploader lists."""

    @classmethod
    def running(cls, last_line: str) -> "TaskState":
        text, listed = checkpoint_list.split(last_line)
        return cls(detail=shorten(text, 1000), checkpoints=listed)

    @classmethod
    def failed(cls, error: str) -> "TaskState":
        return cls(TaskResult(error=error))


class Base(Protocol):
    """What both sides use."""

    def load(self, run: str, *, fresh: bool = False) -> Record:
        """Raises `RunNotFound`. Unless `fresh`, it may lag behind other processes' writes, never behind our own."""

    def locate(self, workspace: str | None, path: str) -> str:
        """The URI by which users know a path that is relative to a workspace."""

    def can_run_tasks(self, job: MPIJob) -> bool:
        """False if the job has no workspace, and so nothing to stage or collect."""


class Backend(Base, Protocol):
    """A client submits, asks and reads. It never moves a run along."""

    poll_interval: float
    """Seconds between reads. Reading an unchanged run must be cheap."""

    code_limit: Limit | None
    """How much code `send_code` takes."""

    def send_code(self, code: "Code", workspace: str | None) -> None:
        """Keep the code where a `stage` task finds it by its digest, at least until a run has been made for it."""

    def own_folders(self, job: MPIJob) -> list[Path]:
        """The folders on this machine that runs write to, which are never part of the code."""

    def prepare(self, job: MPIJob) -> Prepared:
        """Fill in defaults and run the cheap checks; raises `InvalidJob`. Changes nothing outside."""

    def run_checks(self, record: Record) -> list[Check]:
        """Every check, for a record whose job has not been prepared. Changes nothing outside."""

    def render(self, record: Record) -> list[dict[str, Any]]:
        """Exactly what `create` and `Runner.start` would send for this record."""

    def create(self, record: Record, request: Request) -> Record:
        """Store a new run, with its first request; raises `Conflict` if its name is taken."""

    def request(self, record: Record, request: Request) -> Record:
        """Compare-and-swap on `record.revision`; raises `Conflict` or `RunNotFound`."""

    def records(self) -> list[Record]: ...

    def usage(self, all_namespaces: bool = False) -> tuple[list[Book], datetime]:
        """Each namespace's GPU time, with that of live and deleted runs, and the present by the backend's clock."""

    def delete(self, run: str, revision: str | None = None) -> None:
        """Remove the run and everything that it owns. What is in the checkpoint store stays.

        Raises `Conflict` if a `revision` is given, and is no longer the record's.
        """

    def ensure_driven(self, record: Record, *, patient: bool = False) -> None:
        """Raises unless something reconciles the run: the controller, or a local driver, which this starts.

        With `patient`, a controller that may be restarting gets a few seconds.
        """

    def standalone_task(self, name: str, task: Task, workspace: str | None, job: MPIJob | None) -> TaskState:
        """Start a task of no run under this name unless it exists, and return its state.

        `job` gives the task's pod its service account, tolerations, pull secrets and UID.
        """

    def drop_standalone_task(self, name: str) -> None: ...

    def logs(self, record: Record, after: str = "") -> Iterator[tuple[LogLine, str]]:
        """The lines so far, of all attempts, that follow a cursor; each comes with the cursor that follows it.

        A cursor is short text that works in another process.
        """

    def series(self, record: Record) -> list[Series]:
        """Each metric so far, over all attempts."""

    def stacks(self, record: Record) -> Stacks:
        """Ask the newest attempt's agent, and wait for its answer. Raises `NotRunning`."""

    def exec(self, record: Record, worker: int, command: Sequence[str], streams: Streams) -> int:
        """Run a command, or a shell, beside a worker's ranks, and wait for its exit code. Raises `NotRunning`."""

    def result_routes(self, record: Record, place: "Place", wanted: "Wanted") -> Iterator["Route"]:
        """The ways to read one of the run's folders, the cheapest first. Nothing is started until one is opened."""

    def user(self) -> str:
        """Who this client is, as `submitted_by` would say. Empty if that is unknown."""

    def dashboard_url(self, run: str) -> str | None:
        """The run's page, if the site has a dashboard."""

    def hold(self, run: str) -> AbstractContextManager[None]:
        """Keep the run's watches open while this lasts, and release them when the last holder leaves."""

    def release(self, run: str) -> None:
        """Close the watches and streams that this process has for the run, unless something holds them."""


class Runner(Base, Protocol):
    """Acts on a run, in the controller or in a local driver."""

    def save(self, record: Record) -> Record:
        """Compare-and-swap on `record.revision`; raises `Conflict` or `RunNotFound`."""

    def trials(self, record: Record, *, fresh: bool = False) -> list[Record]:
        """The runs of a trial's sweep; at least the live ones. Unless `fresh`, they may lag or be missing."""

    def task(self, record: Record, name: str, task: Task) -> TaskState:
        """Start one of the run's tasks under this name unless it exists, and return its state."""

    def drop_task(self, record: Record, name: str) -> bool:
        """End the task and forget its result. True once it is gone, or if it never was."""

    def links(self, record: Record) -> list[tuple[str, str]]:
        """The labels and URLs of the run's pages: the site's `Dashboard`, and what started the run."""

    def start(self, record: Record) -> None:
        """Start the newest attempt, unless it exists. Raises `BadInput` if it is refused permanently."""

    def observe(self, record: Record) -> Observation:
        """Look at the newest attempt, and keep its logs so that `Backend.logs` finds them once it is gone."""

    def attempt_logs(self, record: Record, after: str = "") -> Iterator[tuple[LogLine, str]]:
        """As `Backend.logs`, of the newest attempt alone."""

    def stop(self, record: Record) -> bool:
        """End the newest attempt, giving its ranks the grace period. True once no rank of it can write any more."""
