"""Which trials of a sweep may run now. Pure.

No write covers two runs, so a trial first saves a claim, and then reads the others afresh. Of any trials that claim at
once, the last to save sees all the rest, so the limit holds even with two controllers. Nothing is ever handed back:
a trial that has ended or is gone just no longer counts.
"""

from collections.abc import Iterable
from datetime import datetime

from mpiflow.model.record import Record, Trial, Turn
from mpiflow.model.status import Phase

SWEEP_LABEL = "sweep"
WAITING = "waiting for its turn"


def joined(record: Record, trial: Trial | None, now: datetime) -> Record:
    """The live run as a trial. One that is a trial already takes the new limit, and keeps its turn."""
    if trial is None or (record.trial is None and record.attempt.step != "staging"):
        return record
    asked = trial.model_dump(include={"sweep", "parallel"})
    record = record.changed(trial=(record.trial or trial).model_copy(update=asked))
    return _queued(record, now) if is_waiting(record) else record


def sent_back(record: Record, now: datetime) -> Record:
    """A trial that is submitted again goes to the end of the line, unless it only has to be collected."""
    if record.trial is None or record.attempt.step != "staging":
        return record
    return _queued(_with_turn(record, "waiting"), now)


def is_waiting(record: Record) -> bool:
    return record.trial is not None and record.trial.turn != "held" and record.attempt.step == "staging"


def due(trials: Iterable[Record]) -> list[Record]:
    """Those of a sweep's trials that have something to do."""
    live = [each for each in trials if not each.phase.final]
    line = enumerate(sorted(filter(_is_in_line, live), key=_place), sum(map(_has_turn, live)))
    later = {each.id for before, each in line if each.trial and before >= each.trial.parallel}
    return [each for each in live if each.id not in later]


def advance(record: Record, trials: Iterable[Record], now: datetime) -> Record:
    """A waiting trial's next record. For one that has claimed its turn, `trials` must have been read since."""
    assert record.trial
    others = [each for each in trials if each.id != record.id and not each.phase.final]
    if record.trial.turn == "waiting":
        return _with_turn(record, "claimed") if _has_room(record, others) else _queued(record, now)
    if sum(map(_has_turn, others)) >= record.trial.parallel:
        return _with_turn(record, "waiting")
    return _with_turn(record, "held").in_phase(Phase.STARTING, now)


def _has_room(record: Record, live: Iterable[Record]) -> bool:
    assert record.trial
    before = sum(_has_turn(each) or (_is_in_line(each) and _place(each) < _place(record)) for each in live)
    return before < record.trial.parallel


def _has_turn(record: Record) -> bool:
    return record.trial is not None and record.trial.turn != "waiting"


def _is_in_line(record: Record) -> bool:
    return is_waiting(record) and not _has_turn(record) and record.cancel is None


def _place(record: Record) -> tuple[datetime, str]:
    return record.attempt.not_before, record.id


def _with_turn(record: Record, turn: Turn) -> Record:
    return record.changed(trial=record.trial and record.trial.model_copy(update={"turn": turn}))


def _queued(record: Record, now: datetime) -> Record:
    assert record.trial
    detail = f"{WAITING}: sweep {record.trial.sweep} runs {record.trial.parallel} at a time"
    if len(record.history) == 1:  # It has not started, as a new run's history says.
        first = record.history[0].model_copy(update={"phase": Phase.QUEUED, "detail": detail})
        return record.changed(history=(first,), detail=detail)
    return record.in_phase(Phase.QUEUED, now, detail)
