"""The `Runner` for Kubernetes: how the controller acts on one run."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from mpiflow.backends.base import Observation, TaskState
from mpiflow.backends.kubernetes import code_uploads, events, migration
from mpiflow.backends.kubernetes.api import actions
from mpiflow.backends.kubernetes.api.client import Api, Forbidden
from mpiflow.backends.kubernetes.api.objects import (
    NETWORK_POLICY,
    TRAINING_RUN,
    Object,
    created,
    is_terminating,
    name_of,
    uid_of,
    version_of,
)
from mpiflow.backends.kubernetes.attempts import Attempts
from mpiflow.backends.kubernetes.logs.attempt_log import CONTROLLER_MEMORY, Position
from mpiflow.backends.kubernetes.observe.informers import Informers, SharedWatches
from mpiflow.backends.kubernetes.preflight import preflight
from mpiflow.backends.kubernetes.render.common import RUN_LABEL
from mpiflow.backends.kubernetes.render.network_policies import policy_names
from mpiflow.backends.kubernetes.renderer import Renderer
from mpiflow.backends.kubernetes.site import Site, uses_kueue
from mpiflow.backends.kubernetes.task_jobs import TaskJobs, TaskNeeds
from mpiflow.backends.kubernetes.training_runs import intake, store
from mpiflow.backends.kubernetes.training_runs.status import has_pending_retry, is_settled, render_status, stored_record
from mpiflow.backends.kubernetes.user_manifests.attempts import UserManifestAttempts
from mpiflow.backends.kubernetes.user_manifests.render import kind_of
from mpiflow.errors import BadInput, Conflict, MpiflowError, Unavailable
from mpiflow.job import MPIJob
from mpiflow.model.record import Record
from mpiflow.model.requests import Prepared
from mpiflow.model.status import LogLine
from mpiflow.model.turns import SWEEP_LABEL
from mpiflow.report.links import links_of
from mpiflow_initializers.staging.archive import UPLOAD
from mpiflow_initializers.tasks.spec import Task
from mpiflow_initializers.tracking.plan import OPERATION as TRACK

RECHECK_FOR = timedelta(minutes=5)
"""How long a refused, hand-written run is checked again: its claim or queue may be applied just after it."""


class Namespace(Renderer):
    """What the controller's runners share in one namespace."""

    def __init__(self, api: Api) -> None:
        super().__init__(api)
        self.api = api
        self.watches = SharedWatches(api)
        self.copying_code = threading.Lock()
        """So that a sweep of many runs has one piece in memory at a time."""
        self.runners: set[KubernetesRunner] = set()
        """Those that are open, from which a sweep's trials learn of each other with no request."""
        self._last_good_site: Site | None = None

    def site(self) -> Site:
        """An admin's typo must not fail anyone's run, which keeps the last good settings or else waits."""
        try:
            self._last_good_site = super().site()
        except BadInput as error:
            if self._last_good_site is None:
                raise Unavailable(str(error)) from error
        return self._last_good_site


class KubernetesRunner:
    """`on_change` is called, from other threads, when something of the run has changed."""

    def __init__(self, namespace: Namespace, item: Object, on_change: Callable[[], None]) -> None:
        self.item = item
        """The newest known state of the TrainingRun."""
        self._namespace, self._api, self._on_change = namespace, namespace.api, on_change
        self._lock = threading.Lock()
        self._woken = time.monotonic()
        self._loaded: Record | None = None
        self._parts: tuple[Informers, Attempts, TaskJobs] | None = None
        namespace.runners.add(self)

    def update(self, item: Object) -> None:
        with self._lock:
            if version_of(item) > version_of(self.item):
                self.item = item

    def load(self, run: str, *, fresh: bool = False) -> Record:
        """The record, with all that the spec asks taken in and saved."""
        fresh = fresh or self._loaded is None  # The event that woke the controller may be an old one.
        while True:
            if fresh and uid_of(newest := store.fetch(self._api, run)) != uid_of(self.item):
                raise store.not_found(self._api, run)
            if fresh:
                self.update(newest)
            if is_terminating(item := self.item):
                raise store.not_found(self._api, run)
            with suppress(Conflict):
                self._loaded = self._take_in(item)
                return self._loaded
            fresh = True

    def save(self, record: Record) -> Record:
        if (item := self.item)["metadata"]["resourceVersion"] != record.revision:
            raise Conflict(f"The run {record.id} has changed.")
        return self._write(item, record)

    def settle(self, record: Record) -> None:
        """Remove the last things that an idle run does not need, and mark it as needing no more work."""
        if is_settled(item := self.item) or item["metadata"]["resourceVersion"] != record.revision:
            return
        for name in policy_names(record.id):
            actions.delete_owned(self._api, NETWORK_POLICY, name, record.uid)
        self._write(item, record, settled=True)

    def may_yet_be_accepted(self, record: Record) -> bool:
        """Never so for a client's run: that client has been told that it failed."""
        young = self._api.now() - created(self.item) < RECHECK_FOR
        return not record.accepted and young and "preflight" not in self.item["spec"]

    def locate(self, workspace: str | None, path: str) -> str:
        return f"{workspace.rstrip('/')}/{path}" if workspace else path

    def can_run_tasks(self, job: MPIJob) -> bool:
        return job.workspace is not None

    def trials(self, record: Record, *, fresh: bool = False) -> list[Record]:
        sweep = record.trial.sweep if record.trial else None
        found = {each.id: each for runner in self._namespace.runners.copy() if (each := runner._loaded)}
        for item in self._api.find(TRAINING_RUN, f"{SWEEP_LABEL}={sweep}") if fresh else ():
            with suppress(MpiflowError):  # One that cannot be read is not driven either.
                if is_terminating(item):  # Its runner has closed, so it would never give up its turn.
                    found.pop(name_of(item), None)
                elif stored := stored_record(item):
                    found[stored.id] = stored
        return [each for each in found.values() if each.trial and each.trial.sweep == sweep]

    def task(self, record: Record, name: str, task: Task) -> TaskState:
        job = record.job
        if task.to and ("://" not in task.to or task.to.startswith("file://")):
            raise BadInput(f"{task.to} is a path, which pods cannot see. Use an s3:// or pvc:// URI.")

        def render(needs: TaskNeeds) -> Iterator[Object]:
            if self.load(record.id, fresh=True).revision != record.revision:  # It may have had this task already.
                raise Conflict(f"The run {record.id} has changed.")
            yield from self._namespace.policies(record)
            queue = job.scheduling.queue if needs.queue and uses_kueue(job.scheduling) else None
            workspace = None if task.kind == "call" and task.operation != TRACK else job.workspace
            with self._namespace.copying_code if task.uri.startswith(UPLOAD) else nullcontext():
                full = code_uploads.with_pieces(self._api, task)
            yield self._namespace.task(name, full, workspace, record, job, queue=queue, whole_claims=needs.whole_claims)

        prints_progress = task.kind != "upload" or bool(task.to)
        patient = task.kind in ("stage", "restore", "collect") and record.cancel is None and not record.phase.final
        with _waiting_for_rights():
            tasks = self._of(record)[2]
            return tasks.state(name, render, job.scheduling, with_progress=prints_progress, patient=patient)

    def drop_task(self, record: Record, name: str) -> bool:
        return self._of(record)[2].drop(name)

    def links(self, record: Record) -> list[tuple[str, str]]:
        site, namespace = self._namespace.site(), self._api.namespace
        page = site.run_page(namespace, record.id)
        return [*([("Dashboard", page)] if page else []), *links_of(record.origin, namespace, site.kfp_run_url)]

    def start(self, record: Record) -> None:
        with _waiting_for_rights():
            self._of(record)[1].start(record)

    def observe(self, record: Record) -> Observation:
        return self._of(record)[1].observe(record)

    def stop(self, record: Record) -> bool:
        return self._of(record)[1].stop(record)

    def attempt_logs(self, record: Record, after: str = "") -> Iterator[tuple[LogLine, str]]:
        return self._of(record)[1].logs(record, max(Position.parse(after), Position(record.attempt.number)))

    def close(self) -> None:
        self._namespace.runners.discard(self)
        if self._parts:
            self._parts[0].close()
            self._parts[1].close()

    def _take_in(self, item: Object) -> Record:
        last = self._loaded
        stored = last if last and last.revision == item["metadata"]["resourceVersion"] else stored_record(item)
        recheck = bool(stored and self.may_yet_be_accepted(stored))
        if stored and not recheck and item["status"].get("observedGeneration") == item["metadata"]["generation"]:
            return stored
        prepare: intake.Prepare = self._prepare
        if not (stored and stored.accepted):
            try:
                old = migration.take_over(self._api, item, prepare)
            except BadInput as error:
                old, prepare = None, partial(_refuse, error)
            if old:
                return self._save_migrated(item, old)
        record = intake.take_in(item, stored, prepare, datetime.now(UTC), recheck=recheck)
        waits = has_pending_retry(item, record)
        seen = stored and (waits or item["status"].get("observedGeneration") == item["metadata"]["generation"])
        return record if seen and record == stored else self._write(item, record)

    def _save_migrated(self, item: Object, old: Record) -> Record:
        saved = self._write(item, intake.take_in(item, old, self._prepare, datetime.now(UTC)))
        with suppress(MpiflowError):  # The sweep tries again.
            migration.finish(self._api, saved)
        return saved

    def _prepare(self, job: MPIJob) -> Prepared:
        if "preflight" not in self.item["spec"]:
            return preflight.prepare_in_controller(self._namespace, job)
        context = {"backend": "kubernetes", "namespace": self._api.namespace}
        self._namespace.reader.forget_before(self._woken)  # Its client may have checked newer settings.
        return Prepared(self._namespace.site().apply(job), context, "")

    def _write(self, item: Object, record: Record, *, settled: bool = False) -> Record:
        status = render_status(item, record, self._api.now(), settled=settled)
        self.update(written := store.replace_status(self._api, item, status))
        saved = stored_record(written)
        if saved is None or written["metadata"]["generation"] != item["metadata"]["generation"]:
            raise Conflict(f"The run {name_of(item)} has changed.")
        events.emit(self._api, saved, record)
        self._loaded = saved
        return saved

    def _of(self, record: Record) -> tuple[Informers, Attempts, TaskJobs]:
        if self._parts is None:
            api, namespace = self._api, self._namespace
            informers = Informers(api, RUN_LABEL, record.id, kind_of(record.job), namespace.watches, self._on_change)
            kind = UserManifestAttempts if record.job.manifest else Attempts
            attempts = kind(api, informers, namespace, record, memory=CONTROLLER_MEMORY)
            self._parts = informers, attempts, TaskJobs(api, informers, record.uid)
        return self._parts


def _refuse(error: BadInput, _: MPIJob) -> Prepared:
    raise error


@contextmanager
def _waiting_for_rights() -> Iterator[None]:
    """A right that the controller lacks is no fault of the job, so the run waits for an admin to grant it."""
    try:
        yield
    except Forbidden as error:
        raise Unavailable(f"The controller lacks a right: {error.message}. Apply runtimes/ again.") from error
