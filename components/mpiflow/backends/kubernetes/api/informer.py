"""A local copy of some objects, kept current by a watch, so that looking at them costs no request."""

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
"""A mirror that nobody reads for this long stops watching."""
POLL_SECONDS = 2
"""While the watch is down, reads list afresh, but no more often than this."""
DEPARTURES = 2000
_DELETION = ("deletionTimestamp", "deletionGracePeriodSeconds")


class Informer:
    """The objects of one kind that match a selector and a test.

    A read never gives an old copy in silence: while the watch is down it lists, and raises if that fails too.
    """

    def __init__(self, api: Api, kind: Kind, wanted: Callable[[Object], bool] | None = None, **selectors: str) -> None:
        self._api, self._kind, self._wanted, self._selectors = api, kind, wanted, selectors
        self._lock = threading.RLock()
        self._items: dict[str, Object] = {}
        self._deleted: dict[str, float] = {}
        """When each object went, so that a slower source cannot bring it back."""
        self._departures: dict[str, Object] = {}
        self._version = ""
        self._current = False
        self._listed = self._read = float("-inf")
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._stream: Stream | None = None

    def items(self, *, fresh: bool = False) -> list[Object]:
        """A `fresh` read lists, and starts no watch: one who only submits never reads again."""
        self._read = time.monotonic()
        if fresh or (not self._current and self._read - self._listed > POLL_SECONDS):
            self._list()
        with self._lock:
            if not (fresh or self._closed.is_set() or (self._thread and self._thread.is_alive())):
                self._thread = threading.Thread(target=self._follow, name=f"mpiflow-{self._kind.plural}", daemon=True)
                self._thread.start()
            return list(self._items.values())

    def departures(self) -> list[Object]:
        """The last copies of what was seen being deleted, in the order in which that began."""
        with self._lock:
            return list(self._departures.values())

    def note(self, item: Object) -> None:
        """Take in a copy from anywhere, such as the reply to our own write, unless a newer one is held."""
        if self._wanted and not self._wanted(item):
            return
        item["metadata"].pop("managedFields", None)
        item.setdefault("kind", self._kind.name)
        uid = uid_of(item)
        with self._lock:
            held = self._items.get(uid)
            if uid not in self._deleted and (held is None or _version(item) >= _version(held)):
                if held and is_terminating(held):  # The kubelet's last delete moves these on to the pod's end.
                    item["metadata"] |= {key: held["metadata"][key] for key in _DELETION if key in held["metadata"]}
                self._items[uid] = item
                if is_terminating(item):
                    self._depart(item)

    def close(self) -> None:
        self._closed.set()
        if stream := self._stream:
            stream.interrupt()

    def _forget(self, uids: Iterable[str]) -> None:
        now = time.monotonic()
        with self._lock:
            self._deleted = {uid: when for uid, when in self._deleted.items() if now - when < IDLE_SECONDS}
            for uid in uids:
                if item := self._items.pop(uid, None):
                    self._deleted[uid] = now
                    self._depart(item)

    def _depart(self, item: Object) -> None:
        self._departures[uid_of(item)] = item
        if len(self._departures) > DEPARTURES:
            del self._departures[next(iter(self._departures))]

    def _list(self) -> None:
        present, version = set(), ""
        for page in self._api.pages(self._kind, only_metadata=False, **self._selectors):
            version = page["metadata"]["resourceVersion"]
            for item in page["items"] or ():
                present.add(uid_of(item))
                self.note(item)
        with self._lock:
            older = [uid for uid, item in self._items.items() if _version(item) <= int(version)]
            self._forget([uid for uid in older if uid not in present])
            self._version = self._version or version
            self._listed = time.monotonic()

    def _follow(self) -> None:
        backoff = Backoff(0.2, 30)
        while not self._closed.is_set() and time.monotonic() - self._read < IDLE_SECONDS:
            began = time.monotonic()
            try:
                if not self._version:
                    self._list()
                self._watch()
            except (MpiflowError, ValueError) as error:
                self._current = False
                if isinstance(error, ApiError) and error.status == 410:
                    self._version = ""
            if time.monotonic() - began > 5:
                backoff.reset()
            else:
                self._current = False
                self._closed.wait(backoff.delay())
        self._current = False
        self._version = ""

    def _watch(self) -> None:
        query = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        self._stream = stream = self._api.open(self._api.path(self._kind), query, silence=WATCH_SECONDS + 10)
        if self._closed.is_set():
            stream.interrupt()
        self._current = True
        for line in stream.lines():
            change = json.loads(line)
            item = change["object"]
            if change["type"] == "ERROR":
                raise ApiError(item.get("message", ""), item.get("code", 0))
            if change["type"] != "BOOKMARK":
                self.note(item)
            if change["type"] == "DELETED":
                self._forget([uid_of(item)])
            self._version = item["metadata"]["resourceVersion"]


def _version(item: Object) -> int:
    return int(item["metadata"]["resourceVersion"])
