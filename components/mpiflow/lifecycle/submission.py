"""Pure decisions about keys: a new record, and what a second submit does to an old one."""

from datetime import datetime

from mpiflow.backends.base import Prepared
from mpiflow.errors import KeyConflict
from mpiflow.job import MPIJob
from mpiflow.model.record import Attempt, Change, Record, run_name
from mpiflow.model.status import Phase

MAY_CHANGE = ("resources", "launcher", "scheduling", "max_restarts", "timeout", "stall_timeout", "grace_period")


def new_attempt(job: MPIJob, number: int, not_before: datetime) -> Attempt:
    timeout = job.timeout.total_seconds() if job.timeout else None
    return Attempt(number=number, not_before=not_before, timeout=timeout, gpus=job.workers * job.resources.gpus)


def new_record(prepared: Prepared, key: str, now: datetime) -> Record:
    inputs = ", ".join(prepared.job.inputs)
    return Record(
        id=run_name(prepared.job.name, key),
        key=key,
        job=prepared.job,
        created=now,
        submitted_by=prepared.submitted_by,
        context=prepared.context,
        warnings=prepared.warnings,
        history=(Change(time=now, attempt=1, phase=Phase.STARTING, detail=inputs and f"staging the {inputs}"),),
        attempts=(new_attempt(prepared.job, 1, now),),
    )


def is_ending_badly(record: Record) -> bool:
    """True while a failed or cancelled attempt is still being wound up."""
    attempt = record.attempt
    return not record.phase.final and attempt.outcome != "succeeded" and bool(attempt.outcome or record.cancel)


def check_changes(record: Record, job: MPIJob) -> None:
    changes = record.job.differences(job)
    allowed = (*MAY_CHANGE, "slots_per_worker") if "resources.gpus" in changes else MAY_CHANGE
    fixed = [field for field in changes if field.partition(".")[0] not in allowed]
    taken = f"The key {record.key!r} belongs to run {record.id} ({record.phase}), whose job differs in"
    if fixed:
        resume = "" if job.manifest else f", and add `resume_from: {record.id}` to go on from that run's checkpoints"
        raise KeyConflict(f"{taken}: {', '.join(fixed)}. Nothing was started. Use a new key for a changed job{resume}.")
    if changes and not _may_retry(record) and not is_ending_badly(record):
        advice = "Use a new key" if record.phase.final else "Cancel the run and submit again, or use a new key"
        raise KeyConflict(
            f"{taken}: {', '.join(changes)}. These can change only after a run has failed or been cancelled. {advice}."
        )


def resubmitted(record: Record, prepared: Prepared, now: datetime) -> Record:
    """A live or succeeded run as it is; a failed or cancelled one with a new attempt."""
    check_changes(record, prepared.job)
    if not _may_retry(record):
        return record
    attempt = new_attempt(prepared.job, record.attempt.number + 1, now)
    detail = "submitted again"
    if record.attempt.outcome == "succeeded":
        attempt = attempt.model_copy(update={"step": "collecting", "outcome": "succeeded"})
        detail += "; the training is done, so only collecting is repeated"
    elif record.inputs:
        detail += f"; it keeps the {', '.join(record.inputs)} that it staged before (a new key stages afresh)"
    return record.changed(
        job=prepared.job,
        context=prepared.context,
        attempts=(*record.attempts, attempt),
        restarts=0,
        cancel=None,
        diagnosis=None,
        warnings=prepared.warnings,
    ).in_phase(Phase.RESTARTING, now, detail)


def _may_retry(record: Record) -> bool:
    return record.phase in (Phase.FAILED, Phase.CANCELLED)
