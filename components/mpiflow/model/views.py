"""The read model: what the command line, the report and the exporter show of a run. Values, and no formatting."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer

from mpiflow.job import MPIJob, hidden_values
from mpiflow.job.sections import Section
from mpiflow.model.record import Attempt, EarlierAttempts, Outcome, Record
from mpiflow.model.status import Data, Diagnosis, LogLine, Phase, Restart, RunStatus


class RankView(Data, frozen=True):
    """`exited` has an exit code. `failed` is a blamed rank that left none, and `stopped` one that was told to stop."""

    rank: int
    state: Literal["not-started", "running", "exited", "failed", "stopped"]
    exit_code: int | None = None


class WorkerView(Data, frozen=True):
    """Of a very large attempt, only the workers that were not healthy have a `name` and a `node`."""

    index: int
    state: Literal["pending", "running", "ended", "lost"]
    name: str = ""
    node: str | None = None
    reason: str = ""
    at_fault: bool = False
    ranks: tuple[RankView, ...] = ()
    """Empty unless the log was read."""


class AttemptView(Data, frozen=True):
    number: int
    name: str
    outcome: Outcome | None = None
    launched: datetime | None = None
    started: datetime | None = None
    """When the ranks started, or started again after a preemption."""
    ended: datetime | None = None
    stopped: bool = False
    """Its ranks are gone, and its times will not change any more."""
    queue_seconds: float | None = None
    """From its launch until it was admitted. None before that, and after a preemption."""
    seconds: float = 0
    """How long its ranks have run, preempted starts included."""
    gpus: int = 0
    gpu_seconds: float = 0
    preemptions: int = 0
    restarts: tuple[Restart, ...] = ()
    """The last few restarts in place."""
    restarts_by_kind: dict[str, int] = {}
    """All of them."""
    image_digest: str | None = None
    resumed_from: str | None = None
    """Of its last start: a checkpoint's name, or empty for the beginning. None unless the log was read and says."""
    diagnosis: Diagnosis | None = None
    workers: tuple[WorkerView, ...] = ()
    """Of an old attempt in a long run, only those that were not healthy."""


class PhaseView(Data, frozen=True):
    time: datetime
    attempt: int
    phase: Phase
    detail: str = ""
    seconds: float | None = None
    """Until the next phase, or until now. None for a final phase that no retry followed."""


class RunView(RunStatus, frozen=True):
    """A run's status, with its job and its past."""

    job: MPIJob
    """Without the webhook, every `env` and what looks like a credential in a command, since views get shared."""
    backend: str | None = None
    namespace: str | None = None
    origin: dict[str, str] = {}
    started: datetime | None = None
    """When ranks first ran, as far back as `history` and `attempts` go."""
    ended: datetime | None = None
    seconds: float
    """From the submission until the end, or until now."""
    gpus: int = 0
    gpu_seconds: float = 0
    """Of every attempt, the earlier ones included."""
    history: tuple[PhaseView, ...]
    attempts: tuple[AttemptView, ...]
    earlier_attempts: EarlierAttempts | None = None
    skipped: tuple[str, ...] = ()
    """Why each save that is not among the checkpoints was left out."""
    model_digest: str | None = None
    logs: str | None = None
    """Where the whole logs are, once they are collected."""


class LogPage(Data, frozen=True):
    lines: tuple[Annotated[LogLine, PlainSerializer(LogLine._asdict, dict[str, Any], when_used="json")], ...]
    cursor: str
    """Continues after these lines, in any process."""
    more: bool
    """More lines are there already."""
    ended: bool
    """The run has ended, so no line will come after those that are there."""
    skipped: int = 0
    """How many lines a `tail` left out before these."""


def run_view(record: Record, now: datetime) -> RunView:
    history, earlier = record.history, record.earlier_attempts
    ended = history[-1].time if record.phase.final else None
    now = ended or max(now, history[-1].time)
    ends = [*(change.time for change in history[1:]), None if ended else now]
    attempts = tuple(_attempt_view(record.id, attempt, now) for attempt in record.attempts)
    starts = [change.time for change in history if change.phase == Phase.RUNNING]
    return RunView(
        **dict(record.status(now)),
        job=_redacted(record.job),
        backend=record.context.get("backend"),
        namespace=record.context.get("namespace"),
        origin=record.origin,
        started=min(filter(None, (*starts, *(attempt.started for attempt in attempts))), default=None),
        ended=ended,
        seconds=_seconds(record.created, now),
        gpus=record.attempt.gpus,
        gpu_seconds=record.gpu_seconds(now),
        history=tuple(
            PhaseView.from_known(dict(change) | {"seconds": end and _seconds(change.time, end)})
            for change, end in zip(history, ends, strict=True)
        ),
        attempts=attempts,
        earlier_attempts=earlier,
        skipped=record.collection.skipped,
        model_digest=record.collection.model_digest,
        logs=record.collection.logs,
    )


def _attempt_view(run: str, attempt: Attempt, now: datetime) -> AttemptView:
    admitted = None if attempt.preemptions else min(filter(None, (attempt.admitted, attempt.started)), default=None)
    seconds = max(attempt.seconds(now), 0)
    blamed = attempt.diagnosis.worker if attempt.diagnosis else None
    return AttemptView(
        number=attempt.number,
        name=f"{run}-{attempt.number}",
        outcome=attempt.outcome,
        launched=attempt.launched,
        started=attempt.started,
        ended=attempt.ended,
        stopped=attempt.step in ("collecting", "over"),
        queue_seconds=_seconds(attempt.launched, admitted) if attempt.launched and admitted else None,
        seconds=seconds,
        gpus=attempt.gpus,
        gpu_seconds=attempt.gpus * seconds,
        preemptions=attempt.preemptions,
        restarts=attempt.starts.restarts,
        restarts_by_kind=attempt.starts.failures,
        image_digest=attempt.image_digest,
        diagnosis=attempt.diagnosis,
        workers=tuple(
            WorkerView(
                index=worker.index,
                state="ended" if attempt.outcome and worker.state != "lost" else worker.state,
                name=worker.name,
                node=worker.node,
                reason=worker.reason,
                at_fault=worker.index == blamed,
            )
            for worker in attempt.workers
        ),
    )


def _seconds(start: datetime, end: datetime) -> float:
    return max((end - start).total_seconds(), 0)


def _redacted(job: MPIJob) -> MPIJob:
    commands = job.model_dump(include=set(hidden_values.COMMAND_FIELDS), exclude_defaults=True)
    for field, shown in hidden_values.hide_in_commands(commands).items():
        if shown != commands[field]:
            section = getattr(job, field)
            job = job.model_copy(
                update={field: section.model_validate(shown) if isinstance(section, Section) else shown}
            )
    return job.model_copy(
        update={
            "env": {},
            "webhook": None,
            "rdma": job.rdma and job.rdma.model_copy(update={"env": {}}),
            "pod_patch": job.pod_patch.model_copy(update=_without_env(dict(job.pod_patch))),
            "manifest": _without_env(job.manifest),
        }
    )


def _without_env(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_env(inner) for key, inner in value.items() if key != "env"}
    return list(map(_without_env, value)) if isinstance(value, list) else value
