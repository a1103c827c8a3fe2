"""Serves the report that a task stored in an XCom, to users who may read that XCom."""

from typing import TYPE_CHECKING, Any

from airflow.plugins_manager import AirflowPlugin

from mpiflow.airflow.compat import IS_AIRFLOW_2, stored_xcom
from mpiflow.airflow.links import REPORT_KEY

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send


class _LazyApp:
    """Every Airflow process loads plugins, but only the API server should pay for importing the API."""

    def __init__(self) -> None:
        self._app: ASGIApp | None = None

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        self._app = self._app or _report_app()
        await self._app(scope, receive, send)


def _report(dag_id: str, run_id: str, task_id: str, map_index: int) -> tuple[str, int, dict[str, str]]:
    """A response's body, status and headers."""
    stored = stored_xcom(REPORT_KEY, {"dag_id": dag_id, "run_id": run_id, "task_id": task_id, "map_index": map_index})
    if not isinstance(stored, dict):
        return "The report appears here once the task has seen its run end.", 404, {"Content-Type": "text/plain"}
    # Any task can write an XCom, so the page runs no script and does not share Airflow's origin.
    policy = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    return stored["html"], 200, {"Content-Type": "text/html; charset=utf-8", "Content-Security-Policy": policy}


def _report_app() -> "ASGIApp":
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
    from airflow.api_fastapi.core_api.security import requires_access_dag
    from fastapi import Depends, FastAPI, Response

    app = FastAPI(openapi_url=None)

    @app.get("/report", dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.XCOM))])
    def report(dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Response:
        return Response(*_report(dag_id, run_id, task_id, map_index))

    return app


def _report_blueprint() -> Any:
    """For Airflow 2's webserver."""
    from flask import Blueprint, request  # type: ignore[import-not-found]

    def report() -> Any:
        query = request.args
        return _report(query["dag_id"], query["run_id"], query["task_id"], query.get("map_index", -1, type=int))

    def if_allowed() -> Any:
        from airflow.auth.managers.models.resource_details import DagAccessEntity  # type: ignore[import-not-found]
        from airflow.www.auth import has_access_dag  # type: ignore[import-not-found]

        return has_access_dag("GET", DagAccessEntity.XCOM)(report)()

    blueprint = Blueprint("mpiflow", __name__, url_prefix="/mpiflow")
    blueprint.add_url_rule("/report", view_func=if_allowed)
    return blueprint


class MPIFlowPlugin(AirflowPlugin):
    name = "mpiflow"
    if IS_AIRFLOW_2:
        flask_blueprints = [_report_blueprint()]
    else:
        fastapi_apps = [{"name": "mpiflow", "app": _LazyApp(), "url_prefix": "/mpiflow"}]
