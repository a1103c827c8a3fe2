"""The steps that keep a run's MLflow run up to date. None of them can fail the run, or hold it up for long.

    before a launch   `open`    gives the ranks the MLflow run's id
    while it trains   `follow`  sends the points
    at the end        `end`     sends the rest and the status; if that fails, again after the run is over

Each method returns the record as it is if the job has no `tracking`.
"""

import json
import time
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Literal

from mpiflow.backends.base import Runner, TaskState
from mpiflow.errors import BadInput
from mpiflow.integrations import tracking
from mpiflow.lifecycle import completion
from mpiflow.model.record import Record
from mpiflow.model.status import TrackedRun
from mpiflow_initializers.tasks.spec import TaskResult
from mpiflow_initializers.tracking.plan import FAILS, WORKS

OPEN_SECONDS = 90
END_SECONDS = 120
"""How long a launch and a run's end wait for their task."""
FOLLOW_INTERVAL, RESTART_INTERVAL = 1.0, 10.0
FIRST_RETRY, LONGEST_RETRY, GIVE_UP_AFTER = timedelta(seconds=10), timedelta(minutes=10), timedelta(days=1)
_MAX_ERROR = 1000


class Tracker:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._deadlines: dict[str, float] = {}
        self._follow_due = 0.0
        self._gone: set[str] = set()

    def open(self, record: Record, now: datetime) -> tuple[Record, bool]:
        """True once the launch may go ahead."""
        if not record.job.tracking or record.tracker.opened == record.attempt.number:
            return record, True
        if not self._drop_ends(record, 0, 1):  # One would close the MLflow run that this attempt goes on with.
            return record, False
        if not record.tracking:
            name = f"{record.attempt_name}-trackopen"
            result = self._task(record, name, "open").result
            if not result and not self._is_late(name, OPEN_SECONDS):
                return record, False
            record = _with_result(record, result or TaskResult(error="Its task did not finish in time."), now)
        return _changed(record, opened=record.attempt.number), True

    def follow(self, record: Record, now: datetime) -> Record:
        if not record.job.tracking or time.monotonic() < self._follow_due:
            return record
        self._follow_due = time.monotonic() + FOLLOW_INTERVAL
        if not self._drop(record, f"{record.attempt_name}-trackopen"):
            return record
        state = self._task(record, name := f"{record.attempt_name}-track", "follow")
        if state.result and state.result.error:
            self._runner.drop_task(record, name)
            self._follow_due = time.monotonic() + RESTART_INTERVAL
            return _failing(record, state.result.error, now)
        if state.detail.startswith(FAILS):
            return _failing(record, state.detail.removeprefix(FAILS), now)
        with suppress(ValueError):
            if state.detail.startswith(WORKS):
                return _working(record, json.loads(state.detail.removeprefix(WORKS)), now)
        return record

    def stop(self, record: Record) -> bool:
        """True once none of the attempt's tasks can send any more."""
        names = (f"{record.attempt_name}-{name}" for name in ("trackopen", "track") if record.job.tracking)
        return all(self._runner.drop_task(record, name) for name in names)

    def end(self, record: Record, now: datetime) -> tuple[Record, bool]:
        """One step towards closing the MLflow run. True once the run need not wait for that any longer."""
        final = record if record.phase.final else completion.to_final_phase(record, now)
        if not final.tracking_due:
            return record, True
        if record.tracker.ending != final.ending:
            record = _changed(record, ending=final.ending, done=False, failures=0, since=now, due=now)
            return record, False
        tracker = record.tracker
        name = f"{record.id}-track{tracker.tasks}"
        if tracker.due and now < tracker.due:
            return record, True
        result = self._task(final, name, "end").result if self._drop_ends(record, 1) else None
        if result is None:
            return record, bool(tracker.failures) or self._is_late(name, END_SECONDS)
        record = _changed(record, tasks=tracker.tasks + 1)
        if result.error is None:
            record = _changed(_working(record, result.value, now), done=result.value["ending"] == final.ending)
            return record, False
        hopeless = result.bad_input or now - (tracker.since or now) > GIVE_UP_AFTER
        pause = min(FIRST_RETRY * 2 ** min(tracker.failures, 10), LONGEST_RETRY)
        record = _failing(record, result.error, now)
        fields = {"error": result.error[:_MAX_ERROR], "failures": tracker.failures + 1, "due": now + pause}
        return _changed(record, done=hopeless, **fields), False

    def clean_up(self, record: Record) -> bool:
        return not record.job.tracking or self._drop_ends(record, 0, 1)

    def _drop_ends(self, record: Record, *ago: int) -> bool:
        """They are named after the run, since one may outlast its attempt."""
        numbers = [record.tracker.tasks - each for each in ago if record.tracker.tasks >= each]
        return all(self._drop(record, f"{record.id}-track{number}") for number in numbers)

    def _drop(self, record: Record, name: str) -> bool:
        """On a cluster, asking about a task that is gone costs two requests."""
        if name not in self._gone and self._runner.drop_task(record, name):
            self._gone.add(name)
        return name in self._gone

    def _task(self, record: Record, name: str, mode: Literal["open", "follow", "end"]) -> TaskState:
        assert record.job.tracking
        self._gone.discard(name)
        try:
            task = tracking.task(mode, record.job.tracking, record, self._runner.links(record))
            return self._runner.task(record, name, task)
        except BadInput as refusal:
            return TaskState(TaskResult(error=str(refusal), bad_input=True))

    def _is_late(self, name: str, seconds: float) -> bool:
        return time.monotonic() > self._deadlines.setdefault(name, time.monotonic() + seconds)


def _changed(record: Record, **fields: Any) -> Record:
    return record.changed(tracker=record.tracker.model_copy(update=fields))


def _with_result(record: Record, result: TaskResult, now: datetime) -> Record:
    return _failing(record, result.error, now) if result.error else _working(record, result.value, now)


def _failing(record: Record, error: str, now: datetime) -> Record:
    """The first error of an outage stays, so that the record is not saved on each try."""
    if record.tracker.error:
        return record
    return _changed(record, error=error[:_MAX_ERROR]).with_note(f"warning: MLflow is not up to date: {error}", now)


def _working(record: Record, found: dict[str, Any], now: datetime) -> Record:
    if not record.tracking:
        tracked = TrackedRun.from_known(found)
        record = record.changed(tracking=tracked).with_note(f"The MLflow run is at {tracked.url}", now)
    elif record.tracker.error:
        record = record.with_note("MLflow works again, and gets the points that it has missed.", now)
    return _changed(record, error=None)
