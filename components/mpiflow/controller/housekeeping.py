"""A thread for each namespace that has runs, for its retention and pruning. One's trouble delays no other."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.objects import Object, uid_of
from mpiflow.backends.kubernetes.api.read_cache import Reader
from mpiflow.backends.kubernetes.renderer import read_site
from mpiflow.controller.metrics import HOUSEKEEPING_FAILING
from mpiflow.controller.pruning import Schedule
from mpiflow.controller.retention import Ended, remove_expired
from mpiflow.errors import MpiflowError

SITE_SECONDS = 15.0
"""How often a namespace's settings are read. While nothing is due, that is its only request."""
SHORTEST_PAUSE = 2.0
"""So that runs that expire together share their lists."""

log = logging.getLogger("mpiflow")


class Housekeeping:
    """An `Observer`."""

    def __init__(self, api: Api, is_leading: Callable[[], bool]) -> None:
        self._api, self._is_leading = api, is_leading
        self._lock = threading.Lock()
        self._runs: dict[str, dict[str, Ended | None]] = {}
        """By namespace and UID, with None for a live run. A namespace is here as long as it has a thread."""

    def seen(self, item: Object, deleted: bool) -> None:
        namespace, uid, run = item["metadata"]["namespace"], uid_of(item), Ended.of(item)
        with self._lock:
            if deleted:
                self._runs.get(namespace, {}).pop(uid, None)
                return
            if namespace not in self._runs:
                threading.Thread(target=self._keep, args=[namespace], name=namespace, daemon=True).start()
            runs = self._runs.setdefault(namespace, {})
            if not (run and (known := runs.get(uid)) and known.version == run.version):
                runs[uid] = run

    def listed(self, scope: str, uids: set[str]) -> None:
        with self._lock:
            for namespace, runs in self._runs.items():
                for uid in runs.keys() - uids if scope in ("", namespace) else ():
                    del runs[uid]

    def _keep(self, namespace: str) -> None:
        api, complaint, pause = self._api.in_namespace(namespace), "", 0.0
        pruning = Schedule(api, self._is_leading)
        while True:
            time.sleep(min(max(pause, SHORTEST_PAUSE), SITE_SECONDS))
            with self._lock:
                if not self._runs[namespace] and not pruning.busy:
                    del self._runs[namespace]
                    for duty in ("retention", "pruning"):
                        with suppress(KeyError):
                            HOUSEKEEPING_FAILING.remove(namespace, duty)
                    return
                ended = {uid: run for uid, run in self._runs[namespace].items() if run}
            if not self._is_leading():
                continue
            try:
                site = read_site(Reader(api))  # Never the last good settings: the new ones may keep runs longer.
                pruning.start_if_due(site.prune_after)
                pause, complaint = remove_expired(api, site, ended), ""
            except Exception as error:
                pause, expected = SITE_SECONDS, isinstance(error, MpiflowError)
                if complaint != (complaint := str(error) if expected else repr(error)):
                    log.warning("%s: Nothing expires or is pruned. %s", namespace, complaint, exc_info=not expected)
            now = api.now().timestamp()
            failing = bool(complaint) or any(run.retry_at > now for run in ended.values())
            HOUSEKEEPING_FAILING.labels(namespace, "retention").set(failing)
