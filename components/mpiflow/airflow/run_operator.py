"""The base of the operators that work on a run: it stores the run's links, report and result."""

from datetime import timedelta
from typing import Any, NoReturn

from mpiflow.airflow.base import MPIFlowOperator
from mpiflow.airflow.compat import BaseXCom, Context, conf
from mpiflow.airflow.links import REPORT_KEY, DashboardLink, ReportLink
from mpiflow.airflow.task_instance import address
from mpiflow.airflow.trigger import CURSOR_KEY, MPIJobTrigger, dump_cursor
from mpiflow.errors import BadInput, JobFailed
from mpiflow.model.status import RunStatus
from mpiflow.run import Run

DEFERRABLE = conf.getboolean("operators", "default_deferrable", fallback=False)


class RunOperator(MPIFlowOperator):
    operator_extra_links = (ReportLink(), DashboardLink())
    run_name: str | None = None

    def _publish_run(self, context: Context, run: str) -> None:
        """Pushes the run's name and links at once: downstream tasks need the name after a failure too.

        Airflow would make the links only when the task ends or defers, which may be days later.
        """
        self.run_name = run
        ti: Any = context["ti"]
        ti.xcom_push("run", run)
        for link in self.operator_extra_links:
            self._store_xcom(context, link.stored_as, link.url(self, ti))

    def _defer_to_trigger(
        self,
        context: Context,
        timeout: timedelta | float | None,
        kind: type[MPIJobTrigger] = MPIJobTrigger,
        **arguments: Any,
    ) -> NoReturn:
        trigger = kind(connection=self.hook.arguments(), **arguments)
        # Airflow would log an error when the trigger reads an XCom that does not exist.
        self._store_xcom(context, CURSOR_KEY, dump_cursor(trigger.waiter))
        self.defer(trigger=trigger, method_name="execute_complete", timeout=timeout)

    def _wait(self, context: Context, run: Run, cursor: str = "") -> dict[str, Any]:
        """Waits for the run to end, and returns the task's result. After a deferral the run has ended already."""
        try:
            status = run.wait(on_log=self._log_line, cursor=cursor, cancel_on_interrupt=False)
        except JobFailed as error:
            context["ti"].xcom_push("diagnosis", error.diagnosis.model_dump(mode="json"))
            self._store_report(context, run)
            raise
        return self._result(context, run, status)

    def _result(self, context: Context, run: Run, status: RunStatus, **more: Any) -> dict[str, Any]:
        self._store_report(context, run)
        fields = {"run", "phase", "restarts", "goodput", "gpu_hours", "metrics", "checkpoint", "model"}
        fields |= {"registration"} if status.registration else set()
        result = status.model_dump(mode="json", include=fields)
        record = run.record()
        result |= {"model_digest": record.collection.model_digest, "store_secret": record.job.store_secret}
        result["inputs"] = {name: {"source": it.source, "digest": it.digest} for name, it in status.inputs.items()}
        result |= {"tracking": status.tracking.model_dump()} if status.tracking else {}
        self._emit_asset_events(context, status.model, result)
        return self._returned(context, result | more)

    def _store_report(self, context: Context, run: Run) -> None:
        try:
            self._store_xcom(context, REPORT_KEY, {"version": 1, "html": run.report_html()})
        except Exception as error:  # A failed report must not change the task's outcome.
            self.log.warning("Could not keep the report (%s). `mpiflow report %s` makes it.", error, run.id)

    def _store_xcom(self, context: Context, key: str, value: Any) -> None:
        """Bypasses any custom XCom backend, because the API server reads these values from Airflow's database."""
        BaseXCom.set(key, value, **address(context["ti"]))


def parse_run_name(value: object) -> str:
    """Accepts a run's name, or a task's whole result."""
    name = value.get("run") if isinstance(value, dict) else value
    if not isinstance(name, str) or not name:
        raise BadInput(f"run is {value!r}. Give a run's name, such as train.output['run'].")
    return name
