"""Takes what a TrainingRun's spec asks into its record. The controller saves the result; a client only previews it."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from mpiflow.backends.kubernetes.api.objects import Object, created, dig, name_of
from mpiflow.backends.kubernetes.training_runs.spec import job_digest
from mpiflow.backends.kubernetes.training_runs.status import has_pending_retry, stored_record, with_identity
from mpiflow.errors import BadInput, KeyConflict, Problem
from mpiflow.job import MPIJob
from mpiflow.model import requests, turns
from mpiflow.model.record import MAX_MESSAGE, MAX_WARNINGS, Change, Recollection, Record, Refusal, Registering, Trial
from mpiflow.model.requests import Prepared, Request
from mpiflow.model.status import Diagnosis, Git, Phase

Prepare = Callable[[MPIJob], Prepared]
"""Fills in the site's defaults and checks the job. It raises `BadInput` for a job that cannot run."""

_LONGEST_LEASE = timedelta(days=3650)
_NOT_SEEN = "submitted"
_STILL_CANCELLED = Refusal(
    code="still-cancelled", message="spec.submission was raised, but spec.cancel is set. Remove it to start the retry."
)


def take_in(item: Object, record: Record | None, prepare: Prepare, now: datetime, *, recheck: bool = False) -> Record:
    """`record` is the stored one. With `recheck`, a job that was refused is checked again though it is unchanged."""
    spec = item["spec"]
    digest, submission = job_digest(spec), spec.get("submission", 1)
    if record is None:
        record = _first(item, prepare, now)
    elif not record.accepted:
        changed = digest != record.job_digest or submission > record.submission
        if changed or recheck:
            again = _first(item, prepare, now)
            record = again if changed or again.refusal != record.refusal else record
    elif submission > record.submission and "cancel" in spec:
        record = record.changed(refusal=_STILL_CANCELLED)
    elif submission > record.submission and not requests.is_stopping(record):
        record = _resubmitted(spec, record, prepare, now).changed(submission=submission, job_digest=digest)
    elif digest != record.job_digest:
        record = record.changed(refusal=_refusal_of_edit(spec, record, prepare), job_digest=digest)
    return with_identity(_with_requests(spec, record, now), item)


def preview(item: Object, now: datetime) -> Record:
    """The run as a client sees it: with the requests that the controller has yet to see."""
    stored = stored_record(item)
    if stored and dig(item, "status", "observedGeneration") == item["metadata"].get("generation"):
        return stored
    spec = item["spec"]
    if stored:
        retried = has_pending_retry(item, stored) and not requests.is_stopping(stored)
        if not retried and (stored.accepted or job_digest(spec) == stored.job_digest):
            return _with_requests(spec, stored, now)
    prepared = _as_submitted(item, _job_or_placeholder(item))
    if stored and stored.accepted:
        with suppress(KeyConflict):
            if job_digest(spec) != stored.job_digest:
                stored = requests.resubmitted(stored, prepared, now)
        record = requests.resubmitted(stored, _as_submitted(item, stored.job), now)
    else:
        record = requests.new_record(name_of(item), spec.get("key", name_of(item)), prepared, created(item))
    record = record.changed(submission=spec.get("submission", 1), provisional=True)
    record = record if record.phase.final or record.attempt.launched else record.changed(detail=_NOT_SEEN)
    return with_identity(_with_requests(spec, record, now), item)


def _first(item: Object, prepare: Prepare, now: datetime) -> Record:
    spec, refusal = item["spec"], None
    try:
        prepared = _prepared(spec, MPIJob.from_dict(spec["job"], read_files=False), prepare)
    except BadInput as error:
        prepared, refusal = _as_submitted(item, _job_or_placeholder(item)), _refusal(error)
    # The server's time has whole seconds only. Ours orders the runs of one second, and names their folders apart.
    since = min(now, created(item) + timedelta(seconds=2))
    record = requests.new_record(name_of(item), spec.get("key", name_of(item)), prepared, since)
    record = record.changed(submission=spec.get("submission", 1), job_digest=job_digest(spec))
    return _refused(record, refusal, now) if refusal else record


def _refused(record: Record, refusal: Refusal, now: datetime) -> Record:
    diagnosis = Diagnosis(
        kind="refused",
        summary="the job was not accepted",
        evidence=tuple(line.strip() for line in refusal.message.splitlines()),
        next_step="Correct spec.job and apply it again, or raise spec.submission to have it checked again.",
    )
    record = record.with_attempt(step="over", outcome="failed", diagnosis=diagnosis, gpus=0)
    history = (Change(time=now, attempt=1, phase=Phase.FAILED),)
    return record.changed(accepted=False, refusal=refusal, diagnosis=diagnosis, history=history)


def _resubmitted(spec: Object, record: Record, prepare: Prepare, now: datetime) -> Record:
    try:
        unchanged = job_digest(spec) == record.job_digest and not record.refusal
        job = record.job if unchanged else MPIJob.from_dict(spec["job"], read_files=False)
        return requests.resubmitted(record, _prepared(spec, job, prepare), now).changed(refusal=None)
    except BadInput as error:
        return record.changed(refusal=_refusal(error))


def _refusal_of_edit(spec: Object, record: Record, prepare: Prepare) -> Refusal | None:
    """A run keeps the job that it was submitted with."""
    try:
        job = prepare(MPIJob.from_dict(spec["job"], read_files=False)).job
    except BadInput as error:
        return _refusal(error)
    if not (changes := record.job.differences(job)):
        return None
    fixed = requests.fixed_changes(record, job)
    advice = (
        "Give the changed job a TrainingRun of another name."
        if fixed or record.phase == Phase.SUCCEEDED
        else "To apply it, raise spec.submission once the run has failed or been cancelled."
    )
    message = f"The change to {', '.join(changes)} in spec.job is not applied: the run keeps its job. {advice}"
    return _refusal(KeyConflict(message, problems=[Problem(field, advice) for field in changes]))


def _with_requests(spec: Object, record: Record, now: datetime) -> Record:
    if record.phase.final:
        asked = spec.get("register")
        if (
            asked
            and record.phase == Phase.SUCCEEDED
            and asked["id"] != (record.registration and record.registration.id)
        ):
            record = requests.with_registration(record, Registering.from_known({"name": record.job.name, **asked}), now)
        asked = spec.get("collect")
        if asked and record.ever_launched and asked["id"] != (record.recollection and record.recollection.id):
            return record.changed(recollection=Recollection.model_validate(asked))
        return record
    record = record.changed(owner=spec.get("owner"), origin={**record.origin, **spec.get("origin", {})})
    if sweep := spec.get("sweep"):
        record = turns.joined(record, Trial(sweep=sweep["name"], parallel=sweep["parallel"]), now)
    lease = spec.get("lease") or {}
    seconds = min(lease.get("seconds", 0), _LONGEST_LEASE.total_seconds())
    if seconds <= 0:
        record = record.changed(lease_until=None, lease_renewal="")
    elif (renewal := f"{lease.get('renewal', '')}/{seconds}") != record.lease_renewal or not record.lease_until:
        record = record.changed(lease_until=now + timedelta(seconds=seconds), lease_renewal=renewal)
    if (cancel := spec.get("cancel")) is None:
        return record
    request = Request(cancel=cancel.get("reason", "Cancelled on request.")[:MAX_MESSAGE])
    return requests.apply(record, request, now, cancel.get("by", ""))


def _prepared(spec: Object, job: MPIJob, prepare: Prepare) -> Prepared:
    prepared, checked = prepare(job), spec.get("preflight", {})
    context = prepared.context | ({"checks": checked["summary"][:MAX_MESSAGE]} if checked.get("summary") else {})
    warnings = [
        text[:MAX_MESSAGE] for text in (*checked.get("warnings", ()), *prepared.warnings, *_retyped(spec["job"]))
    ]
    git = Git.from_known(spec["git"]) if "git" in spec else None
    warnings = list(dict.fromkeys(warnings))[:MAX_WARNINGS]
    return Prepared(prepared.job, context, spec.get("submittedBy", ""), tuple(warnings), git)


def _retyped(job: Object) -> list[str]:
    """kubectl reads YAML before we do, so `no` arrives as false and `0755` as 493. What was typed is lost."""
    env, command = job.get("env"), job.get("command")
    values = {f"env.{name}": value for name, value in env.items()} if isinstance(env, dict) else {}
    values |= {f"command[{at}]": word for at, word in enumerate(command)} if isinstance(command, list) else {}
    found = [f"{field} is {json.dumps(value)}" for field, value in values.items() if isinstance(value, int | float)]
    advice = "kubectl changes unquoted values such as no, 0755 and 3.10; put them in quotes to keep them as typed."
    return [f"In spec.job, {', '.join(found[:20])}. {advice}"] if found else []


def _as_submitted(item: Object, job: MPIJob) -> Prepared:
    context = {"backend": "kubernetes", "namespace": item["metadata"]["namespace"]}
    return _prepared(item["spec"], job, lambda job: Prepared(job, context, ""))


def _job_or_placeholder(item: Object) -> MPIJob:
    try:
        return MPIJob.from_dict(item["spec"]["job"], read_files=False)
    except BadInput:
        return MPIJob(name=name_of(item)[:30].rstrip("-"), command=("false",))


def _refusal(error: BadInput) -> Refusal:
    problems = [Problem(each.field[:MAX_MESSAGE], each.message[:MAX_MESSAGE]) for each in error.problems[:30]]
    return Refusal(code=error.code, message=str(error)[: 10 * MAX_MESSAGE], problems=tuple(problems))
