"""What the operators that watch a run share: its links, its report and its result."""

from datetime import timedelta
from typing import Any, NoReturn

from airflow.sdk import Context
from airflow.sdk.bases.xcom import BaseXCom
from airflow.sdk.configuration import conf

from mpiflow.airflow.base import MPIFlowOperator
from mpiflow.airflow.links import REPORT_KEY, DashboardLink, ReportLink
from mpiflow.airflow.trigger import CURSOR_KEY, MPIJobTrigger
from mpiflow.errors import BadInput, JobFailed
from mpiflow.run import Run

DEFERRABLE = conf.getboolean("operators", "default_deferrable", fallback=False)


class RunOperator(MPIFlowOperator):
    operator_extra_links = (ReportLink(), DashboardLink())
    run_name: str | None = None

    def _attach(self, context: Context, run: str) -> None:
        """Publish the run's name at once: tasks downstream need it after a failure too.

        Airflow would make the links only when the task ends or defers, which may be days from now.
        """
        self.run_name = run
        ti: Any = context["ti"]
        ti.xcom_push("run", run)
        for link in self.operator_extra_links:
            self._keep(context, link.xcom_key, link.get_link(self, ti_key=ti))

    def _hand_over(self, context: Context, trigger: MPIJobTrigger, timeout: timedelta | float | None) -> NoReturn:
        self._keep(context, CURSOR_KEY, trigger.bookmark())  # Airflow logs an error for an XCom that is not there.
        self.defer(trigger=trigger, method_name="execute_complete", timeout=timeout)

    def _wait(self, context: Context, run: Run, cursor: str = "") -> dict[str, Any]:
        """Drive the run to its end, which for a resumed task has come already, and give the task's result."""
        try:
            status = run.wait(on_log=self._say, cursor=cursor, cancel_on_interrupt=False)
        except JobFailed as error:
            context["ti"].xcom_push("diagnosis", error.diagnosis.model_dump(mode="json"))
            self._keep_report(context, run)
            raise
        self._keep_report(context, run)
        result = status.model_dump(mode="json", include={"run", "phase", "restarts", "metrics", "checkpoint", "model"})
        result["model_digest"] = run.record().collection.model_digest
        result["inputs"] = {name: {"source": it.source, "digest": it.digest} for name, it in status.inputs.items()}
        self._announce(context, status.model, result)
        return result

    def _keep_report(self, context: Context, run: Run) -> None:
        try:
            self._keep(context, REPORT_KEY, {"version": 1, "html": run.report_html()})
        except Exception as error:  # The run's outcome must not hang on its report.
            self.log.warning("Could not keep the report (%s). `mpiflow report %s` makes it.", error, run.id)

    def _keep(self, context: Context, key: str, value: Any) -> None:
        """Into Airflow's database, where the API server looks, whatever XCom backend the site has."""
        ti = context["ti"]
        index = -1 if ti.map_index is None else ti.map_index
        BaseXCom.set(key, value, dag_id=ti.dag_id, task_id=ti.task_id, run_id=ti.run_id, map_index=index)


def run_of(value: object) -> str:
    """A run's name, given as such or as a task's whole result."""
    name = value.get("run") if isinstance(value, dict) else value
    if not isinstance(name, str) or not name:
        raise BadInput(f"run is {value!r}. Give a run's name, such as train.output['run'].")
    return name
