"""A handle on one run. It reads and asks, and holds no state, so another process can get the same run."""

import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from subprocess import CompletedProcess
from typing import Any, overload

from mpiflow import report
from mpiflow.backends.base import Backend
from mpiflow.diagnosis import with_ranks
from mpiflow.errors import (
    BadInput,
    Conflict,
    JobCancelled,
    JobFailed,
    MpiflowError,
    NoController,
    ReadOnly,
    RunNotFound,
    Unavailable,
    WaitTimeout,
)
from mpiflow.integrations import registry
from mpiflow.lifecycle import debugging, registration_request, tasks, upload_status
from mpiflow.lifecycle.log_reading import LogFilter, LogReader
from mpiflow.lifecycle.standalone_tasks import OUTAGE_LIMIT
from mpiflow.lifecycle.submission import ask
from mpiflow.lifecycle.updates import LINES_PER_UPDATE, Update, next_update
from mpiflow.model.record import Recollection, Record
from mpiflow.model.requests import Request
from mpiflow.model.series import Series
from mpiflow.model.stacks import Stacks
from mpiflow.model.status import Collection, Downloaded, LogLine, Phase, Registration, RunStatus, Verified
from mpiflow.model.views import LogPage, RunView, run_view
from mpiflow_initializers.retries import Backoff

REMINDER_SECONDS = 60
_STILL_WAITING = "warning: still waiting: "

log = logging.getLogger("mpiflow")

OnLog = Callable[[str], object]


class Run:
    def __init__(
        self,
        backend: Backend,
        record: Record,
        lease: timedelta | None = None,
        *,
        cursor: str = "",
        guard: Callable[[Record], None] | None = None,
    ):
        """This handle renews the run's `lease` as it reads. Following starts at `cursor` unless it is given one.

        `guard` sees the record that a cancel or a deletion would change, and raises to prevent that.
        """
        self._guard = guard
        self.id = record.id
        self._backend = backend
        self._lease = lease
        self._first_cursor = cursor
        self._last = record
        self._backoff = Backoff(2, 30)
        self._outage_delay = 0.0
        self._renewal_due = self._reminder_due = float("-inf")

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def record(self) -> Record:
        """The record as it is stored."""
        return self._backend.load(self.id, fresh=True)

    def status(self) -> RunStatus:
        return status_of(self._backend, self._read())

    def view(self, *, ranks: bool = False) -> RunView:
        """The status, the job and the run's past. `ranks` reads the log too, to add how each rank fared."""
        status = self.status()
        view = run_view(self._last, datetime.now(UTC)).model_copy(update={"warnings": status.warnings})
        if not ranks:
            return view
        with self._backend.hold(self.id):
            return with_ranks(view, self._lines())

    def poll(self, cursor: str = "") -> Update:
        """The status, and the lines since `cursor`. An outage is a line, not an error."""
        try:
            undriven = self._undriven(record := self._read())
            update = next_update(self._backend, record, cursor or self._first_cursor)
        except Unavailable as error:
            self._outage_delay = self._backoff.delay()
            stale = self._last.changed(history=self._last.history[:-1]) if self._last.phase.final else self._last
            return Update(stale.status(), [f"{self.id}: still waiting: {error}"], cursor)
        self._outage_delay = 0.0
        self._backoff.reset()
        if update.status.phase.final:
            self._backend.release(self.id)
        if not undriven:
            return update
        return Update(record.with_warning(undriven).status(), [*update.lines, *self._remind(undriven)], update.cursor)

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
        import asyncio  # Slow to import, and no command needs it.

        def poll() -> Update:
            with self._backend.hold(self.id):  # The thread may outlast a cancelled task's own hold.
                return self.poll(cursor)

        (held := ExitStack()).enter_context(self._backend.hold(self.id))
        try:
            while True:
                yield (update := await asyncio.to_thread(poll))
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
                self.cancel("Interrupted by Ctrl-C.", wait=False)  # First, since the terminal may be gone.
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

    def logs(
        self,
        worker: int | None = None,
        rank: int | None = None,
        follow: bool = False,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        attempt: int | None = None,
        tail: int | None = None,
    ) -> Iterator[LogLine]:
        """The lines of every attempt, or only those that match. `tail` starts at that many from the end."""
        wanted = LogFilter(attempt, worker, rank, since, until)
        reader = LogReader(self._backend, wanted)
        with self._backend.hold(self.id):
            while True:
                with suppress(*([Unavailable] if follow else [])):
                    self.status()
                    if follow and (undriven := self._undriven(self._last)) and (reminder := self._remind(undriven)):
                        log.warning("%s", *reminder)
                    over = not follow or wanted.is_past(self._last, datetime.now(UTC))
                    lines, tail = reader.lines(self._last, tail), None
                    yield from lines
                    if over:
                        return
                time.sleep(self._backend.poll_interval)

    def log_page(
        self,
        cursor: str = "",
        *,
        limit: int = 1000,
        tail: int | None = None,
        attempt: int | None = None,
        worker: int | None = None,
        rank: int | None = None,
    ) -> LogPage:
        """At most `limit` of the lines that follow `cursor`: the first ones, or with `tail` that many of the last."""
        reader = LogReader(self._backend, LogFilter(attempt, worker, rank), cursor)
        with self._backend.hold(self.id):
            return reader.page(self._read(), limit, tail)

    @overload
    def series(self, metric: None = None) -> list[Series]: ...

    @overload
    def series(self, metric: str) -> Series: ...

    def series(self, metric: str | None = None) -> list[Series] | Series:
        """The history so far of one metric, or a list of them all, over all attempts."""
        with self._backend.hold(self.id):
            found = {series.name: series for series in self._backend.series(self._read())}
        if metric is None:
            return list(found.values())
        if metric not in found:
            advice = f"Choose one of: {', '.join(found)}." if found else 'Print lines like {"step": 1, "loss": 0.5}.'
            raise BadInput(f"Run {self.id} has printed no metric named {metric!r}. {advice}")
        return found[metric]

    def stacks(self) -> Stacks:
        """Where each rank is now, and which one differs from the others."""
        return debugging.stacks(self._backend, self.record())

    def exec(
        self, command: Sequence[str] = (), *, worker: int = 0, input: bytes | None = None, attach: bool = False
    ) -> CompletedProcess[bytes]:
        """Run a command in a worker, with the ranks' environment, and give its exit code and output.

        With `attach` it has this process's stdin, stdout and stderr instead. With no command it is a shell.
        """
        return debugging.run_command(self._backend, self.record(), command, worker, input, attach=attach)

    def cancel(
        self, reason: str = "Cancelled on request.", *, owner: str | None = None, wait: bool = True
    ) -> RunStatus:
        """Stop the ranks, and collect what they saved. With `owner`, only if nobody has taken the run over since."""

        def decide(record: Record) -> Request | None:
            if self._guard:
                self._guard(record)
            over = record.phase.final or record.cancel is not None
            return None if over or owner not in (None, record.owner) else Request(cancel=reason)

        self._last = ask(self._backend, self.id, decide)
        if self._guard:  # So that it learns of the cancel.
            self._guard(self._last)
        if not wait:
            return status_of(self._backend, self._last)
        try:
            return self._wait_until(lambda record: record.phase.final or record.cancel is None).status()
        except NoController as error:
            raise NoController(
                f"Run {self.id} will be cancelled once a controller is alive. To free its GPUs now, and collect "
                f"nothing more, delete it with --force. {error}"
            ) from None

    def delete(self, *, force: bool = False) -> None:
        """Cancel the run if it is live, then remove it. What is in its checkpoint store stays.

        Without `force`, a run is kept if the workspace has the only copy of something that was meant for its store.
        """
        with suppress(*([NoController] if force else [])):
            self.cancel("Deleted on request.")
        while True:
            with suppress(Conflict):
                return self._remove(self.record(), force)

    def _remove(self, record: Record, force: bool) -> None:
        if self._guard:
            self._guard(record)
        if not force and (why := record.uncollected):
            raise MpiflowError(
                f"Run {self.id} has ended, but was not deleted: its workspace holds the only copy of results that "
                f"were not collected ({why.rstrip('.')}). Once the store works, run {record.command('collect')}. "
                "To lose them, delete it with --force."
            )
        self._backend.delete(self.id, record.revision if self._guard else None)

    def collect(
        self, to: str | None = None, *, keep: int | None = None, secret: str | None = None, on_log: OnLog | None = None
    ) -> Collection:
        """Wait for the run's end, finish a collection that failed, and say what the run left.

        With `to`, copy its checkpoints, model and logs there.
        """
        for _ in self.follow():
            pass
        record = self._last
        store = tasks.store_for(record, Recollection(id="", to=to, keep=keep, secret=secret))
        collected = store == record.job.checkpoints and record.collection != Collection() and not record.uncollected
        untracked = bool(record.tracker.error) and not record.tracking_due  # A collection has MLflow tried again.
        if ((collected or not store.to) and not untracked) or not record.ever_launched:
            return record.collection
        asked = Recollection(id=secrets.token_hex(8), to=store.to, keep=store.keep, secret=store.secret)
        if (answer := self._recollect(asked, on_log)).error:
            stored = record.job.checkpoints.to and not record.uncollected
            what = "copied, and stay in its store" if stored else "collected, and stay in its workspace"
            raise (BadInput if answer.bad_input else MpiflowError)(
                f"The results of {self.id} could not be {what}. {answer.error}"
            )
        return self._last.collection

    def register(
        self,
        to: str | None = None,
        *,
        kind: str | None = None,
        name: str | None = None,
        secret: str | None = None,
        metrics: Mapping[str, float] | None = None,
        check: bool = True,
        on_log: OnLog | None = None,
    ) -> Registration:
        """Wait for the run's end, and make its model a version in a registry. A repeat finds the same version.

        What is not given is as in the last try, or the job's `register`. `metrics` are added to the run's own.
        This waits for one try, and with `check` raises if that fails. A registry that is down is then tried again
        with no client.
        """
        given = {"to": to, "kind": kind, "name": name, "secret": secret}
        self._last = self.record()
        asked = registration_request.wanted(self._last, given, metrics or {})
        if on_log and not self._last.phase.final:
            on_log(f"{self.id} has not ended yet. Waiting for it ...")
        registry.model_of(self._wait_until(lambda record: record.phase.final))
        is_free, sent = registration_request.may_replace, False

        def decide(record: Record) -> Request | None:
            nonlocal sent
            sent = is_free(record)
            return Request(register=asked) if sent else None

        while not (answer := self._wait_until(is_free).registration) or answer.id != asked.id:
            self._last = ask(self._backend, self.id, decide)
            if sent and (self._last.registration and self._last.registration.id) != asked.id:
                raise MpiflowError(
                    "The cluster dropped the request to register. Ask an admin to apply runtimes/ again."
                )
        if check and (problem := self._last.registration_problem):
            raise (Unavailable if answer.state == "pending" else BadInput)(f"{self.id}: {problem}")
        return answer.shown()

    def download(
        self, dest: str | os.PathLike[str], *, checkpoint: str | None = None, logs: bool = False, replace: bool = False
    ) -> Downloaded:
        """Copy the model, a checkpoint (by name or step, or `latest`) or the logs into a folder, and verify them.

        A repeat continues. With `replace`, an earlier download in that folder is given up, with any edits to it.
        """
        from mpiflow.lifecycle import downloads

        return downloads.download(self._backend, self.record(), dest, checkpoint, logs, replace)

    def verify(self) -> Verified:
        """Read the model where the status says that it is, and check each file's SHA-256. Nothing is kept."""
        from mpiflow.lifecycle import downloads

        return downloads.verify(self._backend, self.record())

    def list_checkpoints(self) -> list[dict[str, Any]]:
        """Every checkpoint in the run's store, or else in its workspace, newest first. The status has only a few."""
        from mpiflow.lifecycle import downloads

        return downloads.list_checkpoints(self._backend, self.record())

    def _recollect(self, asked: Recollection, on_log: OnLog | None) -> Recollection:
        """One request is served at a time. One whose store is failing gives way to the next."""
        shown = ""

        def is_free(record: Record) -> bool:
            failing = record.recollection and upload_status.failure_in(record.recollection.detail)
            return record.phase.final and (not record.recollecting or bool(failing))

        def is_answered(record: Record) -> bool:
            nonlocal shown
            if not (current := record.recollection) or current.id != asked.id:
                return True
            if on_log and current.detail and current.detail != shown:
                on_log(shown := current.detail)
            return current.state == "done"

        while True:
            self._wait_until(is_free)
            self._last = ask(self._backend, self.id, lambda r: Request(collect=asked) if is_free(r) else None)
            if (answer := self._wait_until(is_answered).recollection) and answer.id == asked.id:
                return answer
            if upload_status.failure_in(shown):
                return asked.model_copy(update={"error": shown})

    def dashboard_url(self) -> str | None:
        """The run's page, if the site has set `dashboard_url`."""
        return self._backend.dashboard_url(self.id)

    def report_html(self) -> str:
        return self._report(report.render_html)

    def report_markdown(self) -> str:
        return self._report(report.render_markdown)

    def _report(self, render: Callable[[RunView, Iterator[LogLine], list[Series]], str]) -> str:
        with self._backend.hold(self.id):
            return render(self.view(), self._lines(), self._backend.series(self._last))

    def _lines(self) -> Iterator[LogLine]:
        return (line for line, _ in self._backend.logs(self._last) if not line.from_event_file)

    def _read(self) -> Record:
        self._last = self._backend.load(self.id)
        if (lease := self._lease) and not self._last.phase.final and time.monotonic() >= self._renewal_due:
            with suppress(ReadOnly):
                self._last = ask(self._backend, self.id, lambda r: None if r.phase.final else Request(lease=lease))
            self._renewal_due = time.monotonic() + lease.total_seconds() / 3
        return self._last

    def _wait_until(self, done: Callable[[Record], bool]) -> Record:
        """Waits out an outage of the API, but not the lack of a controller."""
        self._backoff.reset()
        with self._backend.hold(self.id):
            while not done(self._last):
                try:
                    self._backend.ensure_driven(self._last, patient=True)
                    time.sleep(self._backend.poll_interval)
                    self._read()
                except Unavailable:
                    if not self._backoff.wait(OUTAGE_LIMIT):
                        raise
                else:
                    self._backoff.reset()
        return self._last

    def _undriven(self, record: Record) -> str | None:
        try:
            if not record.idle:
                self._backend.ensure_driven(record)
        except NoController as error:
            return str(error)
        return None

    def _remind(self, undriven: str) -> list[str]:
        """A line, once a minute."""
        if time.monotonic() < self._reminder_due:
            return []
        self._reminder_due = time.monotonic() + REMINDER_SECONDS
        return [f"{self.id}: {_STILL_WAITING}{undriven}"]

    def _pause(self, update: Update) -> float:
        if self._outage_delay:
            return self._outage_delay
        return 0 if len(update.lines) > LINES_PER_UPDATE / 2 else self._backend.poll_interval

    def _show(self, update: Update, on_log: OnLog | None, began: float, timeout: float | None) -> None:
        for line in update.lines:
            if on_log:
                on_log(line)
            elif line.startswith(f"{self.id}: {_STILL_WAITING}"):
                log.warning("%s", line)
        if timeout is not None and not update.status.phase.final and time.monotonic() - began > timeout:
            raise WaitTimeout(
                f"Run {self.id} is still {update.status.phase} after {timeout:g} s of waiting, and goes on. "
                "Wait again, or cancel it."
            )


def status_of(backend: Backend, record: Record, on_error: Callable[[MpiflowError], object] | None = None) -> RunStatus:
    """With a warning if nothing drives the run."""
    try:
        if not record.idle:
            backend.ensure_driven(record)
    except RunNotFound:
        pass
    except MpiflowError as error:
        record = record.with_warning(str(error))
        if on_error:
            on_error(error)
    return record.status()


def result_of(status: RunStatus) -> RunStatus:
    """Raises `JobFailed` for a run that ended without success."""
    if status.diagnosis is None:
        return status
    error = JobCancelled if status.phase == Phase.CANCELLED else JobFailed
    raise error(report.failure_text(status), status, status.diagnosis)
