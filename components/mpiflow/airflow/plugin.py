"""Serves the report that a task stored in an XCom, to users who may read that XCom."""

from typing import TYPE_CHECKING, Any

from airflow.plugins_manager import AirflowPlugin

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send


class _LazyApp:
    """Every Airflow process loads plugins, but only the API server should pay for importing the API."""

    def __init__(self) -> None:
        self._app: ASGIApp | None = None

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        self._app = self._app or _report_app()
        await self._app(scope, receive, send)


def _report_app() -> "ASGIApp":
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
    from airflow.api_fastapi.core_api.security import requires_access_dag
    from airflow.models.xcom import XComModel
    from airflow.utils.session import create_session
    from fastapi import Depends, FastAPI
    from fastapi.responses import HTMLResponse, PlainTextResponse, Response

    from mpiflow.airflow.links import REPORT_KEY

    app = FastAPI(openapi_url=None)

    @app.get("/report", dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.XCOM))])
    def report(dag_id: str, run_id: str, task_id: str, map_index: int = -1) -> Response:
        where = {"dag_id": dag_id, "run_id": run_id, "task_id": task_id, "map_index": map_index, "key": REPORT_KEY}
        with create_session() as session:
            stored: Any = session.query(XComModel.value).filter_by(**where).scalar()
        if not isinstance(stored, dict):
            return PlainTextResponse("The report appears here once the task has seen its run end.", status_code=404)
        # Any task can write an XCom, so the page runs no script and does not share Airflow's origin.
        policy = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
        return HTMLResponse(stored["html"], headers={"Content-Security-Policy": policy})

    return app


class MPIFlowPlugin(AirflowPlugin):
    name = "mpiflow"
    fastapi_apps = [{"name": "mpiflow", "app": _LazyApp(), "url_prefix": "/mpiflow"}]
