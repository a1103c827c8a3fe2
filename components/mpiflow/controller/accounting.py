"""Keeps each run's GPU time in a TrainingUsage, so that it outlives the run."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from mpiflow.backends import bookkeeping
from mpiflow.backends.bookkeeping import Filed
from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.objects import (
    TRAINING_RUN,
    TRAINING_USAGE,
    Object,
    dig,
    is_terminating,
    name_of,
    uid_of,
)
from mpiflow.backends.kubernetes.api.read_cache import Reader
from mpiflow.backends.kubernetes.renderer import read_site
from mpiflow.backends.kubernetes.usage import ClusterSheets, filed, may_use_gpus, meter
from mpiflow.errors import BadInput, Conflict, MpiflowError
from mpiflow.model.gpu_policy import Prices
from mpiflow.model.usage import PRICES, Sheet

LIVE_SECONDS = 60.0
"""How often a live run's sheet is written. It is what is left of a run that is deleted while no controller leads."""
PRICES_SECONDS = 60.0
SWEEP_SECONDS = 3600.0
RETRY_SECONDS = 15.0

log = logging.getLogger("mpiflow")


@dataclass(slots=True)
class _Pending:
    """A live run's TrainingRun, or else the last sheet, which is far smaller."""

    namespace: str
    live: Object | None = None
    last: tuple[str, Sheet] | None = None
    due: float = 0


class Accounting:
    """An `Observer`. It remembers only the live runs, and the sheets that it has yet to write."""

    def __init__(self, api: Api, is_leading: Callable[[], bool]) -> None:
        self._api, self._is_leading = api, is_leading
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._pending: dict[str, _Pending] = {}
        self._sweeps: dict[str, float] = {}
        self._priced: dict[str, tuple[float, Prices | None]] = {}
        """When each namespace that has usage is next due, and the prices that it was last given."""
        self._complaints: dict[str, str] = {}

    def seen(self, item: Object, deleted: bool) -> None:
        if not may_use_gpus(item):
            return
        namespace, uid = item["metadata"]["namespace"], uid_of(item)
        if deleted or is_terminating(item) or dig(item, "status", "finished"):
            pending = _Pending(namespace)
            with self._trying(namespace):
                pending.last = meter(item, self._api.now(), deleted=deleted)
        else:
            pending = _Pending(namespace, live=item)
        with self._lock:
            known = self._pending.get(uid)
            if known and known.live and pending.live and _milestone(known.live) == _milestone(item):
                known.live = item
                return
            self._pending[uid] = pending
        self._wake.set()

    def listed(self, scope: str, uids: set[str]) -> None:
        """The sweep closes the sheets of runs that were deleted unseen."""
        with self._lock:
            for uid, each in list(self._pending.items()):
                if each.live and uid not in uids and scope in ("", each.namespace):
                    del self._pending[uid]
            self._sweeps[scope] = 0
        self._wake.set()

    def run(self, watching: Callable[[], Mapping[str, bool]]) -> None:
        """Never returns. `watching` tells of each scope whether its changes are arriving."""
        while True:
            self._wake.wait(1)
            self._wake.clear()
            if not self._is_leading():
                continue
            for scope, due in list(self._sweeps.items()):
                if due <= time.monotonic():
                    self._sweeps[scope] = time.monotonic() + 4 * RETRY_SECONDS
                    with self._trying(scope):
                        self._sweep(scope)
                        self._sweeps[scope] = self._sweeps[scope] and time.monotonic() + SWEEP_SECONDS
            self._write_due(watching())
            for namespace, (due, last) in list(self._priced.items()):
                if due <= time.monotonic():
                    self._priced[namespace] = time.monotonic() + PRICES_SECONDS, last
                    with self._trying(namespace):
                        self._copy_prices(namespace, last)

    def _write_due(self, watched: Mapping[str, bool]) -> None:
        with self._lock:  # Those that have ended come first: of a deleted run, this may be all that is left.
            due = [(uid, each) for uid, each in self._pending.items() if each.due <= time.monotonic()]
        for uid, each in sorted(due, key=lambda pair: bool(pair[1].live)):
            if not self._is_leading():
                return
            if each.live and not watched.get("", watched.get(each.namespace)):  # It may have ended long ago.
                continue
            each.due = time.monotonic() + RETRY_SECONDS
            with self._trying(each.namespace):
                if metered := meter(each.live, self._api.now()) if each.live else each.last:
                    self._write(each.namespace, *metered)
                each.due = time.monotonic() + LIVE_SECONDS
                self._complaints.pop(each.namespace, None)
                if not each.live:
                    self._forget(uid, each)

    def _write(self, namespace: str, name: str, sheet: Sheet) -> None:
        try:
            bookkeeping.write(ClusterSheets(self._api.in_namespace(namespace)), name, sheet)
        except MpiflowError as error:
            if "being terminated" in str(error) or f'namespaces "{namespace}" not found' in str(error):
                return  # Its usage goes with it.
            raise
        if sheet.stretches:
            self._priced.setdefault(namespace, (0, None))

    def _forget(self, uid: str, pending: _Pending) -> None:
        with self._lock:
            if self._pending.get(uid) is pending:
                del self._pending[uid]

    def _sweep(self, scope: str) -> None:
        """The runs are listed after the sheets, so a sheet's run is missing only if it was deleted."""
        api = self._api.in_namespace(scope)
        snapshots: defaultdict[str, dict[str, Filed]] = defaultdict(dict)
        for page in api.pages(TRAINING_USAGE):
            for item in page["items"]:
                with self._trying(namespace := item["metadata"]["namespace"]):
                    snapshots[namespace][name_of(item)] = filed(item)
        runs = {uid_of(run) for run in api.find(TRAINING_RUN, "", only_metadata=True)} if snapshots else set()
        for namespace in [each for each in self._priced if scope in ("", each) and each not in snapshots]:
            del self._priced[namespace]
        for namespace, snapshot in snapshots.items():
            self._priced.setdefault(namespace, (0, None))
            sheets = ClusterSheets(self._api.in_namespace(namespace))
            with self._trying(namespace):
                for name, (sheet, token) in snapshot.items():
                    pending = self._pending.get(sheet.uid)
                    if pending and pending.last and not pending.last[1].supersedes(sheet):
                        self._forget(sheet.uid, pending)  # Or a new leader would read each ended run's sheet again.
                    elif sheet.run and not sheet.deleted and not pending and sheet.uid not in runs:
                        with suppress(Conflict):
                            sheets.put(name, sheet.closed(self._api.now()), token)
                bookkeeping.compact(sheets, snapshot, self._api.now())

    def _copy_prices(self, namespace: str, last: Prices | None) -> None:
        api = self._api.in_namespace(namespace)
        try:
            prices = read_site(Reader(api)).prices
        except BadInput:  # Housekeeping reports that. The last valid prices stay.
            return
        if prices != last:
            stored = (sheets := ClusterSheets(api)).get(PRICES)
            if prices != ((stored and stored.sheet.prices) or Prices()):
                sheets.put(PRICES, Sheet(prices=prices), stored.token if stored else None)
            self._priced[namespace] = self._priced[namespace][0], prices

    @contextmanager
    def _trying(self, scope: str) -> Iterator[None]:
        """One namespace's trouble holds up no other, and is logged once."""
        try:
            yield
        except Exception as error:
            if self._complaints.get(scope) != (complaint := str(error)):
                self._complaints[scope] = complaint
                unexpected = not isinstance(error, MpiflowError)
                log.warning("%s: Usage is not being kept. %s", scope or "The cluster", complaint, exc_info=unexpected)


def _milestone(run: Object) -> tuple[object, ...]:
    """A change of this is written at once. A first checkpoint decides whether a deletion wastes the work."""
    status = run["status"]
    return status.get("phase"), status.get("attempt"), '"live_checkpoints":[]' in status.get("record", "")
