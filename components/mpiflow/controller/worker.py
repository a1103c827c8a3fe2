"""The thread that drives one run. Each has its own, so that one run's slow call or bad spec delays no other."""

import logging
import threading
import time
from contextlib import suppress
from datetime import timedelta

from mpiflow.backends.kubernetes.api.objects import Object, name_of
from mpiflow.backends.kubernetes.runner import KubernetesRunner, Namespace
from mpiflow.backends.kubernetes.training_runs.status import is_settled
from mpiflow.controller.election import Election
from mpiflow.controller.metrics import RECONCILE_ERRORS, RECONCILE_SECONDS
from mpiflow.errors import Conflict, MpiflowError, RunNotFound
from mpiflow.lifecycle.reconcile import Reconciler, now
from mpiflow.model.record import MAX_MESSAGE, Record
from mpiflow_initializers.retries import Backoff

TICK_SECONDS = 1.0
"""Changes wake a run at once. This is for its timers."""
SHORTEST_PAUSE = 0.05
"""So that the changes of a large gang's pods are taken together."""
RECHECK_SECONDS = 10.0
LEASE_GRACE_SECONDS = 45.0
"""After an outage of the API, clients get this long to renew their runs' leases."""
TROUBLE_SECONDS = 10.0
"""An error that lasts this long is shown in the run's status."""

log = logging.getLogger("mpiflow")


class Worker:
    def __init__(self, namespace: Namespace, item: Object, election: Election) -> None:
        self._name, self._election = name_of(item), election
        self._title = f"{namespace.api.namespace}/{self._name}"
        self._wake = threading.Event()
        self.runner = KubernetesRunner(namespace, item, self._wake.set)
        self._reconciler = Reconciler(self.runner, self._name)
        self._backoff = Backoff(0.2, 10)
        self._failing_since = 0.0
        self._last_logged = ""
        self.gone = False

    def notify(self, item: Object, deleted: bool) -> None:
        self.gone |= deleted
        self.runner.update(item)
        self._wake.set()

    def drive(self) -> None:
        """Returns once the run is settled or gone."""
        while not self.gone and not is_settled(self.runner.item):
            self._wake.clear()
            pause = self._step() if self._election.leading else TICK_SECONDS
            time.sleep(SHORTEST_PAUSE)
            self._wake.wait(pause)

    def _step(self) -> float:
        """The seconds until the next step, unless something changes."""
        try:
            with RECONCILE_SECONDS.time():
                pause = self._reconcile()
        except Conflict:
            return 0
        except RunNotFound:
            self.gone = True
            return 0
        except Exception as error:
            RECONCILE_ERRORS.inc()
            self._report(error)
            return self._backoff.delay()
        self._backoff.reset()
        return pause

    def _reconcile(self) -> float:
        self._extend_lease(self.runner.load(self._name))
        record = self._reconciler.reconcile()
        self._log(f"attempt {record.attempt.number} is {record.phase}")
        if self.runner.may_yet_be_accepted(record):
            return RECHECK_SECONDS
        if record.idle and self._reconciler.clean_up(record):
            self.runner.settle(record)
            return 0
        return TICK_SECONDS

    def _extend_lease(self, record: Record) -> None:
        grace = self._election.leading_since + LEASE_GRACE_SECONDS - time.monotonic()
        until = now() + timedelta(seconds=grace)
        if grace > 0 and record.lease_until and record.lease_until < until - timedelta(seconds=1):
            self.runner.save(record.changed(lease_until=until))

    def _report(self, error: Exception) -> None:
        expected = isinstance(error, MpiflowError)
        text = str(error) if expected else f"The controller met an unexpected {type(error).__name__}; see its log."
        self._log(text, logging.WARNING, None if expected else error)
        if not self._backoff.failures:
            self._failing_since = time.monotonic()
        if time.monotonic() - self._failing_since > TROUBLE_SECONDS:
            with suppress(Exception):
                record = self.runner.load(self._name)
                if not record.phase.final and record.detail != (detail := f"trying again: {text[:MAX_MESSAGE]}"):
                    self.runner.save(record.changed(detail=detail))

    def _log(self, text: str, level: int = logging.INFO, error: Exception | None = None) -> None:
        if text != self._last_logged:
            self._last_logged = text
            log.log(level, "%s: %s", self._title, text, exc_info=error)
