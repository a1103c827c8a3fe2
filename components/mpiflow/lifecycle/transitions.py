"""Pure decisions about a running attempt: what an observation changes, and which timeout has expired."""

from datetime import UTC, datetime, timedelta

from mpiflow.backends.base import MAKING_ROOM, WAITING_FOR_GANG, Observation
from mpiflow.job.units import format_duration
from mpiflow.model.record import Outcome, Record
from mpiflow.model.status import Fact, Phase

WARN_AT = 0.8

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
    record = record.with_facts(*seen.facts).with_attempt(
        workers=seen.workers or attempt.workers, image_digest=seen.image_digest or attempt.image_digest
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
    elif seen.state != "queued":
        started = attempt.started or (now if seen.state == "running" else None)
        record = record.with_attempt(admitted=attempt.admitted or now, started=started)
    record = record.in_phase(_PHASES[seen.state], now, seen.detail)
    return cancel_or_expire(record, now) or _fail_on_timeout(record, seen, now) or _warn_of_timeout(record, now)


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
    if job.stall_timeout and attempt.started and seen.state == "running":
        last_sign = max(attempt.started, datetime.fromtimestamp(seen.last_output or 0, UTC))
        if past(last_sign, job.stall_timeout):
            return fail(record, "stall", f"No rank printed anything for {format_duration(job.stall_timeout)}.", now)
    return None


def _warn_of_timeout(record: Record, now: datetime) -> Record:
    timeout, attempt = record.job.timeout, record.attempt
    if not timeout or attempt.timeout is None:
        return record
    if attempt.timeout - attempt.seconds(now) > (1 - WARN_AT) * timeout.total_seconds():
        return record
    return record.with_warning(f"The run has used {WARN_AT:.0%} of its timeout of {format_duration(timeout)}.")
