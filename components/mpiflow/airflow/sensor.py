"""The sensor that waits for a run that something else started."""

from collections.abc import Sequence
from typing import Any

from mpiflow.airflow.compat import BaseSensorOperator, Context, PokeReturnValue, XComArg, try_id
from mpiflow.airflow.run_operator import DEFERRABLE, RunOperator, parse_run_name
from mpiflow.airflow.task_state import task_state
from mpiflow.airflow.trigger import dump_cursor, load_cursor
from mpiflow.errors import BadInput, RunNotFound, Unavailable
from mpiflow.model.record import run_name

_STATE_KEY = "mpiflow_log_cursor"


class MPIJobSensor(RunOperator, BaseSensorOperator):
    """Waits until a run has succeeded, and returns what `MPIJobOperator` does. It fails if the run does.

    The run need not exist yet, and the sensor never cancels it.

    :param run: The run's name.
    :param job_name: With `key`, in place of `run`: the run that this job has under this key.
    :param deferrable: Wait in the triggerer, and hold no worker slot.
    """

    template_fields: Sequence[str] = (*RunOperator.template_fields, "run", "job_name", "key")

    def __init__(
        self,
        *,
        run: str | XComArg | None = None,
        job_name: str | None = None,
        key: str | None = None,
        deferrable: bool = DEFERRABLE,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.run = run
        self.job_name = job_name
        self.key = key
        self.deferrable = deferrable
        self._cursor = ""

    def execute(self, context: Context) -> Any:
        with self._translate_errors():
            name = self._name()
            self._publish_run(context, name)
            if self.deferrable:
                self._defer_to_trigger(
                    context, self.timeout, mpi_run=name, waiter=try_id(context), retry_interval=self.poke_interval
                )
        return super().execute(context)

    def poke(self, context: Context) -> PokeReturnValue:
        # In reschedule mode each poke is a new process, so the log cursor is stored in Airflow.
        state = task_state(context, _STATE_KEY) if self.reschedule else None
        cursor = load_cursor(state.get(), try_id(context)) if state else self._cursor
        with self._translate_errors():
            try:
                run = self.client.get(self._name())
                update = run.poll(cursor)
            except (RunNotFound, Unavailable) as error:
                self.log.info("Still waiting: %s", error)
                return PokeReturnValue(False)
            for line in update.lines:
                self._log_line(line)
            if update.status.phase.final:
                if state and cursor:
                    state.delete_on_success()
                return PokeReturnValue(True, self._wait(context, run, update.cursor))
            self._cursor = update.cursor
            if state and update.cursor != cursor:
                state.set(dump_cursor(try_id(context), update.cursor))
        return PokeReturnValue(False)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        self.run_name = event["run"]
        with self._translate_errors():
            return self._wait(context, self.client.get(event["run"]), event["cursor"])

    def _name(self) -> str:
        if self.run:
            return parse_run_name(self.run)
        if not (self.job_name and self.key):
            raise BadInput(f"{self.task_id} does not say what to wait for. Give it run, or job_name and key.")
        return run_name(self.job_name, str(self.key))
