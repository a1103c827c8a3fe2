"""The reconcile loop of a run. It is level-triggered: several processes may run it at once, and any may die.

    staging -> launching -> training -> stopping -> collecting -> over
       ^--------------- a restart ----------'

Each step acts on what the record says and returns the next record, which is saved by compare-and-swap.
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
from mpiflow_initializers.retries import Backoff
from mpiflow_initializers.tasks.spec import Task

COLLECT_TRIES = 3
EVIDENCE_BYTES = 1 << 20
LOG_INTERVAL = 30.0
UPLOADER_INTERVAL = 1.0
WEBHOOK_TIMEOUT = timedelta(minutes=2)
UPLOADER_NAME = "follow"
"""The suffix of the upload task's Job. Under another name, a run that is live in an upgrade would get two uploaders."""


def now() -> datetime:
    return datetime.now(UTC)


class Reconciler:
    """Reconciles one run. Its attributes are only caches and timers; the state is in the record."""

    def __init__(self, backend: Backend, run: str) -> None:
        self._backend = backend
        self._run = run
        self._log_cursor = ""
        self._log_due = self._uploader_due = 0.0
        self._uploader_backoff = Backoff(1, 60)
        self._uploader_failed = 0.0
        self._webhook_warnings: dict[int, str | None] = {}

    def update(self, change: Callable[[Record], Record]) -> Record:
        """Apply a change to the newest record, and retry on a conflict."""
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

    def drive(self, record: Record, *, in_background: bool) -> Record:
        """Reconcile in this process, or make sure that the backend's background driver does."""
        if in_background:
            self._backend.keep_driven(record)
        elif (record := self.reconcile(record)).phase.final:
            self._backend.release(self._run)
        return record

    def reconcile(self, record: Record | None = None, *, only_to_launch: bool = False) -> Record:
        """Take the run as far as it can go without waiting, from `record` if the caller has just read it."""
        record = record or self._backend.load(self._run)
        while not record.phase.final and not (only_to_launch and record.attempt.step == "training"):
            try:
                advanced = self._advance(record)
                if advanced == record:
                    break
                before, record = record, self._backend.save(advanced)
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
                return transitions.cancel_or_expire(record, now()) or self._stage(record)
            case "launching":
                return transitions.cancel_or_expire(record, now()) or self._launch(record)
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
                return transitions.fail(record, "refused", str(error), now(), name)
            if state.result is None:
                doing = "looking for checkpoints" if name == "restore" else f"staging the {name}"
                waiting.append(f"{doing} ({state.detail})" if state.detail else doing)
            elif state.result.error is not None:
                message = state.result.error if name == "restore" else f"{name}: {state.result.error}"
                return transitions.fail(record, "staging-failed", message, now(), name)
            elif name == "restore":
                damaged = state.result.value.get("damaged", ())
                record = record.with_warning(*(f"Skipped a damaged checkpoint: {why}" for why in damaged))
                record = _warn_of_leftovers(record, state.result.value.get("checkpoint"))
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
            if self._has_uploader(record):
                self._task(record, UPLOADER_NAME, tasks.upload(record))
        except BadInput as error:
            return transitions.fail(record, "refused", str(error), now())
        finally:
            self._undo_if_superseded(record)
        return record.with_attempt(step="training")

    def _undo_if_superseded(self, record: Record) -> None:
        """Another process may have ended this attempt, or deleted the run, while it was being started here."""
        with suppress(RunNotFound):
            newest = self._backend.load(self._run, fresh=True)
            same = (newest.uid, newest.attempt.number) == (record.uid, record.attempt.number)
            if same and newest.attempt.step in ("launching", "training"):
                return
            if newest.uid != record.uid:
                return  # The names now belong to a new run; the old one's objects went with its record.
        self._backend.stop(record)
        self._drop(record, UPLOADER_NAME)

    def _train(self, record: Record) -> Record:
        seen = self._backend.observe(record)
        record = transitions.apply_observation(record, seen, now())
        if record.attempt.step != "training":
            return record
        if time.monotonic() >= self._log_due:
            self._log_due = time.monotonic() + LOG_INTERVAL
            record = self._read_log(record)
        return self._check_uploader(record) if time.monotonic() >= self._uploader_due else record

    def _read_log(self, record: Record) -> Record:
        """Take metrics and resume events from the lines that are new since the last call."""
        events: list[Event] = []

        def new_lines() -> Iterator[LogLine]:
            for line, cursor in self._backend.logs(record, self._log_cursor):
                self._log_cursor = cursor
                if (event := parse_event(line)) and event.name in ("skipped", "resume"):
                    events.append(event)
                yield line._replace(rank=line.rank or 0) if record.job.manifest else line  # Its lines may have no tag.

        return upload_status.warn_of_fresh_starts(
            record.changed(metrics=last_metrics(new_lines(), record.metrics)), events
        )

    def _has_uploader(self, record: Record) -> bool:
        """A job with no store has one too, which records its checkpoints' digests."""
        job = record.job
        return bool(job.checkpoints.to) or (self._backend.can_run_tasks(job) and not job.manifest)

    def _check_uploader(self, record: Record) -> Record:
        """Delete a failed uploader, so that the next check starts another. Back off if it keeps failing."""
        self._uploader_due = time.monotonic() + UPLOADER_INTERVAL
        if not self._has_uploader(record):
            return record
        state = self._task(record, UPLOADER_NAME, tasks.upload(record))
        if state.result is None or state.result.error is None:
            return upload_status.with_upload_state(record, state.detail, now())
        if self._drop(record, UPLOADER_NAME):
            if time.monotonic() - self._uploader_failed > 300:
                self._uploader_backoff.reset()
            self._uploader_failed = time.monotonic()
            self._uploader_due = self._uploader_failed + self._uploader_backoff.delay()
        what = "Uploading" if record.job.checkpoints.to else "Noting the digests of"
        return record.with_warning(f"{what} checkpoints stopped, and is being started again: {state.result.error}")

    def _stop(self, record: Record) -> Record:
        if not self._backend.stop(record) or not self._drop(record, *tasks.before_launch(record), UPLOADER_NAME):
            return record
        self._log_cursor = ""
        record = self._read_log(record)
        number = record.attempt.number
        lines = sample((line for line, _ in self._backend.logs(record) if line.attempt == number), EVIDENCE_BYTES)
        return completion.restart_or_collect(record, lines, now())

    def _collect(self, record: Record) -> Record:
        attempt = record.attempt
        if not record.ever_launched or attempt.announced or not self._backend.can_run_tasks(record.job):
            return self._finish(record)
        name = f"collect{attempt.collect_failures or ''}"
        try:
            state = self._task(record, name, tasks.collect(record, record.job.checkpoints))
        except BadInput as refusal:
            return self._finish(record, collect_error=str(refusal))
        if (result := state.result) is None:
            failure = upload_status.failure_in(state.detail)
            if failure and record.cancel is not None:  # Whoever cancelled is waiting.
                return self._finish(record, collect_error=failure)
            record = upload_status.with_upload_state(record, state.detail, now())
            return completion.to_collecting(record, "the store is failing" if failure else state.detail)
        if result.error is None:
            return self._finish(tasks.with_collection(record, self._backend, result.value), result.value.get("error"))
        if result.bad_input or attempt.collect_failures + 1 >= COLLECT_TRIES:
            return self._finish(record, collect_error=result.error)
        return record.with_attempt(collect_failures=attempt.collect_failures + 1)

    def _finish(self, record: Record, collect_error: str | None = None) -> Record:
        """One client claims the webhook. If it dies before the run is marked over, another posts it again."""
        if collect_error:
            record = completion.collection_failed(record, collect_error, now())
        number, claimed = record.attempt.number, record.attempt.announced
        if record.job.webhook and number not in self._webhook_warnings:
            if claimed and now() - claimed < WEBHOOK_TIMEOUT:
                return record
            record = self._backend.save(record.with_attempt(announced=now()))
            self._webhook_warnings[number] = webhook.notify(
                completion.to_final_phase(record, now()), call=partial(self._call, record)
            )
        warning = self._webhook_warnings.get(number)
        return completion.to_final_phase(record.with_warning(warning) if warning else record, now())

    def _call(
        self, record: Record, operation: str, arguments: dict[str, Any], *, workspace: str | None, secret: str
    ) -> None:
        task = Task("call", operation=operation, arguments=arguments, secret=secret)
        run_standalone_task(
            self._backend, task, workspace, limit=WEBHOOK_TIMEOUT.total_seconds() * 3 / 4, job=record.job
        )


def _warn_of_leftovers(record: Record, checkpoint: str | None) -> Record:
    if not checkpoint or record.attempt.number > 1 or record.job.resume_from or record.phase != Phase.STARTING:
        return record
    return record.with_warning(
        f"This run goes on from {checkpoint}, which a deleted run with the same key left behind. "
        "Use a new key to start afresh."
    )
