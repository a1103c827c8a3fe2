"""The backend's interface, put together from the record, the attempts and the tasks."""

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
from typing import Any

from mpiflow.backends.base import Observation, Prepared, TaskState
from mpiflow.backends.kubernetes import events, records, task_jobs
from mpiflow.backends.kubernetes.api.client import Api, ApiError, Forbidden
from mpiflow.backends.kubernetes.api.connection import connect
from mpiflow.backends.kubernetes.api.objects import CONFIG_MAP, NAMESPACE, NETWORK_POLICY, Object, label
from mpiflow.backends.kubernetes.attempts import Attempts
from mpiflow.backends.kubernetes.garbage_collection import collect_garbage
from mpiflow.backends.kubernetes.logs.attempt_log import Position
from mpiflow.backends.kubernetes.observe.informers import Watcher
from mpiflow.backends.kubernetes.preflight.preflight import Preflight
from mpiflow.backends.kubernetes.render.common import TASK_LABEL
from mpiflow.backends.kubernetes.render.network_policies import policy_names
from mpiflow.backends.kubernetes.render.task_job import render_task
from mpiflow.backends.kubernetes.site import uses_kueue
from mpiflow.backends.kubernetes.task_jobs import Tasks
from mpiflow.backends.kubernetes.user_manifests.attempts import UserManifestAttempts
from mpiflow.backends.processes import ProcessTasks
from mpiflow.errors import BadInput, Conflict, MpiflowError, RunNotFound
from mpiflow.job import MPIJob
from mpiflow.job.sections import Scheduling
from mpiflow.model.check import Check
from mpiflow.model.record import Record
from mpiflow.model.status import LogLine
from mpiflow_initializers.tasks.spec import Task

SWEEP_SECONDS = 600

log = logging.getLogger("mpiflow")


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
        self._preflight = Preflight(self._api)
        self._lock = threading.Lock()
        self._runs: dict[str, tuple[Attempts, Tasks]] = {}
        self._parsed: dict[str, Record] = {}
        self._lone_tasks: dict[str, Tasks] = {}
        self._tasks_here: set[str] = set()
        self._swept = float("-inf")

    def prepare(self, job: MPIJob) -> Prepared:
        return self._preflight.prepare(job)

    def run_checks(self, record: Record) -> list[Check]:
        return self._preflight.run_checks(record)

    def render(self, record: Record) -> list[dict[str, Any]]:
        return [records.render_record(record, self.namespace), *self._preflight.attempt_objects(record)]

    def create(self, record: Record) -> Record:
        created = self._noted(records.create(self._api, record))
        events.announce(self._api, created, None)
        return created

    def load(self, run: str, *, fresh: bool = False) -> Record:
        watched = None if fresh else self._runs.get(run)
        copies = watched[0].watcher.record.items() if watched else []
        if len(copies) == 1 and label(copies[0], records.HOLDS_LABEL) == "record":
            last = self._parsed.get(run)
            if not last or last.revision != copies[0]["metadata"]["resourceVersion"]:
                last = self._parsed[run] = records.parse_record(copies[0])
            return last
        return self._noted(records.fetch(self._api, run))

    def save(self, record: Record) -> Record:
        try:
            saved = self._noted(records.replace(self._api, record))
        except Conflict:
            self.load(record.id, fresh=True)  # So that the caller's next load is no longer behind.
            raise
        events.announce(self._api, saved, record)
        self._drop_policy_if_over(saved)
        return saved

    def records(self) -> list[Record]:
        found = []
        for item in self._api.find(CONFIG_MAP, records.RECORDS):
            try:
                found.append(records.parse_record(item))
            except MpiflowError as error:
                log.warning("%s", error)
        with contextlib.suppress(Forbidden):  # Then the account's rights are the namespace's own, so that exists.
            if not found and self._api.get(NAMESPACE, self.namespace) is None:
                raise BadInput(f"The namespace {self.namespace} does not exist. Name another with -n.")
        return found

    def delete(self, run: str) -> None:
        with contextlib.suppress(RunNotFound):
            records.fetch(self._api, run)  # Never any other ConfigMap.
            self._api.delete(CONFIG_MAP, run)
        self.release(run)

    def keep_driven(self, record: Record) -> None:
        """Nothing to do: what must go on with no client alive is done by the pods."""

    def locate(self, workspace: str | None, path: str) -> str:
        root = workspace or self._preflight.site().workspace
        return f"{root.rstrip('/')}/{path}" if root else path

    def can_run_tasks(self, job: MPIJob) -> bool:
        return job.workspace is not None

    def task(
        self, name: str, task: Task, workspace: str | None, record: Record | None, job: MPIJob | None = None
    ) -> TaskState:
        job = record.job if record else job
        if record is None and self._runs_here(task, workspace, job):
            self._tasks_here.add(name)
            return self._processes.task(name, replace(task, workspace=(workspace or "").removeprefix("file://")))

        scheduling = job.scheduling if job else Scheduling()
        if not record and not scheduling.queue:
            scheduling = scheduling.model_copy(update={"queue": self._preflight.site().queue, "gang": None})

        def render(needs: task_jobs.Needs) -> Iterator[Object]:
            site = self._preflight.site()
            if record:
                yield from self._preflight.policies(record)
            yield render_task(
                name,
                task,
                workspace or (None if record else site.workspace),
                site,
                record,
                namespace=self.namespace,
                openshift=self._preflight.openshift,
                job=job,
                queue=scheduling.queue if needs.queue and uses_kueue(scheduling) else None,
                whole_claims=needs.whole_claims,
            )

        has_news = task.kind != "upload" or bool(task.to)
        return self._tasks(name, record).state(name, render, scheduling, with_progress=has_news)

    def drop_task(self, name: str, record: Record | None) -> bool:
        if name in self._tasks_here:
            if gone := self._processes.drop(name):
                self._tasks_here.discard(name)
            return gone
        gone = self._tasks(name, record).drop(name)
        if gone and record:
            self._drop_policy_if_over(record)
        elif gone and (lone := self._lone_tasks.pop(name, None)):
            lone.watcher.close()
        return gone

    def start(self, record: Record) -> None:
        self._run(record)[0].start(record, lambda: self._preflight.attempt_objects(record))

    def observe(self, record: Record) -> Observation:
        return self._run(record)[0].observe(record)

    def stop(self, record: Record) -> bool:
        return self._run(record)[0].stop(record)

    def logs(self, record: Record, after: str = "") -> Iterator[tuple[LogLine, str]]:
        return self._run(record)[0].logs(record, Position.parse(after))

    def release(self, run: str) -> None:
        self._parsed.pop(run, None)
        if watched := self._runs.pop(run, None):
            watched[0].close()

    def collect_garbage(self) -> None:
        if time.monotonic() - self._swept < SWEEP_SECONDS:
            return
        self._swept = time.monotonic()
        try:
            site = self._preflight.site()
            collect_garbage(self._api, site.keep_pods, site.keep_records)
        except MpiflowError as error:
            log.debug("Finished runs were not swept: %s", error)

    def _noted(self, item: Object) -> Record:
        record = records.parse_record(item)
        if watched := self._runs.get(record.id):
            watched[0].watcher.record.note(item)
        return record

    def _run(self, record: Record) -> tuple[Attempts, Tasks]:
        with self._lock:
            if record.id not in self._runs or self._runs[record.id][0].uid != record.uid:
                self.release(record.id)
                attempts = (UserManifestAttempts if record.job.manifest else Attempts)(self._api, record)
                self._runs[record.id] = (attempts, Tasks(self._api, attempts.watcher, record.uid))
            return self._runs[record.id]

    def _tasks(self, name: str, record: Record | None) -> Tasks:
        if record:
            return self._run(record)[1]
        return self._lone_tasks.setdefault(name, Tasks(self._api, Watcher(self._api, TASK_LABEL, name), None))

    def _runs_here(self, task: Task, workspace: str | None, job: MPIJob | None) -> bool:
        """A plain path is on the caller's machine. So is work that needs no volume, Secret or service account."""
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
            with contextlib.suppress(ApiError):  # It selects no live pod, and goes with the record in any case.
                for name in policy_names(record.id):
                    self._api.delete(NETWORK_POLICY, name)
