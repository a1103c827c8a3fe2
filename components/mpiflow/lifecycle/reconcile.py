"""The repeatable step. Any number of processes may take it at once, and any of them may die at any line.

    staging -> launching -> training -> stopping -> collecting -> over
       ^--------------- a restart ----------'

Each stage acts on what the record says, and returns the record that follows; that is saved by compare-and-swap.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from mpiflow.backends.base import Backend, TaskState
from mpiflow.diagnosis import last_metrics, sample
from mpiflow.errors import BadInput, Conflict, RunNotFound
from mpiflow.integrations import webhook
from mpiflow.launch.events import Event, parse_event
from mpiflow.lifecycle import completion, tasks, transitions, upload_status
from mpiflow.lifecycle.standalone_tasks import run_standalone_task
from mpiflow.model.record import Record
from mpiflow.model.status import LogLine, Phase
from mpiflow_initializers.tasks.spec import Task

COLLECT_TRIES = 3
EVIDENCE_BYTES = 1 << 20
LOG_INTERVAL = 30.0
FOLLOWER_INTERVAL = 1.0
WEBHOOK_PATIENCE = timedelta(minutes=2)


def now() -> datetime:
    return datetime.now(UTC)


class Reconciler:
    """Steps one run. What it remembers only saves work; the truth is in the record."""

    def __init__(self, backend: Backend, run: str) -> None:
        self._backend = backend
        self._run = run
        self._log_cursor = ""
        self._log_due = self._follower_due = 0.0
        self._deaths: list[float] = []
        self._announced: dict[int, str | None] = {}

    def amend(self, change: Callable[[Record], Record]) -> Record:
        """Apply a change to the newest record, again if another process got in first."""
        fresh = False
        while True:
            record = self._backend.load(self._run, fresh=fresh)
            changed = change(record)
            if changed == record and fresh:
                return record
            if changed != record:
                with suppress(Conflict):
                    return self._backend.save(changed)
            fresh = True

    def step(self, record: Record | None = None, *, only_to_launch: bool = False) -> Record:
        """Take the run as far as it can go without waiting, from `record` if the caller has just read it."""
        record = record or self._backend.load(self._run)
        while not record.phase.final and not (only_to_launch and record.attempt.step == "training"):
            try:
                following = self._advance(record)
                if following == record:
                    break
                before, record = record, self._backend.save(following)
            except Conflict:
                record = self._backend.load(self._run, fresh=True)
                continue
            if record.phase.final:
                self._drop(record, *(f"collect{number or ''}" for number in range(COLLECT_TRIES)))
            elif (record.attempt.number, record.attempt.step) == (before.attempt.number, before.attempt.step):
                break
        return record

    def _advance(self, record: Record) -> Record:
        match record.attempt.step:
            case "staging":
                return transitions.interrupted(record, now()) or self._stage(record)
            case "launching":
                return transitions.interrupted(record, now()) or self._launch(record)
            case "training":
                return self._train(record)
            case "stopping":
                return self._stop(record)
            case _:
                return self._collect(record)

    def _task(self, record: Record, name: str, task: Task) -> TaskState:
        return self._backend.task(f"{record.attempt_name}-{name}", task, record.job.workspace, record)

    def _drop(self, record: Record, *names: str) -> bool:
        if not self._backend.can_run_tasks(record.job):
            return True
        gone = [self._backend.drop_task(f"{record.attempt_name}-{name}", record) for name in names]
        return all(gone)

    def _stage(self, record: Record) -> Record:
        if now() < record.attempt.not_before:
            return record
        waiting = []
        for name, task in tasks.before_launch(record).items():
            try:
                state = self._task(record, name, task)
            except BadInput as error:
                return transitions.failed(record, "refused", str(error), now(), name)
            if state.result is None:
                doing = "looking for checkpoints" if name == "restore" else f"staging the {name}"
                waiting.append(f"{doing} ({state.detail})" if state.detail else doing)
            elif state.result.error is not None:
                message = state.result.error if name == "restore" else f"{name}: {state.result.error}"
                return transitions.failed(record, "staging-failed", message, now(), name)
            elif name == "restore":
                damaged = state.result.value.get("damaged", ())
                record = record.with_warning(*(f"Skipped a damaged checkpoint: {why}" for why in damaged))
                record = _noted_leftovers(record, state.result.value.get("checkpoint"))
            elif name not in record.inputs:
                staged = tasks.staged_input(self._backend, record.job.workspace, state.result.value)
                record = record.changed(inputs={**record.inputs, name: staged})
        if waiting:
            return record.changed(detail=", ".join(waiting))
        return record.with_attempt(step="launching", launched=now())

    def _launch(self, record: Record) -> Record:
        if self._backend.load(self._run, fresh=True).revision != record.revision:
            raise Conflict(f"The record of {self._run} has changed.")
        try:
            self._backend.start(record)
            if self._is_followed(record):
                self._task(record, "follow", tasks.upload(record))
        except BadInput as error:
            return transitions.failed(record, "refused", str(error), now())
        finally:
            self._undo_if_overtaken(record)
        return record.with_attempt(step="training")

    def _undo_if_overtaken(self, record: Record) -> None:
        """Another process may have ended this attempt, or deleted the run, while it was being started here."""
        with suppress(RunNotFound):
            newest = self._backend.load(self._run, fresh=True)
            same = (newest.uid, newest.attempt.number) == (record.uid, record.attempt.number)
            if same and newest.attempt.step in ("launching", "training"):
                return
            if newest.uid != record.uid:
                return  # The names now belong to a new run; the old one's objects went with its record.
        self._backend.stop(record)
        self._drop(record, "follow")

    def _train(self, record: Record) -> Record:
        seen = self._backend.observe(record)
        record = transitions.observed(record, seen, now())
        if record.attempt.step != "training":
            return record
        if time.monotonic() >= self._log_due:
            self._log_due = time.monotonic() + LOG_INTERVAL
            record = self._with_log(record)
        return self._keep_following(record) if time.monotonic() >= self._follower_due else record

    def _with_log(self, record: Record) -> Record:
        """What the lines since the last look say: metrics, and whether a start resumed."""
        events: list[Event] = []

        def new_lines() -> Iterator[LogLine]:
            for line, cursor in self._backend.logs(record, self._log_cursor):
                self._log_cursor = cursor
                if (event := parse_event(line)) and event.name in ("skipped", "resume"):
                    events.append(event)
                yield line._replace(rank=line.rank or 0) if record.job.manifest else line  # Its lines may have no tag.

        return upload_status.with_fresh_starts(
            record.changed(metrics=last_metrics(new_lines(), record.metrics)), events
        )

    def _is_followed(self, record: Record) -> bool:
        """With no store too, since the digests of checkpoints are noted as they appear."""
        job = record.job
        return bool(job.checkpoints.to) or (self._backend.can_run_tasks(job) and not job.manifest)

    def _keep_following(self, record: Record) -> Record:
        """An uploader that has died is dropped, and the next look starts another: later if it keeps dying."""
        self._follower_due = time.monotonic() + FOLLOWER_INTERVAL
        if not self._is_followed(record):
            return record
        state = self._task(record, "follow", tasks.upload(record))
        if state.result is None or state.result.error is None:
            return upload_status.heard(record, state.detail, now())
        if self._drop(record, "follow"):
            self._deaths = [*(when for when in self._deaths if time.monotonic() - when < 300), time.monotonic()]
            self._follower_due += min(2 ** (len(self._deaths) - 1) - 1, 60)
        what = "Uploading" if record.job.checkpoints.to else "Noting the digests of"
        return record.with_warning(f"{what} checkpoints stopped, and is being started again: {state.result.error}")

    def _stop(self, record: Record) -> Record:
        if not self._backend.stop(record) or not self._drop(record, *tasks.before_launch(record), "follow"):
            return record
        self._log_cursor = ""
        record = self._with_log(record)
        number = record.attempt.number
        lines = sample((line for line, _ in self._backend.logs(record) if line.attempt == number), EVIDENCE_BYTES)
        return completion.concluded(record, lines, now())

    def _collect(self, record: Record) -> Record:
        attempt = record.attempt
        if record.ever_launched and not attempt.announced and self._backend.can_run_tasks(record.job):
            name = f"collect{attempt.collect_failures or ''}"
            try:
                state = self._task(record, name, tasks.collect(record, record.job.checkpoints))
            except BadInput as error:
                return self._finish(completion.not_collected(record, str(error), now()))
            if state.result is None:
                failure = upload_status.failure_in(state.detail)
                if not (failure and record.cancel is not None):
                    progress_line = "the store is failing" if failure else state.detail
                    return completion.collecting(upload_status.heard(record, state.detail, now()), progress_line)
                record = completion.not_collected(record, failure, now())  # Whoever cancelled is waiting.
            elif state.result.error is None:
                record = tasks.with_collection(record, self._backend, state.result.value)
                if failure := state.result.value.get("error"):
                    record = completion.not_collected(record, failure, now())
            elif state.result.bad_input or attempt.collect_failures + 1 >= COLLECT_TRIES:
                record = completion.not_collected(record, state.result.error, now())
            else:
                return record.with_attempt(collect_failures=attempt.collect_failures + 1)
        return self._finish(record)

    def _finish(self, record: Record) -> Record:
        """One waiter claims the webhook. If it dies before the run is marked over, another posts it again."""
        number, claimed = record.attempt.number, record.attempt.announced
        if record.job.webhook and number not in self._announced:
            if claimed and now() - claimed < WEBHOOK_PATIENCE:
                return record
            record = self._backend.save(record.with_attempt(announced=now()))
            self._announced[number] = webhook.notify(
                completion.finished(record, now()), call=partial(self._call, record)
            )
        warning = self._announced.get(number)
        return completion.finished(record.with_warning(warning) if warning else record, now())

    def _call(
        self, record: Record, operation: str, arguments: dict[str, Any], *, workspace: str | None, secret: str
    ) -> None:
        task = Task("call", operation=operation, arguments=arguments, secret=secret)
        run_standalone_task(
            self._backend, task, workspace, limit=WEBHOOK_PATIENCE.total_seconds() * 3 / 4, job=record.job
        )


def _noted_leftovers(record: Record, checkpoint: str | None) -> Record:
    if not checkpoint or record.attempt.number > 1 or record.job.resume_from or record.phase != Phase.STARTING:
        return record
    return record.with_warning(
        f"This run goes on from {checkpoint}, which a deleted run with the same key left behind. "
        "Use a new key to start afresh."
    )
