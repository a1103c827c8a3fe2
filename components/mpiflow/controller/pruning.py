"""Prunes a namespace as `mpiflow prune` does, about once a day, if its site sets `prune_after`.

Nothing of the schedule is stored. A new leader stops the last one's Job and prunes at once, which repeats no work.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import timedelta

from mpiflow.backends.base import TaskState
from mpiflow.backends.kubernetes import events
from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.objects import JOB, POD, RUN_LABEL, label
from mpiflow.backends.kubernetes.backend import KubernetesBackend
from mpiflow.backends.kubernetes.observe.informers import Informers
from mpiflow.backends.kubernetes.render.common import TASK_LABEL
from mpiflow.backends.kubernetes.task_jobs import TaskJobs
from mpiflow.client import Client
from mpiflow.controller.metrics import HOUSEKEEPING_FAILING
from mpiflow.errors import MpiflowError, Unavailable
from mpiflow.job import MPIJob
from mpiflow.workflows.pruning import prune
from mpiflow_initializers.tasks.spec import Task

INTERVAL_SECONDS = 24 * 3600
RETRY_SECONDS = 3600
LIMIT_HOURS = 6
_PREFIX = "scheduled-"
"""Of its Jobs' names, which tells them from those of a user's `mpiflow prune`."""

log = logging.getLogger("mpiflow")


class PodsOnlyBackend(KubernetesBackend):
    """Runs each task as a Job. A workspace is a user's to name, so no task may be a process of the controller."""

    poll_interval = 1.0

    def __init__(self, namespace: str, is_leading: Callable[[], bool]) -> None:
        super().__init__(namespace)
        self._is_leading, self._deadline = is_leading, time.monotonic() + LIMIT_HOURS * 3600

    def standalone_task(self, name: str, task: Task, workspace: str | None, job: MPIJob | None) -> TaskState:
        if workspace and not workspace.startswith("pvc://"):
            raise MpiflowError("It is a path, which pods cannot see. Delete the runs that name it.")
        self._check_time()
        if not self._is_leading():
            raise Unavailable("The controller has lost its Lease.")
        return super().standalone_task(_PREFIX + name, task, workspace, job)

    def drop_standalone_task(self, name: str) -> None:
        super().drop_standalone_task(_PREFIX + name)

    def stop_earlier_tasks(self) -> None:
        """Returns once their pods have ended. What such a task was told about the runs is out of date."""
        selector = f"{TASK_LABEL},!{RUN_LABEL}"
        items = (item for kind in (JOB, POD) for item in self._api.find(kind, selector, only_metadata=True))
        for name in {label(item, TASK_LABEL) or "" for item in items}:
            if name.startswith(_PREFIX):
                with closing(TaskJobs(self._api, Informers(self._api, TASK_LABEL, name), None)) as jobs:
                    while not jobs.drop(name):
                        self._check_time()
                        time.sleep(self.poll_interval)

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise MpiflowError(
                f"Pruning did not finish in {LIMIT_HOURS} hours. Look at the Job {_PREFIX}mpiflow-call-*."
            )

    def _runs_locally(self, task: Task, workspace: str | None, job: MPIJob | None) -> bool:
        return False


class Schedule:
    """One namespace's pruning. It has a thread of its own while it lasts, so that retention does not wait for it."""

    def __init__(self, api: Api, is_leading: Callable[[], bool]) -> None:
        self._api, self._is_leading = api, is_leading
        self._after: timedelta | None = None
        self._due = 0.0
        self._thread: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def start_if_due(self, after: timedelta | None) -> None:
        """A new value of `prune_after` makes it due at once."""
        if self.busy or (after == self._after and time.monotonic() < self._due):
            return
        self._after, self._due = after, float("inf")
        if after is None:
            with suppress(KeyError):
                HOUSEKEEPING_FAILING.remove(self._api.namespace, "pruning")
        else:
            self._thread = threading.Thread(target=self._run, args=[after], name="pruning", daemon=True)
            self._thread.start()

    def _run(self, after: timedelta) -> None:
        namespace, began = self._api.namespace, time.monotonic()
        try:
            backend = PodsOnlyBackend(namespace, self._is_leading)
            backend.stop_earlier_tasks()
            done = prune(Client(backend), after)
            failures, lines = done.failed, [f"Removed {done.summary()}.", *done.notes]
        except MpiflowError as error:
            failures, lines = [str(error)], []
        except Exception as error:
            log.exception("%s: Pruning failed.", namespace)
            failures, lines = [f"The controller met an unexpected {type(error).__name__}; see its log."], []
        self._due = time.monotonic() + RETRY_SECONDS if failures else began + INTERVAL_SECONDS
        HOUSEKEEPING_FAILING.labels(namespace, "pruning").set(bool(failures))
        reason, text = "PruningFailed" if failures else "Pruned", " ".join([*failures, *lines])
        log.log(logging.WARNING if failures else logging.INFO, "%s: %s: %s", namespace, reason, text)
        events.emit_about_site(self._api, reason, text, warning=bool(failures))
