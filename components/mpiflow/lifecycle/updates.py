"""What a waiting client prints: a run's changes of state merged with its log, each line once."""

import heapq
import time
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from mpiflow.backends.base import Backend
from mpiflow.launch.events import parse_event
from mpiflow.model.record import Record
from mpiflow.model.status import LogLine, Phase, RunStatus

LINES_PER_UPDATE = 5000
PROGRESS_SECONDS = 5
REMINDER_SECONDS = 25


class Update(NamedTuple):
    """`cursor` continues after these lines, in any process. An update in a final phase holds all remaining lines."""

    status: RunStatus
    lines: list[str]
    cursor: str


class _Cursor(NamedTuple):
    change: float = 0
    warnings: int = 0
    detail: int = 0
    printed: float = 0
    log: str = ""

    def __str__(self) -> str:
        return "|".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> "_Cursor":
        if not text:
            return cls()
        change, warnings, detail, printed, log = text.split("|", 4)
        return cls(float(change), int(warnings), int(detail), float(printed), log)


def cursor_for_retry(backend: Backend, record: Record) -> str:
    """Skips the attempts so far. A new attempt starts with no warnings, so none is skipped."""
    return str(_Cursor.parse(next_update(backend, record, "").cursor)._replace(warnings=0))


def next_update(backend: Backend, record: Record, cursor: str) -> Update:
    if record.provisional:  # Its times are not the ones that the controller will give.
        return Update(record.status(), [], cursor)
    at = _Cursor.parse(cursor)
    found = list(islice(backend.logs(record, at.log), None if record.phase.final else LINES_PER_UPDATE))
    log = [(line.time, text) for line, _ in found if (text := _log_text(line)) is not None]
    changes = list(_changes(record, at.change))
    notes = [(when, f"{record.id}: {n.text}") for n in record.notes if (when := n.time.timestamp()) > at.change]
    lines = [text for _, text in heapq.merge(changes, notes, log, key=lambda pair: pair[0])]
    if not cursor and "checks" in record.context:
        lines.insert(0, f"{record.id}: {record.context['checks']}")
    lines += [f"{record.id}: warning: {warning}" for warning in record.warnings[at.warnings :]]

    printed, detail = (time.time(), _checksum(record.history[-1].detail)) if changes else (at.printed, at.detail)
    if _should_print_detail(record, _checksum(record.detail) != detail, time.time() - printed):
        phase = f"{record.phase}: " if record.attempt.outcome is None else ""
        lines.append(f"{record.id}: {phase}{record.detail}")
        printed, detail = time.time(), _checksum(record.detail)
    log_cursor = found[-1][1] if found else at.log
    last = max([record.history[-1].time, *(note.time for note in record.notes)])
    at = _Cursor(last.timestamp(), len(record.warnings), detail, round(printed, 1), log_cursor)
    return Update(record.status(), lines, str(at))


def _should_print_detail(record: Record, changed: bool, silence: float) -> bool:
    """Progress is rate-limited, and a run that waits repeats its reason."""
    if not record.detail:
        return False
    if changed:
        return silence > PROGRESS_SECONDS or record.phase == Phase.QUEUED
    return silence > REMINDER_SECONDS and record.phase in (Phase.QUEUED, Phase.STARTING)


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _changes(record: Record, after: float) -> Iterator[tuple[float, str]]:
    for change in record.history:
        if change.time.timestamp() > after:
            detail = f": {change.detail}" if change.detail else ""
            yield change.time.timestamp(), f"{record.id}: {change.phase}{detail}"


def _log_text(line: LogLine) -> str | None:
    """The wrappers' routine events are left to `logs`."""
    if line.from_event_file:
        return None
    event = parse_event(line)
    if event is None or event.name == "fault" or (event.name == "exit" and event.number("code")):
        return str(line)
    if event.name == "skipped":
        return f"[mpiflow] skipped {event.message}"
    if event.name == "resume" and event.fields.get("checkpoint"):
        return f"[mpiflow] resuming from {event.fields['checkpoint']}"
    return None
