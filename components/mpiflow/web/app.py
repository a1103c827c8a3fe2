"""The application. `python -m mpiflow.web.app > dashboard/openapi.json` publishes its description."""

import json
from typing import Annotated, Literal

from fastapi import APIRouter, FastAPI, Query, Response
from pydantic import JsonValue

from mpiflow.model.check import Check
from mpiflow.model.series import Series
from mpiflow.model.stacks import Stacks
from mpiflow.web import models as m

api = APIRouter(prefix="/api/v1", responses={"default": {"model": m.ErrorReply}})
NS = "/namespaces/{namespace}"
RUN = NS + "/runs/{run}"


@api.get("/session")
def get_session() -> m.Session:
    raise NotImplementedError


@api.get("/namespaces")
def list_namespaces() -> m.Namespaces:
    raise NotImplementedError


@api.get(NS + "/permissions")
def get_permissions(namespace: str) -> m.Permissions:
    raise NotImplementedError


@api.get("/runs")
def list_all_runs() -> m.RunList:
    raise NotImplementedError


@api.get(NS + "/runs")
def list_runs(namespace: str) -> m.RunList:
    raise NotImplementedError


@api.post(NS + "/runs", status_code=201)
def submit_run(namespace: str, body: m.Submission) -> m.RunDetail:
    raise NotImplementedError


@api.get(RUN)
def get_run(namespace: str, run: str) -> m.RunDetail:
    raise NotImplementedError


@api.delete(RUN, status_code=204)
def delete_run(namespace: str, run: str, force: bool = False) -> None:
    raise NotImplementedError


@api.post(RUN + "/cancel")
def cancel_run(namespace: str, run: str) -> m.RunDetail:
    raise NotImplementedError


@api.post(RUN + "/retry")
def retry_run(namespace: str, run: str, body: m.Retry | None = None) -> m.RunDetail:
    raise NotImplementedError


@api.post(RUN + "/stacks")
def take_stacks(namespace: str, run: str) -> Stacks:
    raise NotImplementedError


@api.get(RUN + "/ranks")
def get_ranks(namespace: str, run: str) -> m.Ranks:
    raise NotImplementedError


@api.get(RUN + "/job")
def get_job(namespace: str, run: str) -> m.JobFile:
    raise NotImplementedError


@api.get(RUN + "/events")
def list_events(namespace: str, run: str) -> m.Items[m.Event]:
    raise NotImplementedError


@api.get(RUN + "/artifacts")
def list_artifacts(namespace: str, run: str) -> m.Items[m.Artifact]:
    raise NotImplementedError


@api.get(RUN + "/artifacts/download", response_class=Response)
def download_artifact(namespace: str, run: str, uri: str) -> Response:
    raise NotImplementedError


@api.get(RUN + "/report", response_class=Response)
def download_report(namespace: str, run: str) -> Response:
    raise NotImplementedError


@api.get(RUN + "/series")
def list_series(namespace: str, run: str) -> m.Items[Series]:
    raise NotImplementedError


@api.get(RUN + "/series/{metric:path}")
def get_series(namespace: str, run: str, metric: str) -> Series:
    raise NotImplementedError


@api.get(RUN + "/logs")
def get_log(
    namespace: str,
    run: str,
    cursor: str = "",
    limit: Annotated[int, Query(ge=1, le=20_000)] = 5000,
    tail: int | None = None,
    attempt: int | None = None,
    worker: int | None = None,
    rank: int | None = None,
) -> m.Log:
    raise NotImplementedError


@api.get(RUN + "/logs/export", response_class=Response)
def export_log(
    namespace: str,
    run: str,
    format: Literal["text", "json"] = "text",
    attempt: int | None = None,
    worker: int | None = None,
    rank: int | None = None,
) -> Response:
    raise NotImplementedError


@api.delete(NS + "/jobs/{kind}/{name}", status_code=204)
def delete_other_job(namespace: str, kind: Literal["TrainJob", "MPIJob"], name: str) -> None:
    raise NotImplementedError


@api.get("/compare")
def compare_runs(run: Annotated[list[str], Query(description="NAMESPACE/RUN, two to five times.")]) -> m.Comparison:
    raise NotImplementedError


@api.get("/job-schema")
def get_job_schema() -> dict[str, JsonValue]:
    raise NotImplementedError


@api.get(NS + "/templates")
def list_templates(namespace: str) -> m.Items[m.Template]:
    raise NotImplementedError


@api.get(NS + "/queues")
def list_queues(namespace: str) -> m.Items[m.Queue]:
    raise NotImplementedError


@api.post(NS + "/validate")
def validate_job(namespace: str, body: m.Draft) -> m.Validation:
    raise NotImplementedError


@api.post(NS + "/doctor")
def run_doctor(namespace: str, body: m.Draft) -> m.Items[Check]:
    raise NotImplementedError


if __name__ == "__main__":
    app = FastAPI(title="mpiflow", version="1", generate_unique_id_function=lambda route: route.name)
    app.include_router(api)
    print(json.dumps(app.openapi(), indent=2))
