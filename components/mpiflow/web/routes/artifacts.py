"""A run's checkpoints, model and collected logs. Only a local run's can be downloaded."""

from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from mpiflow.backends.local.backend import LocalBackend
from mpiflow.errors import BadInput
from mpiflow.web.models import Items
from mpiflow.web.routes.context import RUN, User, attachment
from mpiflow.workflows.artifacts import Artifact, LocalFiles, Tar, artifacts_of
from mpiflow_initializers.errors import NotFound

router = APIRouter()


@router.get(RUN + "/artifacts")
def list_artifacts(request: Request, user: User, namespace: str, run: str) -> Items[Artifact]:
    with user.watch(namespace, run, "read") as watched:
        found = artifacts_of(watched.backend, watched.record())
    if user.local:
        path = f"{request.url.path}/download"
        found = [each.model_copy(update={"download": f"{path}?{urlencode({'uri': each.uri})}"}) for each in found]
    return Items[Artifact](items=tuple(found))


@router.get(RUN + "/artifacts/download", response_class=Response)
def download_artifact(user: User, namespace: str, run: str, uri: str) -> Response:
    """A tar file. `uri` is that of one of the run's artifacts."""
    with user.watch(namespace, run, "read") as watched:
        record, backend = watched.record(), watched.backend
    if not (artifact := {each.uri: each for each in artifacts_of(backend, record)}.get(uri)):
        raise NotFound(f"Run {run} has no such checkpoint or model. `keep` may have removed it; choose another.")
    if not isinstance(backend, LocalBackend):
        raise BadInput(f"The dashboard has no credentials for a cluster's stores. Run: {artifact.command}")
    name = f"{run}-{artifact.name.replace('/', '-')}"
    tar = Tar(name, LocalFiles(backend, record).members(artifact))
    headers = attachment(f"{name}.tar") | {"Content-Length": str(tar.size), "Content-Encoding": "identity"}
    return StreamingResponse(iter(tar), media_type="application/x-tar", headers=headers)
