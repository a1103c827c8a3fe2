"""Waiting for a run in the triggerer. Everything that can block runs in a thread."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any, cast

from airflow.sdk.bases.xcom import BaseXCom
from airflow.triggers.base import BaseTrigger, TriggerEvent

from mpiflow.airflow.hook import MPIFlowHook
from mpiflow.airflow.run_identity import TaskIdentity, state_in_airflow
from mpiflow.errors import RunNotFound, Unavailable
from mpiflow.run import Run

CURSOR_KEY = "_mpiflow_log_cursor"
TIMED_OUT = "the Airflow task's execution_timeout passed"
# A scheduler that resumes a task before it has seen the deferring worker exit takes that exit for the end of the try,
# and fails it with "the task instance's state attribute is queued".
LEAST_DEFERRAL_SECONDS = 20


class MPIJobTrigger(BaseTrigger):
    """Drives a run to its end, copying its output to the task's log.

    :param connection: `MPIFlowHook.arguments()`.
    :param mpi_run: The run's name.
    :param waiter: Names the try that waits.
    :param owns: Whether the run is that try's own, to cancel. If not, the run need not exist yet.
    :param lease: Seconds for which each step keeps the run alive.
    :param deadline: When to cancel the run, in seconds since the epoch. Airflow does not apply `execution_timeout`
        to a deferred task.
    :param retry_interval: Seconds between looks for a run that cannot be reached or does not exist yet.
    """

    def __init__(
        self,
        *,
        connection: dict[str, Any],
        mpi_run: str,
        waiter: str,
        owns: bool = False,
        lease: float | None = None,
        deadline: float | None = None,
        retry_interval: float = 5,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.connection = connection
        self.mpi_run = mpi_run
        self.waiter = waiter
        self.owns = owns
        self.lease = lease
        self.deadline = deadline
        self.retry_interval = retry_interval
        self._run: Run | None = None
        self._cursor = ""

    def bookmark(self, cursor: str = "") -> dict[str, Any]:
        """The value of the XCom that holds this waiter's place in the log."""
        return {"version": 1, "waiter": self.waiter, "cursor": cursor}

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("connection", "mpi_run", "waiter", "owns", "lease", "deadline", "retry_interval")
        return "mpiflow.airflow.trigger.MPIJobTrigger", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        earliest = time.monotonic() + LEAST_DEFERRAL_SECONDS
        limit = asyncio.timeout(None if self.deadline is None else self.deadline - time.time())
        try:
            async with limit:
                await self._follow()
        except TimeoutError:
            if not limit.expired():
                raise
            # Here, since the task may wait long for a worker to resume on.
            await asyncio.to_thread(self._cancel, TIMED_OUT)
        except RunNotFound:
            pass  # Somebody deleted it. The operator meets the same error, and reports it.
        if self.trigger_id is not None:  # Only a triggerer sets it, and `airflow dags test` has no scheduler.
            await asyncio.sleep(earliest - time.monotonic())
        # All that the operator needs, since `airflow dags test` passes on nothing but the event.
        outcome = {"run": self.mpi_run, "cursor": self._cursor, "timed_out": limit.expired()}
        yield TriggerEvent(outcome)  # type: ignore[no-untyped-call]

    async def on_kill(self) -> None:
        # One call to one thread: Airflow cancels this coroutine after a second, but a thread runs on.
        await asyncio.to_thread(self._cancel_unless_moved)

    async def _follow(self) -> None:
        self._cursor = await asyncio.to_thread(self._saved_cursor)
        run = await self._find()
        async for update in run.follow_async(self._cursor):
            self._cursor = update.cursor
            if update.lines:
                await asyncio.to_thread(self._write, update.lines, update.cursor)

    async def _find(self) -> Run:
        said = ""
        while True:
            try:
                return await asyncio.to_thread(self._open)
            except (Unavailable, RunNotFound) as error:
                if self.owns and isinstance(error, RunNotFound):
                    raise
                if str(error) != said:
                    self.log.info("Still waiting: %s", said := str(error))
            await asyncio.sleep(self.retry_interval)

    def _open(self) -> Run:
        if self._run is None:
            lease = None if self.lease is None else timedelta(seconds=self.lease)
            self._run = MPIFlowHook(**self.connection).get_conn().get(self.mpi_run, lease=lease)
        return self._run

    def _cancel_unless_moved(self) -> None:
        """Airflow also calls `on_kill` when another triggerer has taken the trigger over. The task is then deferred."""
        if not self.owns:
            return
        try:
            moved = self.task_instance is not None and state_in_airflow(self._task) == "deferred"
        except Exception:
            moved = False
        if not moved:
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

    @property
    def _task(self) -> TaskIdentity:
        return cast(TaskIdentity, self.task_instance)

    def _xcom_address(self) -> dict[str, Any]:
        ti = self._task
        return {"dag_id": ti.dag_id, "run_id": ti.run_id, "task_id": ti.task_id, "map_index": ti.map_index}

    def _saved_cursor(self) -> str:
        """A trigger starts afresh in a restarted triggerer, and an XCom is the only thing of its own it can keep."""
        if self.task_instance is None:
            return ""
        saved = BaseXCom.get_one(key=CURSOR_KEY, **self._xcom_address())
        return str(saved["cursor"]) if isinstance(saved, dict) and saved.get("waiter") == self.waiter else ""

    def _write(self, lines: list[str], cursor: str) -> None:
        for line in lines:
            self.log.info("%s", line)
        if self.task_instance is None:
            return
        try:
            BaseXCom.set(CURSOR_KEY, self.bookmark(cursor), **self._xcom_address())
        except Exception as error:  # At worst some lines come twice, which is no reason to end the training.
            self.log.debug("Could not save the place in the log: %s", error)
