"""Pure decisions once an attempt's ranks are gone: why it ended, whether to restart, and how the run ends."""

from collections.abc import Sequence
from datetime import datetime

from mpiflow.diagnosis import costs_restart, diagnose, should_restart, with_checkpoint
from mpiflow.lifecycle.log_events import restart_detail
from mpiflow.model.ledger import Ledger
from mpiflow.model.record import NOT_COLLECTED, Attempt, Record
from mpiflow.model.status import Fact, LogLine, Phase

_FINAL = {"succeeded": Phase.SUCCEEDED, "failed": Phase.FAILED, "cancelled": Phase.CANCELLED}


def restart_or_collect(record: Record, lines: Sequence[LogLine], now: datetime) -> Record:
    """Diagnose a stopped attempt, and either add the next attempt or go on to collecting."""
    record = _with_times_from_log(record)
    if record.attempt.outcome == "succeeded":
        return to_collecting(_close_ledger(record, now))
    diagnosis = diagnose(record, lines)
    record = record.with_attempt(diagnosis=diagnosis)
    delay = should_restart(record, diagnosis) if record.attempt.outcome == "failed" else None
    if delay is None:
        return to_collecting(_close_ledger(record, now))

    last = record.attempt
    suspects = (*last.avoid_nodes, diagnosis.suspect_node) if diagnosis.suspect_node else last.avoid_nodes
    left = None if last.timeout is None else max(last.timeout - last.seconds(now), 1)
    attempt = Attempt.new(record.job, last.number + 1, now + delay)
    halted = (last.starts.began and last.starts.halted) or last.ended or now
    record = record.with_attempt(step="over").with_ledger(lambda ledger: _between_attempts(ledger, halted, now))
    record = record.changed(attempts=(*record.attempts, attempt), restarts=record.restarts + costs_restart(diagnosis))
    limit, wait = record.job.max_restarts, delay.total_seconds()
    detail = restart_detail(diagnosis.summary, diagnosis.kind, record.restarts, limit, wait)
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


def _with_times_from_log(record: Record) -> Record:
    """The log has the times at which the ranks started and ended, even if no client observed them."""
    attempt = record.attempt
    if attempt.starts.began is None or (attempt.preemptions and not attempt.admitted):
        return record  # It has not been launched since it was admitted.
    started, ended = attempt.starts.began, attempt.starts.ended or attempt.ended
    if ended and ended < started:
        ended = max(started, attempt.ended or started)
    return record.with_attempt(started=started, ended=ended)


def _between_attempts(ledger: Ledger, halted: datetime, now: datetime) -> Ledger:
    return ledger.enter("restarting", now if ledger.state in ("idle", "waiting", "queued") else halted)


def _close_ledger(record: Record, now: datetime) -> Record:
    """Of a run that did not succeed, the work after its last checkpoint is lost, as far as that one's time is known."""
    attempt = record.attempt
    ended = attempt.ended or now
    record = record.with_ledger(lambda ledger: ledger if ledger.state == "idle" else ledger.enter("idle", ended))
    if attempt.outcome == "succeeded":
        return record
    last = next((each.starts for each in reversed(record.attempts) if each.starts.read_until), attempt.starts)
    if last.ended or (last.running and not record.checkpoints):
        return record.with_ledger(lambda ledger: ledger.keep_until(last.saved, ended))
    return record
