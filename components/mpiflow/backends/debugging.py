"""What both backends need to look into a live run."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from mpiflow.errors import LaterRelease, NotRunning
from mpiflow.model.record import Record
from mpiflow.model.stacks import Stacks
from mpiflow.model.status import Phase


@dataclass(frozen=True)
class Streams:
    """The file descriptors that a command reads and writes. With no `stdin`, its input is empty."""

    stdin: int | None
    stdout: int
    stderr: int
    terminal: bool = False
    """Whether `stdin` and `stdout` are terminals."""


def read_stacks(record: Record, answer: dict[str, Any]) -> Stacks:
    """`answer` is the agent's, which may be of another release."""
    if "error" in answer:
        error = str(answer["error"]).rstrip(".")
        raise not_running(record, error[:1].lower() + error[1:])
    try:
        return Stacks.model_validate(answer)
    except ValidationError:
        raise LaterRelease(f"This release cannot read the stacks of {record.id}. Upgrade mpiflow.") from None


def not_running(record: Record, seen: str = "no rank is running") -> NotRunning:
    """`seen` says what is missing, for a run whose record does not explain it."""
    if record.phase.final:
        return NotRunning(f"Run {record.id} has ended ({record.phase}). Read its log with {record.command('logs')}.")
    if record.attempt.outcome in ("succeeded", "cancelled") or record.attempt.step == "collecting":
        return NotRunning(f"Run {record.id} is ending. Read its log with {record.command('logs')}.")
    detail = f" ({record.detail.rstrip('.')})" if record.detail else ""
    state = f": {seen}" if record.phase == Phase.RUNNING else f" is {record.phase.lower()}{detail}"
    return NotRunning(
        f"Run {record.id}{state}. Try again once its ranks run; {record.command('status --watch')} shows when."
    )


def no_agent(record: Record) -> NotRunning:
    return NotRunning(
        f"The ranks of {record.id} were started by an earlier release of mpiflow, which cannot take their stacks. "
        f"{record.command('exec')} gives a shell beside them."
    )
