"""What follows a diagnosis: a restart, or advice on how to resume."""

import re
from datetime import timedelta
from typing import NamedTuple

from mpiflow.diagnosis.failure_kinds import BAD_GPU, COLLECT_FAILED, FABRIC_FAULT, PREEMPTED
from mpiflow.model.record import Record
from mpiflow.model.status import Diagnosis

_FIRST_DELAY = {"local": timedelta(seconds=1), "kubernetes": timedelta(seconds=5)}
_LONGEST_DELAY = timedelta(minutes=5)
_ADVICE = re.compile(
    r" ?(?:To go on from |This run left no complete checkpoint|(Its checkpoints|The results) are still).*"
)


def costs_restart(diagnosis: Diagnosis) -> bool:
    """Preemption is not the job's fault, so it does not count towards `max_restarts`."""
    return diagnosis.kind != PREEMPTED.kind


def should_restart(record: Record, diagnosis: Diagnosis) -> timedelta | None:
    """How long to wait before a new attempt, or None if there should be none. The wait doubles each time."""
    if not diagnosis.worth_retrying or record.cancel is not None:
        return None
    first = _first_delay(record)
    if not costs_restart(diagnosis):
        return first
    if record.restarts >= record.job.max_restarts:
        return None
    return min(first * (1 << min(record.restarts, record.attempt.number - 1, 16)), _LONGEST_DELAY)


class InPlace(NamedTuple):
    wait: timedelta
    new_pod: bool
    """Whether the failed rank's worker is replaced first."""


def restart_in_place(record: Record, diagnosis: Diagnosis, repeats: int) -> InPlace | None:
    """How to restart within the attempt, or None to end it, after which `should_restart` decides.

    `repeats` counts the faults in a row that found no newer checkpoint than the one before them. The first is
    restarted at once, the second after a wait, the third in a new pod, and the fourth in a new attempt.
    """
    on_cluster = record.context.get("backend") != "local"
    faulty_node = on_cluster and diagnosis.kind in (BAD_GPU.kind, FABRIC_FAULT.kind)
    if should_restart(record, diagnosis) is None or faulty_node or repeats > 2:
        return None
    return InPlace(_first_delay(record) * repeats, new_pod=on_cluster and repeats == 2)


def _first_delay(record: Record) -> timedelta:
    return _FIRST_DELAY.get(record.context.get("backend", ""), _FIRST_DELAY["kubernetes"])


def with_checkpoint(diagnosis: Diagnosis, record: Record) -> Diagnosis:
    """Adds the last safe checkpoint, and how to resume from it. Idempotent."""
    checkpoint = record.collection.checkpoint
    if diagnosis.kind == COLLECT_FAILED.kind:
        advice = f"The results are still in the workspace; {record.command('collect')} then finishes the collection."
    elif checkpoint:
        name = checkpoint.rstrip("/").rpartition("/")[2]
        advice = f"To go on from {name}, use {record.command('retry')}, or a new job with `resume_from: {record.id}`."
    elif record.uncollected:
        advice = f"Its checkpoints are still in the workspace; to go on, run the job with `resume_from: {record.id}`."
    elif not record.ever_launched or record.job.manifest:
        advice = ""
    elif record.job.resume_from:
        advice = f"This run left no complete checkpoint, so keep `resume_from: {record.job.resume_from}`."
    else:
        advice = "This run left no complete checkpoint, so the next starts from the beginning."
    if _repeats_on_same_inputs(diagnosis, record):
        advice += (
            f" This run keeps the {', '.join(record.inputs)} that it first staged: after an edit, start a new run."
        )
    next_step = f"{_ADVICE.sub('', diagnosis.next_step)} {advice}".strip()
    return diagnosis.model_copy(update={"checkpoint": checkpoint, "next_step": next_step})


def _repeats_on_same_inputs(diagnosis: Diagnosis, record: Record) -> bool:
    earlier = [attempt.diagnosis for attempt in record.attempts[:-1] if attempt.diagnosis]
    same = any((each.kind, each.summary) == (diagnosis.kind, diagnosis.summary) for each in earlier)
    return same and diagnosis.rank is not None and not diagnosis.worth_retrying and bool(record.inputs)
