"""Finishes the deletion of runs that are deleted in the foreground, as Argo CD does by default.

Kubernetes then gives the run's TrainJob a finalizer, and cannot take it off again: Trainer refuses every update of a
TrainJob whose runtime has gone. Deleting it once more, in the background, needs no update.
"""

import logging
import time
from collections.abc import Sequence

from mpiflow.backends.kubernetes.api import actions
from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.objects import RUN_LABEL, TRAIN_JOB, Object, is_terminating
from mpiflow.errors import MpiflowError

SWEEP_SECONDS = 300
AFTER_A_DELETION_SECONDS = 30
"""For this long after such a deletion, its namespace is looked at every few seconds."""

log = logging.getLogger("mpiflow")


class ForegroundDeletions:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._watch_until: dict[str, float] = {}

    def seen(self, item: Object, deleted: bool) -> None:
        if is_terminating(item):
            self._watch_until[item["metadata"]["namespace"]] = time.monotonic() + AFTER_A_DELETION_SECONDS

    def listed(self, scope: str, uids: set[str]) -> None:
        """The sweep finds what was deleted unseen."""

    def run(self, scopes: Sequence[str]) -> None:
        """Never returns."""
        sweep_due = 0.0
        while True:
            now = time.monotonic()
            due = [namespace for namespace, until in list(self._watch_until.items()) if now < until]
            if now >= sweep_due:
                due, sweep_due = list(scopes), now + SWEEP_SECONDS
            for scope in due:
                try:
                    self._finish(scope)
                except MpiflowError as error:
                    log.debug("TrainJobs that are being deleted were not looked at. %s", error)
            time.sleep(3)

    def _finish(self, scope: str) -> None:
        for item in self._api.in_namespace(scope).find(TRAIN_JOB, RUN_LABEL, only_metadata=True):
            if is_terminating(item) and "foregroundDeletion" in item["metadata"].get("finalizers", ()):
                actions.delete_exactly(self._api.in_namespace(item["metadata"]["namespace"]), TRAIN_JOB, item)
