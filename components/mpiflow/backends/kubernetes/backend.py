"""The `Backend` for Kubernetes. It writes TrainingRuns' specs, and leaves all else about a run to the controller."""

import contextlib
import logging
import os
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mpiflow.backends.base import TaskState
from mpiflow.backends.debugging import Streams
from mpiflow.backends.kubernetes import code_uploads, debugging, namespaces, usage
from mpiflow.backends.kubernetes.api.client import Api, ApiError, Forbidden
from mpiflow.backends.kubernetes.api.connection import connect
from mpiflow.backends.kubernetes.api.informer import Informer
from mpiflow.backends.kubernetes.api.objects import NAMESPACE, TRAINING_RUN, Object
from mpiflow.backends.kubernetes.api.read_ahead import read_ahead
from mpiflow.backends.kubernetes.attempts import Attempts
from mpiflow.backends.kubernetes.heartbeat import INSTALL, Heartbeat
from mpiflow.backends.kubernetes.logs.attempt_log import Position
from mpiflow.backends.kubernetes.observe.informers import Informers
from mpiflow.backends.kubernetes.preflight import preflight
from mpiflow.backends.kubernetes.render.common import RUN_LABEL, TASK_LABEL
from mpiflow.backends.kubernetes.renderer import Renderer
from mpiflow.backends.kubernetes.site import uses_kueue
from mpiflow.backends.kubernetes.task_jobs import TaskJobs, TaskNeeds
from mpiflow.backends.kubernetes.training_runs import intake, spec, store
from mpiflow.backends.kubernetes.user_manifests.attempts import UserManifestAttempts
from mpiflow.backends.kubernetes.user_manifests.render import kind_of
from mpiflow.backends.processes import ProcessTasks
from mpiflow.errors import BadInput, Conflict, MpiflowError, NoController, ReadOnly
from mpiflow.job import MPIJob
from mpiflow.job.sections import Scheduling
from mpiflow.model.check import Check
from mpiflow.model.record import Record
from mpiflow.model.requests import Prepared, Request
from mpiflow.model.series import Series
from mpiflow.model.stacks import Stacks
from mpiflow.model.status import LogLine
from mpiflow.model.usage import Book
from mpiflow.packing.code import Code
from mpiflow.packing.limit import Limit
from mpiflow_initializers.tasks.spec import Task

if TYPE_CHECKING:
    from mpiflow_initializers.results.base import Place, Route, Wanted

log = logging.getLogger("mpiflow")


class _Logs(NamedTuple):
    uid: str
    informers: Informers
    attempts: Attempts


class KubernetesBackend:
    """One namespace of one cluster. `api_client` is a `kubernetes.client.ApiClient`, or a function that makes one."""

    poll_interval = 0.2
    code_limit: Limit | None = code_uploads.LIMIT

    def __init__(
        self,
        namespace: str | None = None,
        *,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        api_client: Any = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._api = Api(connect(namespace, kubeconfig, context, api_client))
        self.namespace = self._api.namespace
        self._env = dict(env or {})
        self._renderer = Renderer(self._api)
        self._lock = threading.Lock()
        self._heartbeat = Heartbeat(self._api)
        self._holders: list[str] = []
        self._watched: dict[str, Informer] = {}
        self._parsed: dict[str, Record] = {}
        self._logs: dict[str, _Logs] = {}
        self._standalone_tasks: dict[str, TaskJobs] = {}
        self._local_tasks: set[str] = set()

    def prepare(self, job: MPIJob) -> Prepared:
        return preflight.prepare(self._renderer, job)

    def send_code(self, code: Code, workspace: str | None) -> None:
        self._heartbeat.check(patient=True)  # With no controller, nothing would remove it again.
        code_uploads.send(self._api, code.digest, code.packed)

    def own_folders(self, job: MPIJob) -> list[Path]:
        return []

    def run_checks(self, record: Record) -> list[Check]:
        return preflight.run_checks(self._renderer, record)

    def render(self, record: Record) -> list[dict[str, Any]]:
        return [spec.render_run(record, Request(), self.namespace), *self._renderer.attempt(record)]

    def create(self, record: Record, request: Request) -> Record:
        try:
            self._heartbeat.check(patient=True, max_age=0)
        except NoController:
            with contextlib.suppress(Forbidden):
                if self._api.get(TRAINING_RUN, record.id):  # Adopting a run needs no controller.
                    raise Conflict(f"Run {record.id} exists.") from None
            raise
        return self._seen(store.create(self._api, spec.render_run(record, request, self.namespace)))

    def request(self, record: Record, request: Request) -> Record:
        if request.retry or request.collect or request.register:
            self._heartbeat.check(patient=True, max_age=0)
        user = "" if request.cancel is None else self.user()
        item = store.fetch(self._api, record.id)
        if item["metadata"]["resourceVersion"] != record.revision:
            raise Conflict(f"The run {record.id} has changed.")
        if (wanted := spec.with_request(item["spec"], record, request, user)) == item["spec"]:
            return record
        return self._seen(store.replace_spec(self._api, item, wanted))

    def load(self, run: str, *, fresh: bool = False) -> Record:
        if not fresh and (informer := self._informer(run)) and len(items := informer.items()) == 1:
            last = self._parsed.get(run)
            return last if last and last.revision == items[0]["metadata"]["resourceVersion"] else self._seen(items[0])
        return self._seen(store.fetch(self._api, run))

    def records(self) -> list[Record]:
        found: list[Record] = []
        try:
            for page in read_ahead(self._api.pages(TRAINING_RUN)):
                found += filter(None, map(self._readable, page["items"]))
        except ApiError as error:
            if error.status != 404:
                raise
            raise NoController(
                f"This cluster has no TrainingRuns: mpiflow's controller is not installed. {INSTALL}"
            ) from None
        if not found:
            self._require_namespace()
        return found

    def usage(self, all_namespaces: bool = False) -> tuple[list[Book], datetime]:
        if all_namespaces:
            books = usage.visible_books(self._api, lambda: namespaces.candidates(self._api, self.user()))
        elif not (books := usage.books(self._api))[0].sheets:
            self._require_namespace()
        return books, self._api.now()

    def _require_namespace(self) -> None:
        with contextlib.suppress(Forbidden):  # An account with only namespaced rights: the namespace exists.
            if self._api.get(NAMESPACE, self.namespace) is None:
                raise BadInput(f"The namespace {self.namespace} does not exist. Name another with -n.")

    def delete(self, run: str, revision: str | None = None) -> None:
        try:
            self._api.delete(
                TRAINING_RUN, run, **({"preconditions": {"resourceVersion": revision}} if revision else {})
            )
        except Forbidden as error:
            raise ReadOnly(f"This account may not delete the run {run}. {error}") from error
        except ApiError as error:
            if error.status != 409:
                raise
            raise Conflict(f"The run {run} has changed.") from None
        self._close(run)

    def ensure_driven(self, record: Record, *, patient: bool = False) -> None:
        self._heartbeat.check(patient=patient)

    def locate(self, workspace: str | None, path: str) -> str:
        root = workspace or self._renderer.site().workspace
        return f"{root.rstrip('/')}/{path}" if root else path

    def can_run_tasks(self, job: MPIJob) -> bool:
        return job.workspace is not None

    def standalone_task(self, name: str, task: Task, workspace: str | None, job: MPIJob | None) -> TaskState:
        stages_in_a_pod = task.kind == "stage" and not self._runs_locally(task, workspace, job)
        if not task.secret and (stages_in_a_pod or (job and task.operation.startswith("pointer."))):
            task = replace(task, secret=self._renderer.site().secret)
        if self._runs_locally(task, workspace, job):
            self._local_tasks.add(name)
            return self._processes.task(name, replace(task, workspace=(workspace or "").removeprefix("file://")))

        site, scheduling = self._renderer.site(), job.scheduling if job else Scheduling()
        if not scheduling.queue:
            scheduling = scheduling.model_copy(update={"queue": site.queue, "gang": None})

        def render(needs: TaskNeeds) -> Iterator[Object]:
            queue = scheduling.queue if needs.queue and uses_kueue(scheduling) else None
            yield self._renderer.task(
                name, task, workspace or site.workspace, None, job, queue=queue, whole_claims=needs.whole_claims
            )

        if name not in self._standalone_tasks:
            self._standalone_tasks[name] = TaskJobs(self._api, Informers(self._api, TASK_LABEL, name), None)
        return self._standalone_tasks[name].state(name, render, scheduling)

    def drop_standalone_task(self, name: str) -> None:
        if name in self._local_tasks:
            self._local_tasks.discard(name)
            self._processes.drop(name)
        elif jobs := self._standalone_tasks.pop(name, None):
            with contextlib.closing(jobs):
                jobs.drop(name)

    def logs(self, record: Record, after: str = "") -> Iterator[tuple[LogLine, str]]:
        return self._attempts(record).logs(record, Position.parse(after))

    def series(self, record: Record) -> list[Series]:
        return self._attempts(record).series(record)

    def stacks(self, record: Record) -> Stacks:
        return debugging.stacks(self._api, record, self._pods(record))

    def exec(self, record: Record, worker: int, command: Sequence[str], streams: Streams) -> int:
        return debugging.run_command(self._api, record, self._pods(record), worker, command, streams)

    def result_routes(self, record: Record, place: "Place", wanted: "Wanted") -> Iterator["Route"]:
        from mpiflow.backends.kubernetes import downloads

        return downloads.routes(self, self._api, self._env, record, place, wanted)

    def user(self) -> str:
        return preflight.user(self._renderer.reader.recent(0))

    def dashboard_url(self, run: str) -> str | None:
        with contextlib.suppress(MpiflowError):  # A link is never worth a failure.
            return self._renderer.site().run_page(self.namespace, run)
        return None

    @contextlib.contextmanager
    def hold(self, run: str) -> Iterator[None]:
        self._holders.append(run)  # No lock: a generator's cleanup can run at any line of any thread.
        try:
            yield
        finally:
            self._holders.remove(run)
            self.release(run)

    def release(self, run: str) -> None:
        if run not in self._holders:
            self._close(run)

    def _close(self, run: str) -> None:
        self._parsed.pop(run, None)
        if informer := self._watched.pop(run, None):
            informer.close()
        self._close_logs(run)

    def _close_logs(self, run: str) -> None:
        if logs := self._logs.pop(run, None):
            logs.informers.close()
            logs.attempts.close()

    def _informer(self, run: str) -> Informer | None:
        """A run is watched only while it is held, or its log is being read."""
        with self._lock:
            if run in self._parsed and run not in self._watched:
                self._watched[run] = Informer(self._api, TRAINING_RUN, fieldSelector=f"metadata.name={run}")
            return self._watched.get(run)

    def _seen(self, item: Object) -> Record:
        record = intake.preview(item, self._api.now())
        if record.id in self._holders or record.id in self._logs:
            self._parsed[record.id] = record
            if informer := self._informer(record.id):
                informer.update(item)
        return record

    def _readable(self, item: Object) -> Record | None:
        """One damaged run does not hide the others."""
        try:
            return intake.preview(item, self._api.now())
        except MpiflowError as error:
            log.warning("%s", error)
            return None

    def _attempts(self, record: Record) -> Attempts:
        with self._lock:
            if record.id not in self._logs or self._logs[record.id].uid != record.uid:
                self._close_logs(record.id)
                informers = Informers(self._api, RUN_LABEL, record.id, kind_of(record.job))
                kind = UserManifestAttempts if record.job.manifest else Attempts
                self._logs[record.id] = _Logs(record.uid, informers, kind(self._api, informers, self._renderer, record))
            return self._logs[record.id].attempts

    def _pods(self, record: Record) -> list[Object]:
        with self.hold(record.id):
            return self._attempts(record).pods(record)

    def _runs_locally(self, task: Task, workspace: str | None, job: MPIJob | None) -> bool:
        """A task needs no pod if its workspace is a local path, or if it uses no volume, Secret or service account."""
        if workspace:
            return not workspace.startswith("pvc://")
        needs_volume = task.kind != "call" or task.operation == "prune" or "pvc://" in str(task.arguments)
        needs_a_pod = task.operation in ("reach", "serve") or task.secret or (job and job.service_account)
        return not (needs_volume or needs_a_pod)

    @cached_property
    def _processes(self) -> ProcessTasks:
        self._scratch = tempfile.TemporaryDirectory(prefix="mpiflow-tasks-")
        return ProcessTasks(Path(self._scratch.name), self._env)
