"""A list-and-watch cache, so that reading objects costs no request."""

import threading
import time
from collections.abc import Callable, Iterable

from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.objects import Kind, Object, is_terminating, uid_of, version_of
from mpiflow.backends.kubernetes.api.watch import IDLE_SECONDS as IDLE_SECONDS
from mpiflow.backends.kubernetes.api.watch import Watch

POLL_SECONDS = 2
"""While the watch is down, reads list again, but no more often than this."""
MAX_DELETIONS = 2000
_DELETION = ("deletionTimestamp", "deletionGracePeriodSeconds")


class Informer:
    """The objects of one kind that match a selector and a predicate.

    A read is never silently stale: while the watch is down it lists, and raises if that fails too.
    A `shared` watch may be wider than the selector, if the predicate then tells which objects belong.
    """

    def __init__(
        self,
        api: Api,
        kind: Kind,
        predicate: Callable[[Object], bool] | None = None,
        shared: Watch | None = None,
        on_change: Callable[[], None] | None = None,
        **selectors: str,
    ) -> None:
        self._api, self._kind, self._predicate, self._selectors = api, kind, predicate, selectors
        self._lock = threading.RLock()
        self._items: dict[str, Object] = {}
        self._tombstones: dict[str, float] = {}
        """When each object was deleted, so that a late list or response cannot bring it back."""
        self._deletions: dict[str, Object] = {}
        self._watch, self._shares, self._on_change = shared or Watch(api, kind, **selectors), bool(shared), on_change
        self._listed_version = -1
        self._last_list = float("-inf")
        self._closed = False

    def items(self, *, fresh: bool = False) -> list[Object]:
        """A `fresh` read lists and starts no watch, since its caller may never read again."""
        if not self._closed:
            self._watch.subscribers.add(self._on_event)
        missed = self._listed_version < self._watch.since
        overdue = not self._watch.covers(self._listed_version) and time.monotonic() - self._last_list > POLL_SECONDS
        if fresh or missed or overdue:
            self._list()
        if not fresh:
            self._watch.keep_open(self._listed_version)
        with self._lock:
            return list(self._items.values())

    def deletions(self) -> list[Object]:
        """The last state of each object that was seen terminating or deleted, in the order of first sight."""
        with self._lock:
            return list(self._deletions.values())

    def update(self, item: Object) -> None:
        """Store an object, such as the response to our own write, unless the cache has a newer version."""
        if self._predicate and not self._predicate(item):
            return
        item["metadata"].pop("managedFields", None)
        item.setdefault("kind", self._kind.name)
        uid = uid_of(item)
        with self._lock:
            cached = self._items.get(uid)
            if uid not in self._tombstones and (cached is None or version_of(item) >= version_of(cached)):
                if cached and is_terminating(cached):  # The kubelet's final delete overwrites these.
                    item["metadata"] |= {key: cached["metadata"][key] for key in _DELETION if key in cached["metadata"]}
                self._items[uid] = item
                if is_terminating(item):
                    self._record_deletion(item)

    def close(self) -> None:
        self._closed = True
        self._watch.subscribers.discard(self._on_event)
        if not self._shares:
            self._watch.close()

    def _on_event(self, item: Object, deleted: bool) -> None:
        self.update(item)
        if uid_of(item) in self._items:
            if deleted:
                self._remove([uid_of(item)])
            if self._on_change:
                self._on_change()

    def _remove(self, uids: Iterable[str]) -> None:
        now = time.monotonic()
        with self._lock:
            self._tombstones = {uid: when for uid, when in self._tombstones.items() if now - when < IDLE_SECONDS}
            for uid in uids:
                if item := self._items.pop(uid, None):
                    self._tombstones[uid] = now
                    self._record_deletion(item)

    def _record_deletion(self, item: Object) -> None:
        self._deletions[uid_of(item)] = item
        if len(self._deletions) > MAX_DELETIONS:
            del self._deletions[next(iter(self._deletions))]

    def _list(self) -> None:
        present, version = set(), 0
        for page in self._api.pages(self._kind, only_metadata=False, **self._selectors):
            version = version_of(page)
            for item in page["items"] or ():
                present.add(uid_of(item))
                self.update(item)
        with self._lock:
            self._remove(
                [uid for uid, item in self._items.items() if version_of(item) <= version and uid not in present]
            )
            self._listed_version = max(self._listed_version, version)
            self._last_list = time.monotonic()
