"""One watch on the API server, which any number of subscribers share."""

import json
import threading
import time
from collections.abc import Callable

from mpiflow.backends.kubernetes.api.client import Api, ApiError, Stream
from mpiflow.backends.kubernetes.api.objects import Kind, Object, version_of
from mpiflow.errors import MpiflowError
from mpiflow_initializers.retries import Backoff

WATCH_SECONDS = 60
"""The server ends each watch after this long, so one that stays silent for longer is a dead connection."""
IDLE_SECONDS = 120
"""A watch that nobody asks for during this long stops."""

Subscriber = Callable[[Object, bool], None]
"""Is given each changed object, and whether it was deleted. It must not block."""


class Watch:
    """A subscriber lists for itself, and then has all later changes for as long as the watch `covers` its list."""

    def __init__(self, api: Api, kind: Kind, **selectors: str) -> None:
        self._api, self._kind, self._selectors = api, kind, selectors
        self.subscribers: set[Subscriber] = set()
        self.since = 0
        """The version from which no change was missed."""
        self._connected = False
        self._last_wanted = 0.0
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._stream: Stream | None = None

    @property
    def is_open(self) -> bool:
        """True until it stops, also while it is reconnecting."""
        return bool(self._thread and self._thread.is_alive())

    def covers(self, version: int) -> bool:
        return self._connected and version >= self.since

    def keep_open(self, version: int) -> None:
        """Call this regularly. If the watch has stopped, it starts again after `version`, that of a recent list."""
        self._last_wanted = time.monotonic()
        with self._lock:
            if not (self._closed.is_set() or self.is_open):
                self.since = version
                self._thread = threading.Thread(target=self._run, name=f"mpiflow-{self._kind.plural}", daemon=True)
                self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if stream := self._stream:
            stream.interrupt()

    def _run(self) -> None:
        backoff, self._version = Backoff(0.2, 10), self.since
        try:
            while not self._closed.is_set() and time.monotonic() - self._last_wanted < IDLE_SECONDS:
                began = time.monotonic()
                try:
                    self._watch()
                except (MpiflowError, ValueError) as error:
                    self._connected = False
                    if isinstance(error, ApiError) and error.status in (403, 404, 410):  # Subscribers must list.
                        return
                if time.monotonic() - began > 5:
                    backoff.reset()
                else:
                    self._connected = False
                    self._closed.wait(backoff.delay())
        finally:
            self._connected = False

    def _watch(self) -> None:
        query = {
            **self._selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(self._version),
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        self._stream = stream = self._api.open(self._api.path(self._kind, **query), read_timeout=WATCH_SECONDS + 10)
        if self._closed.is_set():
            stream.interrupt()
        self._connected = True
        for line in stream.lines():
            change = json.loads(line)
            item = change["object"]
            if change["type"] == "ERROR":
                raise ApiError(item.get("message", ""), item.get("code", 0))
            if change["type"] != "BOOKMARK":
                item["metadata"].pop("managedFields", None)
                for subscriber in list(self.subscribers):
                    subscriber(item, change["type"] == "DELETED")
            self._version = version_of(item)
