"""Pure decisions once an attempt's ranks are gone: why it ended, whether to restart, and how the run ends."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from mpiflow.diagnosis import costs_restart, diagnose, should_restart, with_checkpoint
from mpiflow.job.units import format_duration
from mpiflow.launch.events import parse_event
from mpiflow.lifecycle.submission import new_attempt
from mpiflow.model.record import NOT_COLLECTED, Record
from mpiflow.model.status import Fact, LogLine, Phase

_FINAL = {"succeeded": Phase.SUCCEEDED, "failed": Phase.FAILED, "cancelled": Phase.CANCELLED}


def concluded(record: Record, lines: Sequence[LogLine], now: datetime) -> Record:
    """On to a new attempt, or else to collecting."""
    record = _timed(record, lines)
    if record.attempt.outcome == "succeeded":
        return collecting(record)
    diagnosis = diagnose(record, lines)
    record = record.with_attempt(diagnosis=diagnosis)
    delay = should_restart(record, diagnosis) if record.attempt.outcome == "failed" else None
    if delay is None:
        return collecting(record)

    last = record.attempt
    suspects = (*last.avoid_nodes, diagnosis.suspect_node) if diagnosis.suspect_node else last.avoid_nodes
    left = None if last.timeout is None else max(last.timeout - last.seconds(now), 1)
    attempt = new_attempt(record.job, last.number + 1, now + delay)
    record = record.with_attempt(step="over")
    record = record.changed(attempts=(*record.attempts, attempt), restarts=record.restarts + costs_restart(diagnosis))
    wait = f" in {format_duration(timedelta(seconds=round(delay.total_seconds())))}" if delay else ""
    detail = f"{diagnosis.summary} ({diagnosis.kind}); restart {record.restarts} of {record.job.max_restarts}{wait}"
    record = record.with_attempt(timeout=left, avoid_nodes=tuple(dict.fromkeys(suspects)))
    return record.in_phase(Phase.RESTARTING, now, detail)


def collecting(record: Record, progress: str = "") -> Record:
    """The phase changes only once that is done, so the detail says how the attempt has ended."""
    ended = f"ended ({diagnosis.kind}); " if (diagnosis := record.attempt.diagnosis) else ""
    detail = f"{ended}collecting ({progress})" if progress else f"{ended}collecting"
    return record.with_attempt(step="collecting").changed(detail=detail)


def not_collected(record: Record, error: str, now: datetime) -> Record:
    """A training whose results are not in its store has not succeeded. A failed one keeps its first cause."""
    if record.attempt.outcome != "succeeded":
        return partly_collected(record, error)
    record = record.with_facts(Fact(source="mpiflow", reason="collect-failed", message=error, time=now))
    return record.with_attempt(diagnosis=diagnose(record, ())).changed(collect_error=_for_a_store(record, error))


def partly_collected(record: Record, error: str) -> Record:
    if not record.job.checkpoints.to:
        return record.with_warning(f"Not all of the run's results were collected: {error}")
    warning = f"{NOT_COLLECTED} in full, and are still in the workspace: {error.rstrip('.')}."
    return record.changed(collect_error=error).with_warning(f"{warning} {record.collect_command} tries again.")


def _for_a_store(record: Record, error: str) -> str | None:
    return error if record.job.checkpoints.to else None


def collected_later(record: Record, now: datetime) -> Record:
    """A run that is over, after a further collection has stored all of it."""
    if record.diagnosis is None or not record.phase.final:
        return record
    if record.diagnosis.kind != "collect-failed":
        return record.changed(diagnosis=with_checkpoint(record.diagnosis, record))
    return record.with_attempt(diagnosis=None).changed(diagnosis=None).in_phase(Phase.SUCCEEDED, now)


def finished(record: Record, now: datetime) -> Record:
    attempt = record.attempt
    phase = _FINAL[attempt.outcome or "failed"]
    if phase == Phase.SUCCEEDED and attempt.diagnosis:
        phase = Phase.FAILED
    diagnosis = with_checkpoint(attempt.diagnosis, record) if attempt.diagnosis else None
    workers = tuple(w if w.state == "lost" else w.model_copy(update={"state": "ended"}) for w in attempt.workers)
    record = record.with_attempt(step="over", workers=workers).changed(diagnosis=diagnosis, lease_until=None)
    return record.in_phase(phase, now)


def _timed(record: Record, lines: Sequence[LogLine]) -> Record:
    """The log knows when the ranks started and ended, also when no waiter was there to see it."""
    times = {event.name: datetime.fromtimestamp(line.time, UTC) for line in lines if (event := parse_event(line))}
    started = times.get("launch", record.attempt.started)
    if record.attempt.preemptions and not record.attempt.admitted:
        started = record.attempt.started  # That launch is already counted in `seconds_run`.
    ended = times.get("end", record.attempt.ended)
    if started and ended and ended < started:
        ended = max(started, record.attempt.ended or started)
    unseen = "start" in times and record.phase != Phase.RUNNING
    if unseen and started and record.history[-1].time < started < (record.attempt.ended or started):
        record = record.in_phase(Phase.RUNNING, started)
    return record.with_attempt(started=started, ended=ended)
