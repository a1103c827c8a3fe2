"""The buttons on a task's page."""

from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from airflow.sdk import BaseOperator, BaseOperatorLink
from airflow.sdk.configuration import conf

from mpiflow.airflow.task_instance import address

if TYPE_CHECKING:
    from airflow.sdk.types import TaskInstanceKey

REPORT_KEY = "_mpiflow_report"


def report_url(ti: Any) -> str:
    """Only a path, unless the site has set `[api] base_url`."""
    root = (conf.get("api", "base_url", fallback="") or "").rstrip("/")
    return f"{root}/mpiflow/report?{urlencode(address(ti))}"


class ReportLink(BaseOperatorLink):
    """The run's HTML report, which the provider's plugin serves."""

    name = "Report"

    def get_link(self, operator: BaseOperator, *, ti_key: "TaskInstanceKey") -> str:
        if not getattr(operator, "run_name", None):
            return ""
        return urlsplit(report_url(ti_key))._replace(scheme="", netloc="").geturl()


class DashboardLink(BaseOperatorLink):
    """The site's own page for the run, from `[mpiflow] dashboard_url`."""

    name = "Dashboard"

    def get_link(self, operator: BaseOperator, *, ti_key: "TaskInstanceKey") -> str:
        template = conf.get("mpiflow", "dashboard_url", fallback="") or ""
        run = getattr(operator, "run_name", None)
        if not run:
            return ""
        namespace = operator.hook.namespace or ""  # type: ignore[attr-defined]
        return template.replace("{run}", quote(run)).replace("{namespace}", quote(namespace))
