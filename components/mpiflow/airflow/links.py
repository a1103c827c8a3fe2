"""The buttons on a task's page."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from mpiflow.airflow.compat import IS_AIRFLOW_2, BaseOperator, BaseOperatorLink, base_url, conf, stored_xcom
from mpiflow.airflow.task_instance import address

if TYPE_CHECKING:
    from airflow.sdk.types import TaskInstanceKey

REPORT_KEY = "_mpiflow_report"


def report_url(ti: Any) -> str:
    """Only a path, unless the site has set Airflow's `base_url`."""
    return f"{base_url()}/mpiflow/report?{urlencode(address(ti))}"


class _RunLink(BaseOperatorLink):
    """Airflow 3 asks for a link on the worker, and stores it. Airflow 2 asks in the webserver, which knows no run."""

    @property
    def stored_as(self) -> str:
        return f"_link_{type(self).__name__}"

    def get_link(self, operator: BaseOperator, *, ti_key: "TaskInstanceKey") -> str:
        if IS_AIRFLOW_2:
            return str(stored_xcom(self.stored_as, address(ti_key)) or "")
        return self.url(operator, ti_key) if getattr(operator, "run_name", None) else ""

    @abstractmethod
    def url(self, operator: Any, ti: Any) -> str: ...


class ReportLink(_RunLink):
    """The run's HTML report, which the provider's plugin serves."""

    name = "Report"

    def url(self, operator: Any, ti: Any) -> str:
        return urlsplit(report_url(ti))._replace(scheme="", netloc="").geturl()


class DashboardLink(_RunLink):
    """The site's own page for the run, from `[mpiflow] dashboard_url`."""

    name = "Dashboard"

    def url(self, operator: Any, ti: Any) -> str:
        template = conf.get("mpiflow", "dashboard_url", fallback="") or ""
        namespace = operator.hook.namespace or ""
        return template.replace("{run}", quote(operator.run_name)).replace("{namespace}", quote(namespace))
