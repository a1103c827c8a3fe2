"""When a run used its GPUs, for whom, and how much of that was useful. Pure.

The total is that of its status. The ledger says which part of it was training that was kept.
"""

import hashlib
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from mpiflow.model.ledger import Ledger
from mpiflow.model.record import Record
from mpiflow.model.usage import Sheet, Stretch, bounded

_ON_GPUS = ("training", "hung", "redone", "restarting")


class _Period(NamedTuple):
    start: datetime
    end: datetime
    gpu_seconds: float
    failed: bool
    throughout: bool = False
    """False if the ranks ran for only some of it, and the record no longer says when."""


def sheet_name(record: Record) -> str:
    """A run that is made again under its name gets another, and one that is restored from a backup does not."""
    return f"{record.id}.{hashlib.sha256(record.incarnation.encode()).hexdigest()[:10]}"


def sheet_of(record: Record, now: datetime, revision: int = 0) -> Sheet:
    """A live run counts until `now`. A run with no GPU time has no stretches."""
    attempt = record.attempt
    stretches = [each for period in _periods(record, now) if period.gpu_seconds > 0 for each in _cut(record, period)]
    unsaved = attempt.step in ("training", "stopping") and attempt.outcome != "succeeded" and not record.checkpoints
    return Sheet(
        stretches=bounded(stretches),
        run=record.id,
        uid=record.uid,
        revision=revision,
        unsaved_since=attempt.started if unsaved else None,
    )


def _periods(record: Record, now: datetime) -> Iterator[_Period]:
    if earlier := record.earlier_attempts:
        yield _Period(record.created, record.attempts[0].not_before, earlier.gpu_seconds, failed=True)
    for attempt in record.attempts:
        failed, end = attempt.outcome in ("failed", "cancelled"), attempt.ended or now
        before_preemption = attempt.launched or attempt.not_before, attempt.started or attempt.starts.preempted or end
        yield _Period(*before_preemption, attempt.gpus * attempt.seconds_run, failed=True)
        unlogged = attempt.gpus * attempt.seconds_unlogged(now)
        yield _Period(before_preemption[0], attempt.watched or end, unlogged, failed=True, throughout=True)
        if attempt.started:
            seconds = (end - attempt.started).total_seconds()
            yield _Period(attempt.started, end, attempt.gpus * seconds, failed, throughout=True)


def _cut(record: Record, period: _Period) -> Iterator[Stretch]:
    """At each change of the ledger's state, or of the payer."""
    ledger, payers = record.ledger or Ledger(), record.payers or (record.first_payer,)
    changes = {*(span.since for span in ledger.spans), *(payer.since for payer in payers)}
    times = [period.start, *sorted(time for time in changes if period.start < time < period.end)]
    pieces = list(pairwise([*times, max(period.start, period.end)]))
    if not period.throughout:
        pieces = [piece for piece in pieces if _state(ledger, piece[0]) in (None, *_ON_GPUS)] or pieces
    whole = sum((end - start).total_seconds() for start, end in pieces)
    for start, end in pieces:
        payer = next((each for each in reversed(payers) if each.since <= start), payers[0])
        seconds = period.gpu_seconds * ((end - start).total_seconds() / whole if whole else 1)
        # Nothing tells what a manifest's program, or a run from before the ledger, has kept.
        useful = not period.failed if record.job.manifest or not ledger.spans else _kept(ledger, start)
        yield Stretch(
            start=start,
            end=end,
            user=payer.user,
            queue=payer.queue,
            gpu_type=payer.gpu_type,
            gpu_seconds=round(seconds, 6),
            useful_seconds=round(seconds * useful, 6),
        )


def _state(ledger: Ledger, time: datetime) -> str | None:
    """None before the first span."""
    return next((span.state for span in reversed(ledger.spans) if span.since <= time), None)


def _kept(ledger: Ledger, time: datetime) -> float:
    """The share of the time around then that was useful."""
    if state := _state(ledger, time):
        return state == "training"
    whole = sum(ledger.earlier.get(state, 0) for state in _ON_GPUS)
    return ledger.earlier.get("training", 0) / whole if whole else 0
