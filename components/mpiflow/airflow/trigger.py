"""The trigger that waits for a run in the triggerer. Everything that can block runs in a thread."""

import asyncio
import gc
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from mpiflow.airflow.compat import HAS_TRIGGER_ON_KILL, BaseXCom, own_xcom
from mpiflow.airflow.hook import MPIFlowHook
from mpiflow.airflow.task_instance import address, current_state
from mpiflow.errors import RunNotFound, Unavailable

if TYPE_CHECKING:
    from mpiflow.client import Client
    from mpiflow.run import Run

CURSOR_KEY = "_mpiflow_log_cursor"
TIMED_OUT = "the Airflow task's execution_timeout passed"
# A scheduler that resumes a task before it has seen the deferring worker exit takes that exit for the end of the try,
# and fails it with "the task instance's state attribute is queued".
_MIN_DEFERRAL_SECONDS = 20
_MODULES = {
    "local": ("mpiflow.backends.local.backend",),
    "kubernetes": ("mpiflow.backends.kubernetes.backend", "airflow.providers.cncf.kubernetes.hooks.kubernetes"),
}
_LOADING = threading.Lock()
T = TypeVar("T")


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Before 3.3, a triggerer's link to Airflow works only from asgiref's threads, and a request on it that is
    cancelled halfway breaks it for every trigger.
    """
    return await asyncio.shield(sync_to_async(function, thread_sensitive=False)(*arguments))


@cache
def _load(backend: str) -> None:
    """Imports what a client needs, and exempts all that the process has loaded from garbage collection.

    A full collection stops every thread, and in a triggerer it spends a fifth of a second on modules and classes.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        for module in ("mpiflow.client", *_MODULES.get(backend, ())):
            import_module(module)
    finally:
        gc.freeze()
        if was_on:
            gc.enable()


def dump_cursor(try_id: str, cursor: str = "") -> dict[str, Any]:
    """The stored form of a try's position in the run's log."""
    return {"version": 1, "waiter": try_id, "cursor": cursor}


def load_cursor(stored: object, try_id: str) -> str:
    """Ignores another try's cursor, so that each try's log starts at the beginning."""
    return str(stored["cursor"]) if isinstance(stored, dict) and stored.get("waiter") == try_id else ""


@dataclass(kw_only=True, eq=False, repr=False)
class MPIJobTrigger(BaseTrigger):
    """Follows a run to its end, copying its output to the task's log.

    :param connection: `MPIFlowHook.arguments()`.
    :param mpi_run: The run's name.
    :param waiter: The id of the try that waits.
    :param owns: Whether that try owns the run, and so may cancel it. If not, the run need not exist yet.
    :param lease: Seconds for which each renewal keeps the run alive.
    :param deadline: When to cancel the run, in seconds since the epoch. Airflow does not apply `execution_timeout`
        to a deferred task.
    :param retry_interval: Seconds between checks for a run that cannot be reached or does not exist yet.
    """

    connection: dict[str, Any]
    mpi_run: str
    waiter: str
    owns: bool = False
    lease: float | None = None
    deadline: float | None = None
    retry_interval: float = 5

    def __post_init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._run: Run | None = None
        self._lease = None if self.lease is None else timedelta(seconds=self.lease)
        self._client: Client | None = None
        self._cursor = ""
        self._fired = False

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return "mpiflow.airflow.trigger.MPIJobTrigger", asdict(self)

    async def run(self) -> AsyncIterator[TriggerEvent]:
        earliest = time.monotonic() + _MIN_DEFERRAL_SECONDS
        limit = asyncio.timeout(None if self.deadline is None else self.deadline - time.time())
        try:
            async with limit:
                await self._follow()
        except TimeoutError:
            if not limit.expired():
                raise
            # Cancel now: the task may wait a long time for a worker to resume on.
            await in_thread(self._cancel, TIMED_OUT)
        except RunNotFound:
            pass  # The run was deleted. The operator gets the same error, and reports it.
        if self.trigger_id is not None:  # Only a triggerer sets it, and `airflow dags test` has no scheduler.
            await asyncio.sleep(earliest - time.monotonic())
        # The event holds all that the operator needs, because `airflow dags test` passes it nothing else.
        outcome = {"run": self.mpi_run, "cursor": self._cursor, "timed_out": limit.expired()}
        self._fired = True
        yield TriggerEvent(outcome | self._more_for_the_operator())  # type: ignore[no-untyped-call]

    def _more_for_the_operator(self) -> dict[str, Any]:
        return {}

    async def on_kill(self) -> None:
        # One call to one thread: Airflow cancels this coroutine after a second, but cannot stop a thread.
        await in_thread(lambda: self._cancel_unless_deferred(if_unknown=True))

    async def cleanup(self) -> None:
        """Before 3.3 this is all that Airflow calls, whether the task was stopped or the triggerer is stopping."""
        if not HAS_TRIGGER_ON_KILL and not self._fired:
            await in_thread(lambda: self._cancel_unless_deferred(if_unknown=False))

    async def _follow(self) -> None:
        self._cursor = await in_thread(self._saved_cursor)
        run = await self._find()
        async for update in run.follow_async(self._cursor):
            self._cursor = update.cursor
            if update.lines:
                await in_thread(self._log_lines, update.lines, update.cursor)

    async def _find(self) -> "Run":
        last_error = ""
        while True:
            try:
                return await in_thread(self._open)
            except (Unavailable, RunNotFound) as error:
                if self.owns and isinstance(error, RunNotFound):
                    raise
                if str(error) != last_error:
                    self.log.info("Still waiting: %s", last_error := str(error))
            await asyncio.sleep(self.retry_interval)

    def _open(self) -> "Run":
        if self._run is None:
            self._run = self._connect().get(self.mpi_run, lease=self._lease)
        return self._run

    def _connect(self) -> "Client":
        with _LOADING:
            _load(self.connection.get("backend", "kubernetes"))
        self._client = MPIFlowHook(**self.connection).get_conn()  # Others share it for as long as it is held.
        return self._client

    def _cancel_unless_deferred(self, *, if_unknown: bool) -> None:
        """A task that is still deferred has only lost this triggerer, and another takes the trigger over."""
        if not self.owns:
            return
        stopped = if_unknown
        if self.task_instance is not None:
            with suppress(Exception):
                stopped = current_state(self.task_instance) != "deferred"
        if stopped:
            self._cancel("its Airflow task was cleared, marked or timed out with its DAG run")

    def _cancel(self, reason: str) -> None:
        if not self.owns:
            return
        try:
            run = self._open()
            run.cancel(reason, owner=self.waiter, wait=False)
            if run.record().cancel == reason:
                self.log.info("Cancelled %s: %s.", self.mpi_run, reason)
        except (Unavailable, RunNotFound) as error:
            self.log.warning("Could not cancel %s: %s", self.mpi_run, error)

    def _saved_cursor(self) -> str:
        """A restarted triggerer starts the trigger again, and an XCom is the only state that a trigger can store."""
        if self.task_instance is None:
            return ""
        try:
            return load_cursor(own_xcom(CURSOR_KEY, address(self.task_instance)), self.waiter)
        except Exception as error:  # A trigger that fails cancels its run, and repeated lines are better than that.
            self.log.warning("Could not read the place in the log, so it starts from the top: %s", error)
            return ""

    def _log_lines(self, lines: list[str], cursor: str) -> None:
        for line in lines:
            self.log.info("%s", line)
        if self.task_instance is None:
            return
        try:
            BaseXCom.set(CURSOR_KEY, dump_cursor(self.waiter, cursor), **address(self.task_instance))
        except Exception as error:  # At worst some lines are repeated, so keep going.
            self.log.debug("Could not save the place in the log: %s", error)
