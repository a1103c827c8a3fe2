"""Pure decisions about a running attempt: what an observation changes, and which timeout has expired."""

from datetime import UTC, datetime, timedelta

from mpiflow.backends.base import MAKING_ROOM, WAITING_FOR_GANG, Observation
from mpiflow.job.units import format_duration
from mpiflow.model.ledger import Ledger
from mpiflow.model.record import Outcome, Record
from mpiflow.model.status import Fact, Phase

WARN_AT = 0.8
STALL_MARGIN = timedelta(seconds=60)
"""The agent enforces `stall_timeout`. This much later, the agent itself is taken to be stuck."""
LAG = timedelta(seconds=10)
"""How far the pods' states and the log may be behind each other."""
WATCH_INTERVAL = timedelta(seconds=60)

_PHASES = {"queued": Phase.QUEUED, "starting": Phase.STARTING, "running": Phase.RUNNING}


def _stop(record: Record, outcome: Outcome, now: datetime) -> Record:
    return record.with_attempt(step="stopping", outcome=outcome, ended=now).changed(detail="stopping the workers")


def fail(record: Record, kind: str, message: str, now: datetime, subject: str = "") -> Record:
    fact = Fact(source="mpiflow", reason=kind, message=message, time=now, subject=subject)
    return _stop(record.with_facts(fact), "cancelled" if kind == "cancelled" else "failed", now)


def cancel_or_expire(record: Record, now: datetime) -> Record | None:
    """The record after a cancel request or an expired lease; None if there is neither."""
    if record.cancel is not None:
        return fail(record, "cancelled", record.cancel, now)
    if record.lease_until and now > record.lease_until:
        return fail(record, "abandoned", f"Its lease ran out at {record.lease_until:%Y-%m-%d %H:%M:%S} UTC.", now)
    return None


def apply_observation(record: Record, seen: Observation, now: datetime) -> Record:
    attempt = record.attempt
    record = record.with_facts(*seen.facts).with_warning(*seen.warnings)
    record = record.with_attempt(
        workers=seen.workers or attempt.workers,
        image_digest=seen.image_digest or attempt.image_digest,
        image_from_registry=seen.image_from_registry if seen.image_digest else attempt.image_from_registry,
    )
    if seen.state == "succeeded":
        return _stop(record, "succeeded", now)
    if seen.state == "failed":
        return _stop(record, "failed", now)

    if seen.state == "queued" and not attempt.started and any(fact.reason == WAITING_FOR_GANG for fact in seen.facts):
        record = record.with_attempt(admitted=None)  # Until its pods exist, a queued gang looks like a starting one.
    elif seen.state == "queued" and not attempt.started and not seen.facts:
        record = record.with_attempt(admitted=None)  # Trainer may report the first suspension after the admission.
    elif seen.state == "queued" and attempt.admitted:
        record = record.with_attempt(
            admitted=None, started=None, seconds_run=attempt.seconds(now), preemptions=attempt.preemptions + 1
        )
        record = record.with_starts(preempted=now, began=None, pending=None, detail="", replacing=False, replaced=None)
    elif seen.state != "queued":
        began = now if attempt.preemptions else attempt.starts.began or now
        started = attempt.started or (began if seen.state == "running" or attempt.starts.have_run else None)
        record = record.with_attempt(admitted=attempt.admitted or now, started=started)
        record = _note_replacement(record, seen, now)
    record = _watch(record, seen, now)
    phase, detail = _phase(record, seen)
    record = record.in_phase(phase, now, detail)
    record = record.with_ledger(lambda ledger: _observed(ledger, record, seen, now))
    return cancel_or_expire(record, now) or _fail_on_timeout(record, seen, now) or _warn_of_timeout(record, now)


def _watch(record: Record, seen: Observation, now: datetime) -> Record:
    """A long gap between two looks does not count, since it may hide a preemption."""
    attempt = record.attempt
    if seen.state != "running" or not attempt.gpus:
        return record.with_attempt(watched=None)
    if attempt.watched is None:
        return record.with_attempt(watched=now) if attempt.starts.have_run else record
    if (gap := now - attempt.watched) < WATCH_INTERVAL:
        return record
    seconds = gap.total_seconds() if gap < 2 * WATCH_INTERVAL else 0
    return record.with_attempt(watched=now, seconds_watched=attempt.seconds_watched + seconds)


def _note_replacement(record: Record, seen: Observation, now: datetime) -> Record:
    """Once a pod's successor runs, the log has a moment in which to tell of the restart."""
    starts = record.attempt.starts
    if seen.state == "starting":
        if not record.attempt.started or (starts.running and now - starts.running < LAG):
            return record
        return record.with_starts(replacing=True, replaced=None, halted=starts.halted or now)
    if not starts.replacing:
        return record
    if record.job.manifest or now - (starts.replaced or now) > LAG:
        return record.with_starts(replacing=False, replaced=None, halted=starts.halted if starts.detail else None)
    return record.with_starts(replaced=starts.replaced or now)


def _phase(record: Record, seen: Observation) -> tuple[Phase, str]:
    starts = record.attempt.starts
    if seen.state != "queued" and (starts.detail or starts.replacing):
        return Phase.RESTARTING, seen.detail or starts.detail or record.detail
    if seen.state == "starting" and starts.have_run:
        return Phase.RUNNING, ""
    return _PHASES[seen.state], seen.detail


def _observed(ledger: Ledger, record: Record, seen: Observation, now: datetime) -> Ledger:
    """Only the queue is taken from observations, unless the job is a user manifest, which has no events."""
    attempt, queued = record.attempt, ledger.state in ("waiting", "queued")
    if seen.state == "queued":
        if queued:
            return ledger
        if attempt.preemptions or attempt.starts.running:
            return ledger.enter("queued", attempt.starts.ended or now)
        return ledger.queue(attempt.launched or now)  # It had only seemed to be admitted.
    if record.job.manifest and seen.state == "running":
        return ledger if ledger.state == "training" else ledger.enter("training", now)
    if queued or ledger.state == "idle" or (record.job.manifest and ledger.state == "training"):
        return ledger.get_ready(now)
    return ledger


def _fail_on_timeout(record: Record, seen: Observation, now: datetime) -> Record | None:
    job, attempt = record.job, record.attempt
    why = f" {seen.detail}" if seen.detail else ""

    def past(since: datetime | None, limit: timedelta) -> bool:
        return since is not None and now - since > limit

    limit = job.scheduling.queue_timeout
    if limit and seen.state == "queued" and not attempt.preemptions and past(attempt.launched, limit):
        return fail(record, "queue-timeout", f"Not admitted within {format_duration(limit)}.{why}", now)
    limit = job.scheduling.start_timeout
    signs = (attempt.admitted, seen.progressed, *(fact.time for fact in attempt.facts if fact.reason == MAKING_ROOM))
    progressed = max(filter(None, signs), default=None)
    if seen.state == "starting" and not seen.placed and not attempt.started and past(progressed, limit):
        message = f"For {format_duration(limit)} no pod was placed, and no node or room was on its way.{why}"
        return fail(record, "start-timeout", message, now)
    if job.timeout and attempt.timeout is not None and attempt.seconds(now) > attempt.timeout:
        return fail(record, "timeout", f"It ran for its timeout of {format_duration(job.timeout)}.", now)
    if job.stall_timeout and attempt.started and seen.state == "running" and record.phase != Phase.RESTARTING:
        stopped = attempt.starts.halted and attempt.starts.halted + job.grace_period
        printed = datetime.fromtimestamp(seen.last_output or 0, UTC)
        last_sign = max(filter(None, (attempt.started, attempt.starts.running, stopped, printed)))
        if past(last_sign, job.stall_timeout if job.manifest else job.stall_timeout + STALL_MARGIN):
            return fail(record, "stall", f"No rank printed anything for {format_duration(job.stall_timeout)}.", now)
    return None


def _warn_of_timeout(record: Record, now: datetime) -> Record:
    timeout, attempt = record.job.timeout, record.attempt
    if not timeout or attempt.timeout is None:
        return record
    if attempt.timeout - attempt.seconds(now) > (1 - WARN_AT) * timeout.total_seconds():
        return record
    return record.with_warning(f"The run has used {WARN_AT:.0%} of its timeout of {format_duration(timeout)}.")
