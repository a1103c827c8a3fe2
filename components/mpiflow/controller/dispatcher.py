"""Watches TrainingRuns, and keeps a worker for each one that needs work. A settled run costs it no memory."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from mpiflow.backends.kubernetes.api.client import Api, Refused
from mpiflow.backends.kubernetes.api.objects import TRAINING_RUN, Object, is_terminating, name_of, uid_of, version_of
from mpiflow.backends.kubernetes.api.watch import Watch
from mpiflow.backends.kubernetes.heartbeat import EVERYWHERE
from mpiflow.backends.kubernetes.runner import Namespace
from mpiflow.backends.kubernetes.training_runs.status import is_settled
from mpiflow.controller.election import Election
from mpiflow.controller.metrics import WORKERS
from mpiflow.controller.worker import Worker
from mpiflow.errors import MpiflowError
from mpiflow_initializers.retries import Backoff

log = logging.getLogger("mpiflow")


class Observer(Protocol):
    """Is told of every TrainingRun, from one thread for each scope. It must not block."""

    def seen(self, item: Object, deleted: bool) -> None: ...

    def listed(self, scope: str, uids: set[str]) -> None:
        """These are all the runs of a namespace, or with an empty `scope` of the cluster. Others were deleted."""


class Dispatcher:
    def __init__(self, api: Api, namespaces: Sequence[str], election: Election, observers: Sequence[Observer]) -> None:
        self._api, self._election, self._observers = api, election, observers
        self.scopes = list(dict.fromkeys(namespaces)) or [""]
        self._refused: set[str] = set()
        self._lock = threading.Lock()
        self._namespaces: dict[str, Namespace] = {}
        self._workers: dict[str, Worker] = {}
        self._watches = {scope: Watch(api.in_namespace(scope), TRAINING_RUN) for scope in self.scopes}

    def served(self) -> Iterator[str]:
        """The scopes whose runs the API server lets us list, as the Lease names them."""
        return (scope or EVERYWHERE for scope in self.scopes if scope not in self._refused)

    def watching(self) -> dict[str, bool]:
        """Whether each scope's changes are arriving."""
        return {scope: watch.covers(watch.since) for scope, watch in self._watches.items()}

    def namespace(self, name: str) -> Namespace:
        if name not in self._namespaces:
            self._namespaces.setdefault(name, Namespace(self._api.in_namespace(name)))
        return self._namespaces[name]

    def watch(self, scope: str) -> None:
        """Never returns."""
        api, backoff, listed = self._api.in_namespace(scope), Backoff(0.5, 10), -1
        watch = self._watches[scope]
        watch.subscribers.add(self._on_event)
        while True:
            try:
                if not watch.is_open:
                    listed = self._list(api)
                    self._refused.discard(scope)
                watch.keep_open(listed)
            except MpiflowError as error:
                if isinstance(error, Refused):
                    self._refused.add(scope)
                log.warning("The TrainingRuns of %s cannot be listed. %s", scope or "the cluster", error)
                time.sleep(backoff.delay())
            else:
                backoff.reset()
                time.sleep(1)

    def _list(self, api: Api) -> int:
        """A page at a time, so that memory does not grow with the runs."""
        version, uids = 0, set()
        for page in api.pages(TRAINING_RUN):
            version = version_of(page)
            for item in page["items"]:
                item["metadata"].pop("managedFields", None)
                uids.add(uid_of(item))
                self._on_event(item, False)
        with self._lock:
            for uid, worker in self._workers.items():
                if uid not in uids and api.namespace in ("", worker.runner.item["metadata"]["namespace"]):
                    worker.notify(worker.runner.item, True)
        for observer in self._observers:
            observer.listed(api.namespace, uids)
        return version

    def _on_event(self, item: Object, deleted: bool) -> None:
        with self._lock:
            if worker := self._workers.get(uid_of(item)):
                worker.notify(item, deleted)
            elif not (deleted or is_terminating(item) or is_settled(item)):
                worker = Worker(self.namespace(item["metadata"]["namespace"]), item, self._election)
                self._workers[uid_of(item)] = worker
                threading.Thread(target=self._work, args=[worker], name=name_of(item), daemon=True).start()
        for observer in self._observers:
            try:
                observer.seen(item, deleted)
            except Exception:
                log.exception("%s could not be accounted for.", name_of(item))

    def _work(self, worker: Worker) -> None:
        while True:
            with WORKERS.track_inprogress():
                worker.drive()
            with self._lock:  # A request may have come just as the run settled.
                if worker.gone or is_settled(worker.runner.item):
                    del self._workers[uid_of(worker.runner.item)]
                    break
        worker.runner.close()
