"""What clients ask of a run, and what each request makes of its record. Pure.

Locally the client applies a request. On a cluster it goes into the TrainingRun's spec, and the controller applies it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from mpiflow.errors import KeyConflict, Problem
from mpiflow.job import MPIJob, variables
from mpiflow.job.launchers import warnings as launch_warnings
from mpiflow.model import turns
from mpiflow.model.ledger import Ledger
from mpiflow.model.payer import Payer
from mpiflow.model.record import MAX_MESSAGE, MAX_WARNINGS, Attempt, Change, Recollection, Record, Registering, Trial
from mpiflow.model.status import Git, Phase

MAY_CHANGE = (
    *("resources", "launcher", "scheduling", "max_restarts", "secret"),
    *("timeout", "stall_timeout", "hang_timeout", "grace_period"),
)
_NO_DATASET = "The job uses $MPIFLOW_DATASET, which is empty because it has no dataset. Set `dataset`."
FIXED = "This differs from the run's job, and only a new run can change it."


@dataclass(frozen=True)
class Prepared:
    """A job with the site's defaults filled in, what the record should note, and what the user should know."""

    job: MPIJob
    context: dict[str, str]
    submitted_by: str
    warnings: tuple[str, ...] = ()
    git: Git | None = None
    has_own_timeout: bool = True
    """False if its timeout, if it has one, is the site's."""


@dataclass(frozen=True)
class Claim:
    """Who takes a run over, and what started them."""

    owner: str | None
    origin: Mapping[str, str]


@dataclass(frozen=True)
class Request:
    retry: Prepared | None = None
    claim: Claim | None = None
    """It also ends the previous owner's lease."""
    lease: timedelta | None = None
    cancel: str | None = None
    collect: Recollection | None = None
    register: Registering | None = None
    trial: Trial | None = None


def apply(record: Record, request: Request, now: datetime, user: str) -> Record:
    if request.retry:
        record = resubmitted(record, request.retry, now)
    if record.phase.final:
        record = with_registration(record, request.register, now) if request.register else record
        return record.changed(recollection=request.collect or record.recollection)
    if claim := request.claim:
        record = record.changed(owner=claim.owner, origin={**record.origin, **claim.origin}, lease_until=None)
    if request.lease:
        record = record.changed(lease_until=now + request.lease)
    if request.cancel is not None and record.cancel is None:
        record = record.changed(cancel=request.cancel, cancelled_by=user)
    return turns.joined(record, request.trial, now)


def new_record(run: str, key: str, prepared: Prepared, now: datetime) -> Record:
    inputs = ", ".join(prepared.job.sources)
    return Record(
        id=run,
        key=key,
        job=prepared.job,
        created=now,
        submitted_by=prepared.submitted_by,
        context=prepared.context,
        warnings=warnings_of(prepared),
        git=prepared.git,
        history=(Change(time=now, attempt=1, phase=Phase.STARTING, detail=inputs and f"staging the {inputs}"),),
        attempts=(Attempt.new(prepared.job, 1, now),),
        ledger=Ledger(),
    )


def resubmitted(record: Record, prepared: Prepared, now: datetime) -> Record:
    """A live or succeeded run is unchanged. A failed or cancelled one gets a new attempt."""
    check_changes(record, prepared.job)
    if not may_retry(record):
        return record
    record.require_whole_job("retry it")
    attempt = Attempt.new(prepared.job, record.attempt.number + 1, now)
    other = prepared.submitted_by not in ("", record.submitted_by)
    detail = f"submitted again by {prepared.submitted_by}" if other else "submitted again"
    if record.attempt.outcome == "succeeded":
        attempt = attempt.model_copy(update={"step": "collecting", "outcome": "succeeded"})
        detail += "; the training is done, so only collecting is repeated"
    elif record.inputs:
        detail += f"; it keeps the {', '.join(record.inputs)} that it staged before (a new run stages afresh)"
    if record.recollecting:
        record = with_recollection(record, state="done", error="The run was submitted again meanwhile.")
    record = record.with_payer(Payer.of(prepared.job, prepared.submitted_by, now))
    record = record.changed(
        job=prepared.job,
        context=prepared.context,
        attempts=(*record.attempts, attempt),
        restarts=0,
        cancel=None,
        cancelled_by="",
        diagnosis=None,
        warnings=warnings_of(prepared),
    ).in_phase(Phase.RESTARTING, now, detail)
    return turns.sent_back(record, now)


def warnings_of(prepared: Prepared) -> tuple[str, ...]:
    of_the_line = [text[:MAX_MESSAGE] for text in launch_warnings.about(prepared.job)]
    lacks_data = not (job := prepared.job).dataset and variables.needs_a_dataset(job.command, job.env)
    return tuple(dict.fromkeys([*prepared.warnings, *of_the_line, *[_NO_DATASET] * lacks_data]))[:MAX_WARNINGS]


def with_recollection(record: Record, **fields: object) -> Record:
    return record.changed(recollection=record.recollection and record.recollection.model_copy(update=fields))


def with_registration(record: Record, asked: Registering, now: datetime) -> Record:
    """It takes the place of the last one, whose version it keeps if it is for the same registry and name."""
    last = record.registration
    if last and (last.to, last.name) == (asked.to, asked.name):
        asked = asked.model_copy(update=last.model_dump(include={"version", "reference", "uri", "digest", "url"}))
    elif last and last.state == "pending":
        record = record.with_warning(f"Registering {last.name} in {last.to} was given up for another request.")
    return record.changed(registration=asked.asked_at(now))


def may_retry(record: Record) -> bool:
    return record.phase in (Phase.FAILED, Phase.CANCELLED)


def is_stopping(record: Record) -> bool:
    """True while a failed or cancelled attempt is still being stopped or collected."""
    attempt = record.attempt
    ending = attempt.outcome is not None or record.cancel is not None
    return not record.phase.final and attempt.outcome != "succeeded" and ending


def fixed_changes(record: Record, job: MPIJob) -> list[str]:
    """The fields in which the job differs from the run's, and which no new attempt may change."""
    changes = record.job.differences(job)
    allowed = (*MAY_CHANGE, "slots_per_worker") if "resources.gpus" in changes else MAY_CHANGE
    return [field for field in changes if field.partition(".")[0] not in allowed]


def check_changes(record: Record, job: MPIJob) -> None:
    if not record.accepted:
        return
    changes, fixed = record.job.differences(job), fixed_changes(record, job)
    taken = f"The key {record.key!r} belongs to run {record.id} ({record.phase}), whose job differs in"
    if fixed:
        has_none = job.manifest or (record.phase.final and not record.collection.checkpoint and not record.uncollected)
        resume = "" if has_none else f", and add `resume_from: {record.id}` to go on from that run's checkpoints"
        if "code.digest" in fixed and all(source and source.digest for source in (job.code, record.job.code)):
            fixed = ["code", *(field for field in fixed if not field.startswith("code."))]
        raise KeyConflict(
            f"{taken}: {', '.join(fixed)}. Nothing was started. Use a new key for a changed job{resume}.",
            problems=[Problem(field, FIXED) for field in fixed],
        )
    if changes and not may_retry(record) and not is_stopping(record):
        advice = "Use a new key" if record.phase.final else "Cancel the run and submit again, or use a new key"
        raise KeyConflict(
            f"{taken}: {', '.join(changes)}. These can change only after a run has failed or been cancelled. {advice}.",
            problems=[
                Problem(field, "This can change only after the run has failed or been cancelled.") for field in changes
            ],
        )
