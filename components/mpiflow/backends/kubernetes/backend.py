"""The `Backend` for Kubernetes. Each method hands over to the module for records, attempts or tasks."""

import contextlib
import logging
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mpiflow.backends.base import Observation, Prepared, TaskState
from mpiflow.backends.kubernetes import events, records, task_jobs
from mpiflow.backends.kubernetes.api.client import Api, ApiError, Forbidden
from mpiflow.backends.kubernetes.api.connection import connect
from mpiflow.backends.kubernetes.api.objects import CONFIG_MAP, NAMESPACE, NETWORK_POLICY, Object, label
from mpiflow.backends.kubernetes.attempts import Attempts
from mpiflow.backends.kubernetes.garbage_collection import collect_garbage
from mpiflow.backends.kubernetes.logs.attempt_log import Position
from mpiflow.backends.kubernetes.observe.informers import Informers
from mpiflow.backends.kubernetes.preflight import preflight
from mpiflow.backends.kubernetes.render.common import RUN_LABEL, TASK_LABEL
from mpiflow.backends.kubernetes.render.network_policies import policy_names
from mpiflow.backends.kubernetes.render.task_job import render_task
from mpiflow.backends.kubernetes.renderer import Renderer
from mpiflow.backends.kubernetes.site import uses_kueue
from mpiflow.backends.kubernetes.task_jobs import TaskJobs
from mpiflow.backends.kubernetes.user_manifests.attempts import UserManifestAttempts
from mpiflow.backends.kubernetes.user_manifests.render import kind_of
from mpiflow.backends.processes import ProcessTasks
from mpiflow.errors import BadInput, Conflict, MpiflowError, RunNotFound
from mpiflow.job import MPIJob
from mpiflow.job.sections import Scheduling
from mpiflow.model.check import Check
from mpiflow.model.record import Record
from mpiflow.model.status import LogLine
from mpiflow_initializers.tasks.spec import Task

GC_INTERVAL_SECONDS = 600

log = logging.getLogger("mpiflow")


class _WatchedRun(NamedTuple):
    uid: str
    informers: Informers
    attempts: Attempts
    tasks: TaskJobs


class KubernetesBackend:
    """One namespace of one cluster. `api_client` is a `kubernetes.client.ApiClient`, or a function that makes one."""

    poll_interval = 0.5
    drives_runs = False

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
        self._runs: dict[str, _WatchedRun] = {}
        self._holders: list[str] = []
        self._parsed_records: dict[str, Record] = {}
        self._standalone_tasks: dict[str, TaskJobs] = {}
        self._local_tasks: set[str] = set()
        self._last_gc = float("-inf")

    def prepare(self, job: MPIJob) -> Prepared:
        return preflight.prepare(self._renderer, job)

    def run_checks(self, record: Record) -> list[Check]:
        return preflight.run_checks(self._renderer, record)

    def render(self, record: Record) -> list[dict[str, Any]]:
        return [records.render_record(record, self.namespace), *self._renderer.attempt(record)]

    def create(self, record: Record) -> Record:
        created = self._parse_and_cache(records.create(self._api, record))
        events.emit(self._api, created, None)
        return created

    def load(self, run: str, *, fresh: bool = False) -> Record:
        watched = None if fresh else self._runs.get(run)
        copies = watched.informers.record.items() if watched else []
        if len(copies) == 1 and label(copies[0], records.HOLDS_LABEL) == "record":
            last = self._parsed_records.get(run)
            if not last or last.revision != copies[0]["metadata"]["resourceVersion"]:
                last = self._parsed_records[run] = records.parse_record(copies[0])
            return last
        return self._parse_and_cache(records.fetch(self._api, run))

    def save(self, record: Record) -> Record:
        try:
            saved = self._parse_and_cache(records.replace(self._api, record))
        except Conflict:
            self.load(record.id, fresh=True)  # Refreshes the cache for the caller's next load.
            raise
        events.emit(self._api, saved, record)
        self._drop_policy_if_over(saved)
        return saved

    def records(self) -> list[Record]:
        found = []
        for item in self._api.find(CONFIG_MAP, records.RECORDS):
            try:
                found.append(records.parse_record(item))
            except MpiflowError as error:
                log.warning("%s", error)
        with contextlib.suppress(Forbidden):  # An account with only namespaced rights: the namespace exists.
            if not found and self._api.get(NAMESPACE, self.namespace) is None:
                raise BadInput(f"The namespace {self.namespace} does not exist. Name another with -n.")
        return found

    def delete(self, run: str) -> None:
        with contextlib.suppress(RunNotFound):
            records.fetch(self._api, run)  # Raises unless the ConfigMap is a record.
            self._api.delete(CONFIG_MAP, run)
        self._close(run)

    def keep_driven(self, record: Record) -> None:
        """Nothing to do: the pods handle what must go on without a client."""

    def locate(self, workspace: str | None, path: str) -> str:
        root = workspace or self._renderer.site().workspace
        return f"{root.rstrip('/')}/{path}" if root else path

    def can_run_tasks(self, job: MPIJob) -> bool:
        return job.workspace is not None

    def task(
        self, name: str, task: Task, workspace: str | None, record: Record | None, job: MPIJob | None = None
    ) -> TaskState:
        job = record.job if record else job
        if record is None and self._runs_locally(task, workspace, job):
            self._local_tasks.add(name)
            return self._processes.task(name, replace(task, workspace=(workspace or "").removeprefix("file://")))

        scheduling = job.scheduling if job else Scheduling()
        if not record and not scheduling.queue:
            scheduling = scheduling.model_copy(update={"queue": self._renderer.site().queue, "gang": None})

        def render(needs: task_jobs.TaskNeeds) -> Iterator[Object]:
            site = self._renderer.site()
            if record:
                yield from self._renderer.policies(record)
            yield render_task(
                name,
                task,
                workspace or (None if record else site.workspace),
                site,
                record,
                namespace=self.namespace,
                openshift=self._renderer.openshift,
                job=job,
                queue=scheduling.queue if needs.queue and uses_kueue(scheduling) else None,
                whole_claims=needs.whole_claims,
            )

        prints_progress = task.kind != "upload" or bool(task.to)
        return self._tasks(name, record).state(name, render, scheduling, with_progress=prints_progress)

    def drop_task(self, name: str, record: Record | None) -> bool:
        if name in self._local_tasks:
            if gone := self._processes.drop(name):
                self._local_tasks.discard(name)
            return gone
        gone = self._tasks(name, record).drop(name)
        if gone and record:
            self._drop_policy_if_over(record)
        elif gone and (standalone := self._standalone_tasks.pop(name, None)):
            standalone.close()
        return gone

    def start(self, record: Record) -> None:
        self._run(record).attempts.start(record)

    def observe(self, record: Record) -> Observation:
        return self._run(record).attempts.observe(record)

    def stop(self, record: Record) -> bool:
        return self._run(record).attempts.stop(record)

    def logs(self, record: Record, after: str = "") -> Iterator[tuple[LogLine, str]]:
        return self._run(record).attempts.logs(record, Position.parse(after))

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
        self._parsed_records.pop(run, None)
        if watched := self._runs.pop(run, None):
            watched.informers.close()
            watched.attempts.close()

    def collect_garbage(self) -> None:
        if time.monotonic() - self._last_gc < GC_INTERVAL_SECONDS:
            return
        self._last_gc = time.monotonic()
        try:
            site = self._renderer.site()
            collect_garbage(self._api, site.keep_pods, site.keep_records)
        except MpiflowError as error:
            log.debug("Finished runs were not garbage collected: %s", error)

    def _parse_and_cache(self, item: Object) -> Record:
        record = records.parse_record(item)
        if watched := self._runs.get(record.id):
            watched.informers.record.update(item)
        return record

    def _run(self, record: Record) -> _WatchedRun:
        with self._lock:
            if record.id not in self._runs or self._runs[record.id].uid != record.uid:
                self._close(record.id)
                informers = Informers(self._api, RUN_LABEL, record.id, kind_of(record.job))
                attempts = UserManifestAttempts if record.job.manifest else Attempts
                self._runs[record.id] = _WatchedRun(
                    record.uid,
                    informers,
                    attempts(self._api, informers, self._renderer, record),
                    TaskJobs(self._api, informers, record.uid),
                )
            return self._runs[record.id]

    def _tasks(self, name: str, record: Record | None) -> TaskJobs:
        if record:
            return self._run(record).tasks
        informers = Informers(self._api, TASK_LABEL, name)
        return self._standalone_tasks.setdefault(name, TaskJobs(self._api, informers, None))

    def _runs_locally(self, task: Task, workspace: str | None, job: MPIJob | None) -> bool:
        """A task needs no pod if its workspace is a local path, or if it uses no volume, Secret or service account."""
        if workspace:
            return not workspace.startswith("pvc://")
        needs_volume = task.kind != "call" or task.operation == "prune" or "pvc://" in str(task.arguments)
        needs_a_pod = task.operation == "reach" or task.secret or (job and job.service_account)
        return not (needs_volume or needs_a_pod)

    @cached_property
    def _processes(self) -> ProcessTasks:
        self._scratch = tempfile.TemporaryDirectory(prefix="mpiflow-tasks-")
        return ProcessTasks(Path(self._scratch.name), self._env)

    def _drop_policy_if_over(self, record: Record) -> None:
        if record.phase.final and not record.job.manifest:
            with contextlib.suppress(ApiError):  # They select no live pod, and are deleted with the record anyway.
                for name in policy_names(record.id):
                    self._api.delete(NETWORK_POLICY, name)
