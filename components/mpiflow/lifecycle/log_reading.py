"""Reads a run's log, merged with mpiflow's notes: whole, or a page at a time."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from mpiflow.backends.base import Backend
from mpiflow.errors import BadInput, Problem
from mpiflow.model.record import Record
from mpiflow.model.status import LogLine
from mpiflow.model.views import LogPage

MAX_PAGE_LINES = 10_000
MAX_PAGE_CHARACTERS = 4 << 20


@dataclass(frozen=True)
class LogFilter:
    attempt: int | None = None
    worker: int | None = None
    rank: int | None = None
    since: datetime | None = None
    until: datetime | None = None

    def check(self, record: Record) -> None:
        job = record.job
        for name, number, first, last in (
            ("attempt", self.attempt, 1, record.attempt.number),
            ("worker", self.worker, 0, job.workers - 1),
            ("rank", self.rank, 0, job.world_size - 1),
        ):
            if number is not None and not first <= number <= last:
                advice = f"Choose one from {first} to {last}." if last > first else f"It has only {name} {first}."
                raise _wrong(name, f"Run {record.id} has no {name} {number}. {advice}")

    def matches(self, line: LogLine, slots: int) -> bool:
        return (
            not line.from_event_file
            and self.attempt in (None, line.attempt)
            and self.rank in (None, line.rank)
            and (self.worker is None or (line.rank is not None and line.rank // slots == self.worker))
            and (self.since is None or self.since.timestamp() <= line.time)
            and (self.until is None or line.time <= self.until.timestamp())
        )

    def is_past(self, record: Record, now: datetime) -> bool:
        """Whether no line that is still to come can match."""
        superseded = self.attempt is not None and self.attempt < record.attempt.number
        return record.phase.final or superseded or (self.until is not None and self.until.timestamp() < now.timestamp())


class LogReader:
    """Each call goes on where the last one stopped. `cursor` is that place."""

    def __init__(self, backend: Backend, wanted: LogFilter, cursor: str = "") -> None:
        self._backend, self._wanted = backend, wanted
        noted, _, self._position = (cursor or "0|").partition("|")
        try:
            self._noted = float(noted)
        except ValueError:
            raise _wrong("cursor", f"{cursor!r} is not a log cursor. Pass one that this run gave, or none.") from None

    @property
    def cursor(self) -> str:
        return f"{self._noted}|{self._position}"

    def lines(self, record: Record, tail: int | None = None) -> Iterator[LogLine]:
        """The matching lines so far, or only the last `tail` of them."""
        self._wanted.check(record)
        lines = self._matching(record)
        return lines if tail is None else iter(deque(lines, maxlen=_valid(tail)))

    def page(self, record: Record, limit: int, tail: int | None = None) -> LogPage:
        """The next lines, or with `tail` the last ones. Either way at most `limit`, and fewer if they are long."""
        if not 1 <= limit <= MAX_PAGE_LINES:
            raise _wrong("limit", f"A page of {limit} lines is not possible. Ask for 1 to {MAX_PAGE_LINES:,}.")
        if tail is None:
            rest = self.lines(record)
            lines = list(_one_page(rest, limit))
            cursor = self.cursor
            return LogPage(lines=tuple(lines), cursor=cursor, more=any(rest), ended=record.phase.final)
        last = deque(enumerate(self.lines(record), 1), maxlen=max(min(_valid(tail), limit), 1))
        lines = list(_one_page((line for _, line in reversed(last)), limit)) if tail else []
        skipped = (last[-1][0] if last else 0) - len(lines)
        ended = record.phase.final
        return LogPage(lines=tuple(reversed(lines)), cursor=self.cursor, more=False, ended=ended, skipped=skipped)

    def _matching(self, record: Record) -> Iterator[LogLine]:
        notes = [(line, None) for note in record.notes if (line := note.line()).time > self._noted]
        lines: Iterable[tuple[LogLine, str | None]] = self._backend.logs(record, start := self._position)
        for line, after in heapq.merge(lines, notes, key=lambda pair: pair[0].time):
            if after is None:
                self._noted = line.time
            elif after == start:
                continue  # A notice of lines that were left out, which the last read ended with.
            else:
                self._position = after
            if self._wanted.matches(line, record.job.slots_per_worker):
                yield line


def _valid(tail: int) -> int:
    if tail < 0:
        raise _wrong("tail", f"A tail of {tail} lines is not possible. Give 0 or more.")
    return tail


def _one_page(lines: Iterable[LogLine], limit: int) -> Iterator[LogLine]:
    """Takes no line from `lines` that it does not yield."""
    room = MAX_PAGE_CHARACTERS
    for count, line in enumerate(lines, 1):
        yield line
        if count == limit or (room := room - len(line.text)) <= 0:
            return


def _wrong(argument: str, message: str) -> BadInput:
    return BadInput(message, problems=[Problem(argument, message)])
