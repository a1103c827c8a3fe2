"""What the log's events change in a record: restarts in place, the phase, warnings and the ledger. Pure."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from mpiflow.diagnosis.text import one_line
from mpiflow.job.units import format_duration
from mpiflow.launch.events import Event
from mpiflow.lifecycle.upload_status import warn_of_fresh_starts
from mpiflow.model.record import MAX_MESSAGE, Record
from mpiflow.model.status import Phase, Restart

_FOLLOWED = ("launch", "skipped", "resume", "start", "fault", "stopping", "warning", "idle", "restart", "end")
KEPT_RESTARTS = 5
IDLE_GPUS = "The run has held idle GPUs: "
_TICK = timedelta(microseconds=10)
_LATEST = 1e11


class Logged(NamedTuple):
    time: float
    event: Event


def matters(event: Event, previous: str) -> bool:
    """Of the ranks' starts, and of their failed exits, only the first in a row does."""
    if event.name == previous and previous in ("start", "exit"):
        return False
    return event.name in _FOLLOWED or (event.name == "exit" and bool(event.number("code")))


def apply_events(record: Record, events: Iterable[Logged], now: datetime) -> Record:
    """Takes in those of the newest attempt's events that the record has not, so that it may be given them again."""
    unread = [each for each in events if each.time > record.attempt.starts.read_until]
    record = warn_of_fresh_starts(record, (event for _, event in unread))
    for time, event in unread:
        if event.name != "skipped":  # It stays unread until its `resume` comes.
            record = _apply(record.with_starts(read_until=time), event, datetime.fromtimestamp(time, UTC), now)
    return record


def restart_detail(summary: str, kind: str, number: int, limit: int, wait: float) -> str:
    delay = f" in {format_duration(timedelta(seconds=round(wait)))}" if round(wait) else ""
    return f"{summary} ({kind}); restart {number} of {limit}{delay}"


def _apply(record: Record, event: Event, time: datetime, now: datetime) -> Record:
    starts = record.attempt.starts
    match event.name:
        case "launch":
            return _launch(record, event, time)
        case "resume":
            return record.with_ledger(lambda ledger: ledger.keep_until(_saved(event), time))
        case "start" if starts.launching:
            record = record.with_starts(launching=False, running=time, detail="", replacing=False, replaced=None)
            return _in_phase(
                record.with_ledger(lambda ledger: ledger.enter("training", time)), Phase.RUNNING, time, now
            )
        case "exit" | "fault" | "stopping":
            if starts.running and (hung := _number(event, "hung")):
                since = time - min(timedelta(seconds=hung), time - starts.running)
                record = record.with_ledger(lambda ledger: ledger.hang(since, time))
            return record.with_starts(halted=min(starts.halted or time, time))
        case "warning":
            return record.with_warning(event.message[:MAX_MESSAGE])
        case "idle":
            return _idle(record, event)
        case "restart":
            return _restart(record, event, time, now)
        case "end":  # A launcher that replaces one that had ended repeats the outcome alone.
            return record.with_starts(ended=starts.ended or time, saved=_saved(event) or starts.saved, pending=None)
    return record


def _launch(record: Record, event: Event, time: datetime) -> Record:
    attempt, starts, number = record.attempt, record.attempt.starts, event.number("restarts")
    record = record.with_starts(pending=None, halted=None, ended=None, saved=None, idle_gpus=0)
    if number is None:  # An earlier release's launcher, whose preempted starts are counted already.
        return record.with_starts(began=time, launching=not attempt.preemptions)
    added = max(number - record.restarts, 0)
    record = record.with_starts(launching=True).changed(restarts=record.restarts + added)
    if added:
        known = [starts.pending] if starts.pending else []
        kinds = Counter(each.kind for each in known) + Counter(unknown=added - len(known))
        failures = dict(Counter(starts.failures) + kinds)
        record = record.with_starts(restarts=(*starts.restarts, *known)[-KEPT_RESTARTS:], failures=failures)
    in_place = starts.began and (added or starts.pending)
    if starts.began and not in_place:  # A preemption that nobody observed.
        left = starts.ended or starts.halted or time
        record = record.with_attempt(seconds_run=attempt.seconds_run + max((left - starts.began).total_seconds(), 0))
        record = record.with_ledger(lambda ledger: ledger.queue(left))
    if not in_place and not _is_superseded(record, time):
        record = record.with_starts(began=time).with_attempt(started=attempt.started and time)
    return record.with_ledger(lambda ledger: ledger.get_ready(time))


def _idle(record: Record, event: Event) -> Record:
    """The number follows the events. The warning is given once, and stays."""
    record = record.with_starts(idle_gpus=(idle := event.number("gpus") or 0))
    if not idle or any(text.startswith(IDLE_GPUS) for text in record.warnings):
        return record
    advice = f"See what its ranks do with {record.command('stacks')}, ask for fewer GPUs, or cancel it."
    return record.with_warning(f"{IDLE_GPUS}{one_line(event.message)}. {advice}")


def _restart(record: Record, event: Event, time: datetime, now: datetime) -> Record:
    restart = Restart(
        time=time,
        kind=one_line(event.fields.get("kind") or "unknown", 80),
        rank=event.number("rank"),
        worker=event.number("worker"),
        summary=one_line(event.message),
    )
    halted = min(record.attempt.starts.halted or time, time)
    record = record.with_starts(pending=restart, launching=False, ended=None)
    record = record.with_ledger(lambda ledger: ledger.enter("restarting", halted))
    if _is_superseded(record, time):
        return record
    number, wait = event.number("number") or record.restarts + 1, _number(event, "wait") or 0
    detail = restart_detail(restart.summary, restart.kind, number, record.job.max_restarts, wait)
    return _in_phase(record.with_starts(detail=detail), Phase.RESTARTING, time, now, detail)


def _is_superseded(record: Record, time: datetime) -> bool:
    """Whether an event is from before a preemption that the record has taken in."""
    preempted = record.attempt.starts.preempted
    return preempted is not None and time < preempted


def _in_phase(record: Record, phase: Phase, time: datetime, now: datetime, detail: str = "") -> Record:
    """Waiters and Kubernetes Events go by time, so a change must be later than all that they may have seen."""
    if _is_superseded(record, time):
        return record
    last = max([record.history[-1].time, *(note.time for note in record.notes)])
    return record.in_phase(phase, max(min(time, now), last + _TICK), detail)


def _number(event: Event, field: str) -> float | None:
    try:
        value = float(event.fields.get(field, ""))
    except ValueError:
        return None
    return value if 0 <= value < _LATEST else None


def _saved(event: Event) -> datetime | None:
    saved = _number(event, "saved")
    return None if saved is None else datetime.fromtimestamp(saved, UTC)
