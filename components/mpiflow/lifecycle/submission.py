"""Submitting: create the record that a key names, or adopt the one that exists, or give it a new attempt."""

import secrets
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from mpiflow.backends.base import Backend, Prepared
from mpiflow.errors import BadInput, Conflict, KeyConflict
from mpiflow.job import MPIJob
from mpiflow.lifecycle.reconcile import Reconciler, now
from mpiflow.model.record import Attempt, Change, Record, run_name
from mpiflow.model.status import Phase

MAY_CHANGE = ("resources", "launcher", "scheduling", "max_restarts", "timeout", "stall_timeout", "grace_period")


def submit(
    backend: Backend,
    prepared: Prepared,
    key: str | None,
    owner: str | None,
    lease: timedelta | None,
    origin: Mapping[str, str],
) -> Record:
    """Store the run's record, and return it. Nothing is started here: that is left to the reconciler."""

    def with_owner(record: Record) -> Record:
        if record.phase.final:
            return record
        until = now() + lease if lease else None
        return record.changed(owner=owner, lease_until=until, origin={**record.origin, **origin})

    new = new_record(prepared, key, now())
    try:
        return backend.create(with_owner(new))
    except Conflict:
        reconciler = Reconciler(backend, new.id)
    while True:
        _wait_until_stopped(backend, reconciler, new.id, prepared.job)
        record = reconciler.update(lambda old: with_owner(_resubmitted(old, prepared, now())))
        if record.cancel is None or not _is_stopping(record):
            return record


def new_record(prepared: Prepared, key: str | None, now: datetime) -> Record:
    key = key or secrets.token_hex(8)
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
        attempts=(Attempt.new(prepared.job, 1, now),),
    )


def prepare_retry(backend: Backend, record: Record, overrides: Iterable[str]) -> Prepared:
    """The job to submit under the run's own key. Raises unless that gives the run a new attempt."""
    job = record.job
    if not job.manifest and job.slots_per_worker == (job.resources.gpus or 1):
        job = job.merged({"slots_per_worker": None})  # A stored job has it filled in, but it must follow the GPUs.
    job = job.with_overrides(overrides)
    _check_retry(record, job)
    prepared = backend.prepare(job)
    if folder := record.context.get("cwd"):  # A local job with no `code` works in the folder it was submitted from.
        prepared = replace(prepared, context=prepared.context | {"cwd": folder})
    return prepared


def _check_retry(record: Record, job: MPIJob) -> None:
    if record.phase == Phase.SUCCEEDED:
        raise BadInput(f"Run {record.id} has succeeded, so there is nothing to retry. Submit its job to run it again.")
    if not _may_retry(record) and not _is_stopping(record):
        raise BadInput(f"Run {record.id} is still {record.phase}. Wait for it, or cancel it and then retry.")
    if fixed := _fixed_changes(record, job):
        resume = f", with `resume_from: {record.id}` to go on from this one" if record.collection.checkpoint else ""
        raise KeyConflict(
            f"A retry cannot change {', '.join(fixed)}, only: {', '.join(MAY_CHANGE)}. "
            f"Submit the changed job as a new run{resume}."
        )


def _wait_until_stopped(backend: Backend, reconciler: Reconciler, run: str, job: MPIJob) -> None:
    """An attempt that has failed or been cancelled must be over before the next can start."""
    while True:
        if not (record := backend.load(run, fresh=True)).phase.final:
            record = reconciler.drive(record, in_background=backend.drives_runs)
        _check_changes(record, job)
        if not _is_stopping(record):
            return
        time.sleep(backend.poll_interval)


def _is_stopping(record: Record) -> bool:
    """True while a failed or cancelled attempt is still being stopped or collected."""
    attempt = record.attempt
    return not record.phase.final and attempt.outcome != "succeeded" and bool(attempt.outcome or record.cancel)


def _fixed_changes(record: Record, job: MPIJob) -> list[str]:
    """The fields in which the job differs from the run's, and which no new attempt may change."""
    changes = record.job.differences(job)
    allowed = (*MAY_CHANGE, "slots_per_worker") if "resources.gpus" in changes else MAY_CHANGE
    return [field for field in changes if field.partition(".")[0] not in allowed]


def _check_changes(record: Record, job: MPIJob) -> None:
    changes, fixed = record.job.differences(job), _fixed_changes(record, job)
    taken = f"The key {record.key!r} belongs to run {record.id} ({record.phase}), whose job differs in"
    if fixed:
        has_none = job.manifest or (record.phase.final and not record.collection.checkpoint and not record.uncollected)
        resume = "" if has_none else f", and add `resume_from: {record.id}` to go on from that run's checkpoints"
        raise KeyConflict(f"{taken}: {', '.join(fixed)}. Nothing was started. Use a new key for a changed job{resume}.")
    if changes and not _may_retry(record) and not _is_stopping(record):
        advice = "Use a new key" if record.phase.final else "Cancel the run and submit again, or use a new key"
        raise KeyConflict(
            f"{taken}: {', '.join(changes)}. These can change only after a run has failed or been cancelled. {advice}."
        )


def _resubmitted(record: Record, prepared: Prepared, now: datetime) -> Record:
    """A live or succeeded run is unchanged. A failed or cancelled one gets a new attempt."""
    _check_changes(record, prepared.job)
    if not _may_retry(record):
        return record
    attempt = Attempt.new(prepared.job, record.attempt.number + 1, now)
    detail = "submitted again"
    if record.attempt.outcome == "succeeded":
        attempt = attempt.model_copy(update={"step": "collecting", "outcome": "succeeded"})
        detail += "; the training is done, so only collecting is repeated"
    elif record.inputs:
        detail += f"; it keeps the {', '.join(record.inputs)} that it staged before (a new run stages afresh)"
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
