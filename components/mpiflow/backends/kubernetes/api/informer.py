"""A list-and-watch cache, so that reading objects costs no request."""

import json
import threading
import time
from collections.abc import Callable, Iterable

from mpiflow.backends.kubernetes.api.client import Api, ApiError, Stream
from mpiflow.backends.kubernetes.api.objects import Kind, Object, is_terminating, uid_of
from mpiflow.errors import MpiflowError
from mpiflow_initializers.retries import Backoff

WATCH_SECONDS = 60
"""The server ends each watch after this long, so one that stays silent for longer is a dead connection."""
IDLE_SECONDS = 120
"""An informer that is not read for this long stops watching."""
POLL_SECONDS = 2
"""While the watch is down, reads list again, but no more often than this."""
MAX_DELETIONS = 2000
_DELETION = ("deletionTimestamp", "deletionGracePeriodSeconds")


class Informer:
    """The objects of one kind that match a selector and a predicate.

    A read is never silently stale: while the watch is down it lists, and raises if that fails too.
    """

    def __init__(
        self, api: Api, kind: Kind, predicate: Callable[[Object], bool] | None = None, **selectors: str
    ) -> None:
        self._api, self._kind, self._predicate, self._selectors = api, kind, predicate, selectors
        self._lock = threading.RLock()
        self._items: dict[str, Object] = {}
        self._tombstones: dict[str, float] = {}
        """When each object was deleted, so that a late list or response cannot bring it back."""
        self._deletions: dict[str, Object] = {}
        self._version = ""
        self._synced = False
        self._last_list = self._last_read = float("-inf")
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._stream: Stream | None = None

    def items(self, *, fresh: bool = False) -> list[Object]:
        """A `fresh` read lists and starts no watch, since a client that only submits never reads again."""
        self._last_read = time.monotonic()
        if fresh or (not self._synced and self._last_read - self._last_list > POLL_SECONDS):
            self._list()
        with self._lock:
            if not (fresh or self._closed.is_set() or (self._thread and self._thread.is_alive())):
                self._thread = threading.Thread(target=self._run, name=f"mpiflow-{self._kind.plural}", daemon=True)
                self._thread.start()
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
            if uid not in self._tombstones and (cached is None or _version(item) >= _version(cached)):
                if cached and is_terminating(cached):  # The kubelet's final delete overwrites these.
                    item["metadata"] |= {key: cached["metadata"][key] for key in _DELETION if key in cached["metadata"]}
                self._items[uid] = item
                if is_terminating(item):
                    self._record_deletion(item)

    def close(self) -> None:
        self._closed.set()
        if stream := self._stream:
            stream.interrupt()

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
        present, version = set(), ""
        for page in self._api.pages(self._kind, only_metadata=False, **self._selectors):
            version = page["metadata"]["resourceVersion"]
            for item in page["items"] or ():
                present.add(uid_of(item))
                self.update(item)
        with self._lock:
            older = [uid for uid, item in self._items.items() if _version(item) <= int(version)]
            self._remove([uid for uid in older if uid not in present])
            self._version = self._version or version
            self._last_list = time.monotonic()

    def _run(self) -> None:
        backoff = Backoff(0.2, 30)
        while not self._closed.is_set() and time.monotonic() - self._last_read < IDLE_SECONDS:
            began = time.monotonic()
            try:
                if not self._version:
                    self._list()
                self._watch()
            except (MpiflowError, ValueError) as error:
                self._synced = False
                if isinstance(error, ApiError) and error.status == 410:
                    self._version = ""
            if time.monotonic() - began > 5:
                backoff.reset()
            else:
                self._synced = False
                self._closed.wait(backoff.delay())
        self._synced = False
        self._version = ""

    def _watch(self) -> None:
        query = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        self._stream = stream = self._api.open(self._api.path(self._kind, **query), read_timeout=WATCH_SECONDS + 10)
        if self._closed.is_set():
            stream.interrupt()
        self._synced = True
        for line in stream.lines():
            change = json.loads(line)
            item = change["object"]
            if change["type"] == "ERROR":
                raise ApiError(item.get("message", ""), item.get("code", 0))
            if change["type"] != "BOOKMARK":
                self.update(item)
            if change["type"] == "DELETED":
                self._remove([uid_of(item)])
            self._version = item["metadata"]["resourceVersion"]


def _version(item: Object) -> int:
    return int(item["metadata"]["resourceVersion"])
