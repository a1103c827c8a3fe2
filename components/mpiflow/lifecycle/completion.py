"""Pure decisions once an attempt's ranks are gone: why it ended, whether to restart, and how the run ends."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from mpiflow.diagnosis import costs_restart, diagnose, should_restart, with_checkpoint
from mpiflow.job.units import format_duration
from mpiflow.launch.events import parse_event
from mpiflow.model.record import NOT_COLLECTED, Attempt, Record
from mpiflow.model.status import Fact, LogLine, Phase

_FINAL = {"succeeded": Phase.SUCCEEDED, "failed": Phase.FAILED, "cancelled": Phase.CANCELLED}


def restart_or_collect(record: Record, lines: Sequence[LogLine], now: datetime) -> Record:
    """Diagnose a stopped attempt, and either add the next attempt or go on to collecting."""
    record = _with_times_from_log(record, lines)
    if record.attempt.outcome == "succeeded":
        return to_collecting(record)
    diagnosis = diagnose(record, lines)
    record = record.with_attempt(diagnosis=diagnosis)
    delay = should_restart(record, diagnosis) if record.attempt.outcome == "failed" else None
    if delay is None:
        return to_collecting(record)

    last = record.attempt
    suspects = (*last.avoid_nodes, diagnosis.suspect_node) if diagnosis.suspect_node else last.avoid_nodes
    left = None if last.timeout is None else max(last.timeout - last.seconds(now), 1)
    attempt = Attempt.new(record.job, last.number + 1, now + delay)
    record = record.with_attempt(step="over")
    record = record.changed(attempts=(*record.attempts, attempt), restarts=record.restarts + costs_restart(diagnosis))
    wait = f" in {format_duration(timedelta(seconds=round(delay.total_seconds())))}" if delay else ""
    detail = f"{diagnosis.summary} ({diagnosis.kind}); restart {record.restarts} of {record.job.max_restarts}{wait}"
    record = record.with_attempt(timeout=left, avoid_nodes=tuple(dict.fromkeys(suspects)))
    return record.in_phase(Phase.RESTARTING, now, detail)


def to_collecting(record: Record, progress: str = "") -> Record:
    """The phase changes only after the collection, so until then the detail says how the attempt ended."""
    ended = f"ended ({diagnosis.kind}); " if (diagnosis := record.attempt.diagnosis) else ""
    detail = f"{ended}collecting ({progress})" if progress else f"{ended}collecting"
    return record.with_attempt(step="collecting").changed(detail=detail)


def collection_failed(record: Record, error: str, now: datetime) -> Record:
    """A training whose results are not in its store has not succeeded. A failed one keeps its first cause."""
    if record.attempt.outcome != "succeeded":
        return collection_incomplete(record, error)
    record = record.with_facts(Fact(source="mpiflow", reason="collect-failed", message=error, time=now))
    store_error = error if record.job.checkpoints.to else None
    return record.with_attempt(diagnosis=diagnose(record, ())).changed(collect_error=store_error)


def collection_incomplete(record: Record, error: str) -> Record:
    if not record.job.checkpoints.to:
        return record.with_warning(f"Not all of the run's results were collected: {error}")
    warning = f"{NOT_COLLECTED} in full, and are still in the workspace: {error.rstrip('.')}."
    return record.changed(collect_error=error).with_warning(f"{warning} {record.command('collect')} tries again.")


def after_late_collection(record: Record, now: datetime) -> Record:
    """Update a finished run once `collect` has stored its results. One that failed only in collecting succeeds."""
    if record.diagnosis is None or not record.phase.final:
        return record
    if record.diagnosis.kind != "collect-failed":
        return record.changed(diagnosis=with_checkpoint(record.diagnosis, record))
    return record.with_attempt(diagnosis=None).changed(diagnosis=None).in_phase(Phase.SUCCEEDED, now)


def to_final_phase(record: Record, now: datetime) -> Record:
    attempt = record.attempt
    phase = _FINAL[attempt.outcome or "failed"]
    if phase == Phase.SUCCEEDED and attempt.diagnosis:
        phase = Phase.FAILED
    diagnosis = with_checkpoint(attempt.diagnosis, record) if attempt.diagnosis else None
    workers = tuple(w if w.state == "lost" else w.model_copy(update={"state": "ended"}) for w in attempt.workers)
    record = record.with_attempt(step="over", workers=workers).changed(diagnosis=diagnosis, lease_until=None)
    return record.in_phase(phase, now)


def _with_times_from_log(record: Record, lines: Sequence[LogLine]) -> Record:
    """The log has the times at which the ranks started and ended, even if no client observed them."""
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
