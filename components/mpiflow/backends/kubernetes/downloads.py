"""Reaches a run's results from outside the cluster: in its bucket, or through a helper Job and a port-forward."""

import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial

from mpiflow.backends.base import Backend
from mpiflow.backends.kubernetes.api.client import Api, Forbidden
from mpiflow.backends.kubernetes.api.objects import POD, is_terminating, name_of
from mpiflow.backends.kubernetes.api.port_forward import forward
from mpiflow.backends.kubernetes.observe.pod_facts import is_running
from mpiflow.backends.kubernetes.render.common import TASK_LABEL
from mpiflow.backends.kubernetes.render.task_mounts import SERVE
from mpiflow.backends.processes import credentials_here
from mpiflow.errors import MpiflowError
from mpiflow.model.record import Record
from mpiflow_initializers.progress import note
from mpiflow_initializers.results import server
from mpiflow_initializers.results.base import Place, Results, Route, Wanted
from mpiflow_initializers.results.lookup import open_results
from mpiflow_initializers.results.remote import RemoteResults
from mpiflow_initializers.s3.settings import is_configured
from mpiflow_initializers.tasks.spec import Task

PREFIX = "mpiflow-download-"
"""The admission policy mpiflow-port-forward lets a user reach only pods that are named like this."""


def routes(
    backend: Backend, api: Api, env: Mapping[str, str], record: Record, place: Place, wanted: Wanted
) -> Iterator[Route]:
    """With no S3 settings here, the bucket's name would be looked up at AWS, so the helper is asked at once."""
    credentials = credentials_here(env)

    @contextmanager
    def direct() -> Iterator[Results]:
        yield open_results(place, wanted, credentials)

    if place.uri.startswith("s3") and is_configured(credentials):
        yield "from this machine", direct
    yield "through a helper pod", partial(_served, backend, api, record, place, wanted)


@contextmanager
def _served(backend: Backend, api: Api, record: Record, place: Place, wanted: Wanted) -> Iterator[Results]:
    name, token = PREFIX + secrets.token_hex(5), secrets.token_urlsafe(32)
    arguments = {"in_store": place.in_store, "wanted": asdict(wanted), "token_sha256": server.token_hash(token)}
    arguments["idle_seconds"] = server.IDLE_SECONDS
    task = Task("call", operation=SERVE, to=place.uri, secret=place.secret, arguments=arguments)
    try:
        pod = _start(backend, api, name, task, record)
        with RemoteResults(partial(forward, api, pod, server.PORT), token) as results:
            yield results
    finally:
        with suppress(MpiflowError):
            backend.drop_standalone_task(name)


def _start(backend: Backend, api: Api, name: str, task: Task, record: Record) -> str:
    """The name of the helper's pod, once it runs."""
    shown = ""
    while True:
        try:
            state = backend.standalone_task(name, task, record.job.workspace, record.job)
        except Forbidden as error:
            raise Forbidden(f"It takes the role mpiflow-user to start the helper. {error.message}", 403) from None
        if state.result:
            raise MpiflowError(state.result.error or f"The helper {name} ended before it was reached.")
        for pod in api.find(POD, f"{TASK_LABEL}={name}"):
            if is_running(pod) and not is_terminating(pod):
                return name_of(pod)
        if state.detail and state.detail != shown:
            note(f"Waiting for the helper {name}: {(shown := state.detail)}")
        time.sleep(2 * backend.poll_interval)
