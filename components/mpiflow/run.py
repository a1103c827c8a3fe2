"""A handle on one run. All state is in the record, so another process can get the same run and continue."""

import asyncio
import heapq
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta

from mpiflow import report
from mpiflow.backends.base import Backend
from mpiflow.errors import (
    BadInput,
    Conflict,
    JobCancelled,
    JobFailed,
    MpiflowError,
    ReadOnly,
    RunNotFound,
    Unavailable,
    WaitTimeout,
)
from mpiflow.lifecycle import completion, tasks
from mpiflow.lifecycle.reconcile import Reconciler, now
from mpiflow.lifecycle.standalone_tasks import run_standalone_task
from mpiflow.lifecycle.updates import LINES_PER_UPDATE, Update, next_update
from mpiflow.model.record import Record
from mpiflow.model.status import Collection, LogLine, Phase, RunStatus
from mpiflow_initializers.retries import Backoff

OnLog = Callable[[str], object]


class Run:
    def __init__(self, backend: Backend, record: Record, lease: timedelta | None = None, hand_over: bool = True):
        self.id = record.id
        self._backend = backend
        self._reconciler = Reconciler(backend, record.id)
        self._lease = lease
        self._has_driver = hand_over and backend.drives_runs
        self._last = record
        self._backoff = Backoff(2, 30)
        self._outage_delay = 0.0
        self._only_reads = False
        self._first_cursor = ""

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def record(self) -> Record:
        """The record as it is stored."""
        return self._backend.load(self.id, fresh=True)

    def step(self) -> RunStatus:
        """Renew the lease, and take the run as far as it can go without waiting."""
        return self._step().status()

    def _launch(self) -> None:
        """Reconcile a run that was just submitted until it is launched or has to wait."""
        if self._has_driver:
            self.step()
        else:
            self._last = self._reconciler.reconcile(self._last, only_to_launch=True)

    def status(self) -> RunStatus:
        """The run now. For a caller who may only read, it is the run as it was last recorded."""
        try:
            return self.step()
        except (RunNotFound, Unavailable):
            raise
        except MpiflowError as error:
            self._last = self.record()
            return (self._last if isinstance(error, BadInput) else self._last.with_warning(str(error))).status()

    def poll(self, cursor: str = "") -> Update:
        """One step, and the lines since `cursor`. An outage is a line, not an error."""
        try:
            update = next_update(self._backend, self._step_or_read(), cursor or self._first_cursor)
        except Unavailable as error:
            self._outage_delay = self._backoff.delay()
            stale = self._last.changed(history=self._last.history[:-1]) if self._last.phase.final else self._last
            return Update(stale.status(), [f"{self.id}: still waiting: {error}"], cursor)
        self._outage_delay = 0.0
        self._backoff.reset()
        if update.status.phase.final:
            self._backend.release(self.id)
        return update

    def follow(self, cursor: str = "") -> Iterator[Update]:
        """Updates until the run is over. Leaving the loop leaves the run going."""
        with self._backend.hold(self.id):
            while True:
                yield (update := self.poll(cursor))
                if update.status.phase.final:
                    return
                cursor = update.cursor
                time.sleep(self._pause(update))

    async def follow_async(self, cursor: str = "") -> AsyncIterator[Update]:
        (held := ExitStack()).enter_context(self._backend.hold(self.id))
        try:
            while True:
                yield (update := await asyncio.to_thread(self.poll, cursor))
                if update.status.phase.final:
                    return
                cursor = update.cursor
                await asyncio.sleep(self._pause(update))
        finally:
            await asyncio.to_thread(held.close)

    def wait(
        self,
        on_log: OnLog | None = None,
        *,
        cursor: str = "",
        timeout: float | None = None,
        cancel_on_interrupt: bool = True,
    ) -> RunStatus:
        """The status of a run that succeeded; otherwise raises `JobFailed`. Ctrl-C cancels the run."""
        began = time.monotonic()
        try:
            for update in self.follow(cursor):
                cursor = update.cursor
                self._show(update, on_log, began, timeout)
        except KeyboardInterrupt:
            if cancel_on_interrupt:
                if on_log:
                    on_log(f"{self.id}: cancelling; the ranks get their grace period to save")
                self.cancel("Interrupted by Ctrl-C.")
                self._show(self.poll(cursor), on_log, began, None)
            raise
        return result_of(update.status)

    async def wait_async(
        self, on_log: OnLog | None = None, *, cursor: str = "", timeout: float | None = None
    ) -> RunStatus:
        """As `wait`. Cancelling the asyncio task leaves the run going."""
        began = time.monotonic()
        async for update in self.follow_async(cursor):
            self._show(update, on_log, began, timeout)
        return result_of(update.status)

    def wait_for_launch(self, on_log: OnLog | None = None) -> RunStatus:
        """Wait until the training needs no client to start: on a cluster, that is once the inputs are staged."""
        for update in self.follow():
            self._show(update, on_log, 0, None)
            if self._has_driver or self._last.attempt.step == "training":
                break
        return update.status

    def logs(
        self,
        worker: int | None = None,
        rank: int | None = None,
        follow: bool = False,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[LogLine]:
        """The lines of every attempt, or only those of one worker, rank or span of time."""
        job = self._last.job
        first, last = since.timestamp() if since else 0, until.timestamp() if until else math.inf
        for name, number, count in (("worker", worker, job.workers), ("rank", rank, job.world_size)):
            if number is not None and not 0 <= number < count:
                raise BadInput(f"Run {self.id} has no {name} {number}. Choose one from 0 to {count - 1}.")
        cursor, noted = "", 0.0
        with self._backend.hold(self.id):
            while True:
                with suppress(*([Unavailable] if follow else [])):
                    final = self.status().phase.final
                    notes = [(line, "") for note in self._last.notes if (line := note.line()).time > noted]
                    noted = notes[-1][0].time if notes else noted
                    lines = self._backend.logs(self._last, cursor)
                    for line, after in heapq.merge(lines, notes, key=lambda pair: pair[0].time):
                        cursor = after or cursor
                        on_worker = None if line.rank is None else line.rank // job.slots_per_worker
                        if rank in (None, line.rank) and worker in (None, on_worker) and first <= line.time <= last:
                            yield line
                    if final or not follow or time.time() > last:
                        return
                time.sleep(self._backend.poll_interval)

    def cancel(
        self, reason: str = "Cancelled on request.", *, owner: str | None = None, wait: bool = True
    ) -> RunStatus:
        """Stop the ranks, and collect what they saved. With `owner`, only if nobody has taken the run over since."""

        def with_cancel(record: Record) -> Record:
            if record.phase.final or record.cancel is not None or owner not in (None, record.owner):
                return record
            return record.changed(cancel=reason)

        record = self._reconciler.update(with_cancel)
        if record.cancel is None:
            return record.status()
        status = self.step()
        while wait and not status.phase.final and self._last.cancel is not None:
            time.sleep(self._backend.poll_interval)
            status = self.step()
        return status

    def delete(self, *, force: bool = False) -> None:
        """Cancel the run if it is live, then remove it. What is in its checkpoint store stays.

        Without `force`, a run is kept if the workspace has the only copy of something that was meant for its store.
        """
        self.cancel("Deleted on request.")
        if not force and (why := (record := self.record()).uncollected):
            raise MpiflowError(
                f"Run {self.id} has ended, but was not deleted: its workspace holds the only copy of results that "
                f"were not collected ({why.rstrip('.')}). Once the store works, run {record.command('collect')}. "
                "To lose them, delete it with --force."
            )
        self._backend.delete(self.id)

    def collect(
        self, to: str | None = None, *, keep: int | None = None, secret: str | None = None, on_log: OnLog | None = None
    ) -> Collection:
        """Wait for the run's end, finish a collection that failed, and say what the run left.

        With `to`, copy its checkpoints, model and logs there.
        """
        for _ in self.follow():
            pass
        record = self._last
        given = {"to": to, "keep": keep, "secret": secret}
        store = record.job.merged({"checkpoints": {k: v for k, v in given.items() if v is not None}}).checkpoints
        collected = store == record.job.checkpoints and record.collection != Collection() and not record.uncollected
        if collected or not store.to or not record.ever_launched:
            return record.collection
        value = run_standalone_task(
            self._backend, tasks.collect(record, store), record.job.workspace, on_log, job=record.job
        )
        if error := value.get("error"):
            raise MpiflowError(f"The results of {self.id} could not be collected, and stay in its workspace. {error}")

        def with_results(newest: Record) -> Record:
            return completion.after_late_collection(tasks.with_collection(newest, self._backend, value), now())

        return self._reconciler.update(with_results).collection

    def report_html(self) -> str:
        return self._report(report.render_html)

    def report_markdown(self) -> str:
        return self._report(report.render_markdown)

    def _report(self, render: Callable[[Record, Iterator[LogLine]], str]) -> str:
        with self._backend.hold(self.id):
            self.status()
            return render(self._last, (line for line, _ in self._backend.logs(self._last)))

    def _step(self) -> Record:
        self._last = self._backend.load(self.id)
        if self._last.phase.final:
            return self._last
        if (lease := self._lease) and (self._last.lease_until or now()) - now() < lease * 2 / 3:
            self._last = self._reconciler.update(lambda r: r if r.phase.final else r.changed(lease_until=now() + lease))
        self._last = self._reconciler.drive(self._last, in_background=self._has_driver)
        return self._last

    def _step_or_read(self) -> Record:
        """An account that may only read cannot reconcile the run, and gets the record as others write it."""
        if not self._only_reads:
            try:
                return self._step()
            except BadInput:
                if self._may_write():
                    raise
                self._only_reads = True
        self._last = self._backend.load(self.id)
        return self._last

    def _may_write(self) -> bool:
        try:
            with suppress(Conflict):
                self._backend.save(self.record())
        except ReadOnly:
            return False
        return True

    def _pause(self, update: Update) -> float:
        if self._outage_delay:
            return self._outage_delay
        return 0 if len(update.lines) > LINES_PER_UPDATE / 2 else self._backend.poll_interval

    def _show(self, update: Update, on_log: OnLog | None, began: float, timeout: float | None) -> None:
        if on_log:
            for line in update.lines:
                on_log(line)
        if timeout is not None and not update.status.phase.final and time.monotonic() - began > timeout:
            raise WaitTimeout(
                f"Run {self.id} is still {update.status.phase} after {timeout:g} s of waiting, and goes on. "
                "Wait again, or cancel it."
            )


def result_of(status: RunStatus) -> RunStatus:
    """Raises `JobFailed` for a run that ended without success."""
    if status.diagnosis is None:
        return status
    error = JobCancelled if status.phase == Phase.CANCELLED else JobFailed
    raise error(report.failure_text(status), status, status.diagnosis)
