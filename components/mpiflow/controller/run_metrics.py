"""The runs' metrics, from the controller's watch. A scrape makes no request."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from mpiflow.backends.kubernetes.api.objects import Object, dig, uid_of
from mpiflow.backends.kubernetes.heartbeat import EVERYWHERE
from mpiflow.backends.kubernetes.training_runs.status import stored_record
from mpiflow.errors import MpiflowError
from mpiflow.workflows.exporter import Tally

log = logging.getLogger("mpiflow")


class RunMetrics(Collector):
    """An `Observer`. `watching` tells of each scope whether its watch is connected, and is empty unless we lead.

    A live run changes far more often than it is scraped, so its record is parsed only at a scrape or at its end.
    """

    def __init__(self, watching: Callable[[], Mapping[str, bool]]) -> None:
        self._watching = watching
        self._lock = threading.Lock()
        self._tally = Tally({"exporter_start": f"{time.time():.3f}"})  # Replicas may start in the same second.
        self._unparsed: dict[str, Object] = {}
        self._listed: set[str] = set()

    def seen(self, item: Object, deleted: bool) -> None:
        with self._lock:
            self._unparsed[uid := uid_of(item)] = item
            if deleted or dig(item, "status", "finished"):
                self._count(uid)
            if deleted:
                self._tally.forget(item["metadata"]["namespace"], uid)

    def listed(self, scope: str, uids: set[str]) -> None:
        with self._lock:
            for uid, item in list(self._unparsed.items()):
                if uid not in uids and scope in ("", item["metadata"]["namespace"]):
                    self._count(uid)
            for namespace in [scope] if scope else self._tally.namespaces():
                self._tally.keep_only(namespace, uids)
            self._listed.add(scope)

    def collect(self) -> Iterable[Metric]:
        if not (watching := self._watching()):
            return []
        for uid in list(self._unparsed):
            with self._lock:  # For one run at a time, so that the watch does not wait for them all.
                self._count(uid)
        with self._lock:
            # Totals that rose during the first list would look like new events.
            ready = {scope: up for scope, up in watching.items() if scope in self._listed}
            readable = dict.fromkeys(self._tally.namespaces(), ready[""]) if "" in ready else {}
            readable |= {scope or EVERYWHERE: ready.get(scope, False) for scope in watching}
            unlisted = {scope for scope in watching if scope not in ready}
            return self._tally.metrics(readable, datetime.now(UTC), without_totals=unlisted)

    def _count(self, uid: str) -> None:
        if (item := self._unparsed.pop(uid, None)) is None:
            return
        namespace, version = item["metadata"]["namespace"], hash(dig(item, "status", "record"))
        try:
            if not self._tally.has(namespace, uid, version) and (record := stored_record(item)):
                self._tally.update(namespace, uid, record, version)
        except MpiflowError as error:
            self._tally.forget(namespace, uid)
            log.warning("%s: The metrics leave out a run. %s", namespace, error)
