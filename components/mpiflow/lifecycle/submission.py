"""A client's requests: create the run that a key names, adopt it, give it a new attempt, or ask something of it."""

import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from mpiflow.backends.base import Backend
from mpiflow.errors import BadInput, Conflict, KeyConflict, Problem
from mpiflow.job import MPIJob
from mpiflow.model import requests
from mpiflow.model.record import Record, run_name
from mpiflow.model.requests import MAY_CHANGE, Prepared, Request
from mpiflow.model.status import Phase


def new_record(prepared: Prepared, key: str | None) -> Record:
    key = key or secrets.token_hex(8)
    return requests.new_record(run_name(prepared.job.name, key), key, prepared, datetime.now(UTC))


def submit(backend: Backend, prepared: Prepared, key: str | None, request: Request) -> Record:
    """Store the run, and return it. Nothing is started here: that is left to the reconciler."""
    new = new_record(prepared, key)
    try:
        return backend.create(new, request)
    except Conflict:
        return resubmit(backend, new.id, prepared, request)


def resubmit(backend: Backend, run: str, prepared: Prepared, request: Request) -> Record:
    """An attempt that has failed or been cancelled must be over before the next can start."""
    while True:
        record = backend.load(run, fresh=True)
        # A change of the site's default must not keep the same job from finding its run.
        same = {} if prepared.has_own_timeout or not prepared.job.timeout else {"timeout": record.job.timeout}
        requests.check_changes(record, prepared.job.model_copy(update=same))
        if record.phase == Phase.SUCCEEDED:
            return record
        if requests.is_stopping(record):
            backend.ensure_driven(record, patient=True)
            time.sleep(backend.poll_interval)
            continue
        with suppress(Conflict):
            return backend.request(record, replace(request, retry=prepared if requests.may_retry(record) else None))


def ask(backend: Backend, run: str, decide: Callable[[Record], Request | None]) -> Record:
    """Make the request that suits the newest record, if any."""
    while True:
        record = backend.load(run, fresh=True)
        if (request := decide(record)) is None:
            return record
        with suppress(Conflict):
            return backend.request(record, request)


def prepare_retry(backend: Backend, record: Record, overrides: Iterable[str]) -> Prepared:
    """The job of the run's next attempt. Raises unless the run can have one."""
    if record.refusal and not record.accepted:
        raise BadInput(
            f"The job of {record.id} was never accepted. Correct its spec.job, or raise its spec.submission to have "
            f"it checked again. {record.refusal.message}"
        )
    record.require_whole_job("retry it")
    job = record.job.with_slots_following_gpus().with_overrides(overrides)
    _check_retry(record, job)
    return in_folder_of(record, backend.prepare(job))


def in_folder_of(earlier: Record, prepared: Prepared) -> Prepared:
    """A local job with no `code` works in the folder that it was first submitted from."""
    folder = earlier.context.get("cwd")
    return replace(prepared, context=prepared.context | {"cwd": folder}) if folder else prepared


def _check_retry(record: Record, job: MPIJob) -> None:
    if record.phase == Phase.SUCCEEDED:
        raise BadInput(f"Run {record.id} has succeeded, so there is nothing to retry. Submit its job to run it again.")
    if not requests.may_retry(record) and not requests.is_stopping(record):
        raise BadInput(f"Run {record.id} is still {record.phase}. Wait for it, or cancel it and then retry.")
    if fixed := requests.fixed_changes(record, job):
        resume = f", with `resume_from: {record.id}` to go on from this one" if record.collection.checkpoint else ""
        raise KeyConflict(
            f"A retry cannot change {', '.join(fixed)}, only: {', '.join(MAY_CHANGE)}. "
            f"Submit the changed job as a new run{resume}.",
            problems=[Problem(field, requests.FIXED) for field in fixed],
        )
