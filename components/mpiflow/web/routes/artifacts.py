"""A run's checkpoints, model and collected logs. They download only through a server on the user's own machine."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import chain
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from mpiflow.errors import BadInput
from mpiflow.web.accounts import Account
from mpiflow.web.models import Items
from mpiflow.web.routes.context import RUN, Site, SiteOf, User, attachment
from mpiflow.workflows.artifacts import Artifact, Tar, artifacts_of
from mpiflow_initializers.errors import NotFound

router = APIRouter()


@router.get(RUN + "/artifacts")
def list_artifacts(request: Request, user: User, site: SiteOf, namespace: str, run: str) -> Items[Artifact]:
    with user.watch(namespace, run, "read") as watched:
        found = artifacts_of(watched.backend, watched.record())
    if site.login.on_users_machine:
        path = f"{request.url.path}/download"
        found = [each.model_copy(update={"download": f"{path}?{urlencode({'uri': each.uri})}"}) for each in found]
    return Items[Artifact](items=tuple(found))


@router.post(RUN + "/artifacts/download", status_code=204)
def prepare_download(user: User, site: SiteOf, namespace: str, run: str, uri: str) -> None:
    """Finds the files, which may take a helper pod, or says why it cannot. A GET then starts at once."""
    with _opened(user, site, namespace, run, uri):
        pass


@router.get(RUN + "/artifacts/download", response_class=Response)
def download_artifact(user: User, site: SiteOf, namespace: str, run: str, uri: str) -> Response:
    """A tar file. `uri` is that of one of the run's artifacts."""
    headers = {"Content-Encoding": "identity"}

    def chunks() -> Iterator[bytes]:
        with _opened(user, site, namespace, run, uri) as tar:
            headers.update(attachment(f"{tar.name}.tar") | {"Content-Length": str(tar.size)})
            yield from tar

    first = next(rest := chunks())  # So that an error comes before the reply begins.
    return StreamingResponse(chain([first], rest), media_type="application/x-tar", headers=headers)


def _opened(user: Account, site: Site, namespace: str, run: str, uri: str) -> AbstractContextManager[Tar]:
    backend = user.client(namespace, "read").backend
    record = backend.load(run)
    if not (artifact := {each.uri: each for each in artifacts_of(backend, record)}.get(uri)):
        raise NotFound(f"Run {run} has no such checkpoint or model. `keep` may have removed it; choose another.")
    if not site.login.on_users_machine:  # It would lend the server's own S3 settings, if it had any.
        raise BadInput(f"A dashboard that is deployed on a cluster reads no store. Run: {artifact.command}")
    key = Tar, namespace, run, record.uid, record.attempt.number, record.phase, uri
    return site.pool.use(key, lambda: Tar(backend, record, artifact))
