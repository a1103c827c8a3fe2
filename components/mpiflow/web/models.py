"""The API's requests, and those of its replies that are not views of the core."""

from datetime import UTC, datetime
from typing import Generic, Literal, Self, TypeVar

from pydantic import BaseModel, Field, JsonValue, model_validator

from mpiflow.diagnosis.severity import Severity
from mpiflow.model.ledger import Span
from mpiflow.model.listing import RunSummary
from mpiflow.model.quota import Advice
from mpiflow.model.status import Data
from mpiflow.model.views import RunView
from mpiflow.workflows.snippets import Snippets

T = TypeVar("T")


class Items(Data, Generic[T], frozen=True):
    items: tuple[T, ...]


class FieldProblem(Data, frozen=True):
    field: str
    """Like `resources.gpus` or `volumes[0].mount`. Empty if it is about no one field."""
    message: str


class Error(Data, frozen=True):
    code: str
    """Such as unauthenticated, forbidden, run-not-found, invalid-job, key-conflict, uncollected or unavailable."""
    message: str
    """The cause and the next step."""
    problems: tuple[FieldProblem, ...] = ()


class ErrorReply(Data, frozen=True):
    error: Error


class Session(Data, frozen=True):
    user: str
    mode: Literal["local", "cluster"]
    namespace: str | None
    """The one to show first."""
    version: str
    sign_out: str | None = None
    """The proxy's address for signing out."""


class Namespaces(Data, frozen=True):
    items: tuple[str, ...]
    """Those in which the user may list runs. There may be more, if the user may not list namespaces."""
    all: bool
    """The user may list the runs of all namespaces at once."""


class Permissions(Data, frozen=True):
    read: bool
    logs: bool
    create: bool
    cancel: bool
    retry: bool
    delete: bool
    stacks: bool
    delete_other_jobs: bool


class RunList(Data, frozen=True):
    items: tuple[RunSummary, ...]
    """All of them, newest first."""
    warnings: tuple[str, ...] = ()
    now: datetime = Field(default_factory=lambda: datetime.now(UTC))
    """By the server's clock."""


class Link(Data, frozen=True):
    label: str
    url: str
    """Always http or https."""


class RunDetail(RunView, frozen=True):
    now: datetime
    """By the server's clock."""
    spans: tuple[Span, ...] = ()
    """What the run has done since when. Each lasts until the next, and the last until `ended` or `now`."""
    cancelling: bool = False
    links: tuple[Link, ...] = ()
    """To the pipeline run or the DAG run that started it."""


class LogEntry(Data, frozen=True):
    time: float
    attempt: int
    rank: int | None
    text: str
    """As it was printed, with any ANSI escapes."""
    severity: Severity


class Log(Data, frozen=True):
    lines: tuple[LogEntry, ...]
    cursor: str
    """Continues after these lines."""
    more: bool
    """More lines are there already."""
    ended: bool
    """The run has ended, so no line will come after those that are there."""
    skipped: int
    """How many lines a `tail` left out before these."""


class Ranks(Data, frozen=True):
    """What only the log tells."""

    run: RunView
    """With each worker's `ranks`, and each attempt's `resumed_from`."""
    failing_line: LogEntry | None
    """The line that the diagnosis quotes."""


class JobFile(Data, frozen=True):
    job: dict[str, JsonValue]
    """Without the defaults. A value that may be a secret reads `<hidden>`, or in a command `__hidden_1__`."""
    yaml: str
    hidden: tuple[str, ...] = ()
    """The fields whose values are hidden."""


class Body(BaseModel, frozen=True, extra="forbid"):
    @model_validator(mode="after")
    def _is_unicode(self) -> Self:
        """JSON can spell half a character, which no reply could hold."""
        try:
            self.model_dump_json()
        except ValueError:
            raise ValueError("This holds text that is not valid Unicode. Type it again") from None
        return self


class Draft(Body, frozen=True):
    """Give one of `job` and `text`."""

    job: dict[str, JsonValue] | None = None
    text: str | None = None
    """A job file, or a TrainJob or MPIJob, as YAML or JSON."""
    based_on: str | None = None
    """A run of this namespace, whose values replace the hidden ones."""


class Submission(Draft, frozen=True):
    key: str | None = Field(default=None, max_length=200)
    """The same key and job never make a second run. Make one up for each form that is filled in."""


class Retry(Body, frozen=True):
    overrides: tuple[str, ...] = ()
    """Each is like `resources.memory=64Gi`."""


class Address(Body, frozen=True):
    url: str = Field(pattern=r"^/api/v1/[!-~]*$", max_length=8000)
    """A path of this API, with any query."""


class Validation(Data, frozen=True):
    valid: bool
    problems: tuple[FieldProblem, ...] = ()
    job: dict[str, JsonValue] | None = None
    """The draft as data, in full forms (`dataset: {uri: ...}`, `command` as a list) if it is valid. If it is not, as it
    was written, or None if it is not YAML."""
    yaml: str | None = None
    code: Snippets | None = None
    advice: tuple[Advice, ...] = ()
    """About quota, capacity and cost. It does not stop a submit."""


class Template(Data, frozen=True):
    id: str
    title: str
    description: str
    """What kind of job it suits."""
    job: dict[str, JsonValue]
