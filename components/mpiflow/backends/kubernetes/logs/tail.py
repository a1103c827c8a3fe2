"""Reading one container's log to its end, across broken streams, with no line lost or repeated."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache

from mpiflow.backends.kubernetes.api.client import Api, ApiError, Stream
from mpiflow.backends.kubernetes.api.informer import IDLE_SECONDS
from mpiflow.backends.kubernetes.api.objects import POD
from mpiflow.backends.kubernetes.logs.pace import Pace
from mpiflow_initializers.retries import Backoff

SILENCE_SECONDS = 60
"""A log has no heartbeat, so a stream that is idle for this long is reopened in case it is dead."""
LAST_READ_SECONDS = 60
"""How long to retry reading the last lines of a terminated container."""
BACKLOG_SECONDS = 10
"""How long a flood, or a node that does not answer, may hold up the deletion of a running pod."""
LONGEST_TEXT = 1 << 16
MICROSECONDS = 1_000_000
_GAP = "... lines may be missing here: the node rotated the log, or restarted the container, before they were read"


def stamped(lines: Iterable[bytes]) -> Iterator[tuple[int, str]]:
    """Each line with its time in microseconds, made strictly increasing so that it identifies the line."""
    last = 0
    for line in lines:
        head, _, text = line.partition(b" ")
        second, _, fraction = head.partition(b".")
        digits = fraction[: len(fraction) - len(zone := fraction.lstrip(b"0123456789"))]
        try:
            stamp = _epoch(second + zone) * MICROSECONDS + int(digits[:6].ljust(6, b"0"))
        except ValueError:  # The kubelet writes its own errors into the body, with no timestamp.
            continue
        last = max(stamp, last + 1)
        yield last, text[:LONGEST_TEXT].decode(errors="replace")


@lru_cache(maxsize=16)
def _epoch(second: bytes) -> int:
    return int(datetime.fromisoformat(second.decode()).timestamp())


class Tail:
    """Passes each line of a container's log to `deliver`, once and in order, from the stamp `after` on."""

    def __init__(
        self,
        api: Api,
        pod: str,
        container: str,
        deliver: Callable[[int, str], None],
        *,
        after: int = 0,
        paced: bool = False,
    ) -> None:
        self.done = False
        self.reached_end = False
        """False for a tail that is `done` because its pod went, and so may have missed the last lines."""
        self._disconnected = True
        self._busy = False
        self._paced = paced
        self._api, self._pod, self._container, self._deliver = api, pod, container, deliver
        self._lock = threading.Lock()
        self._last = after
        self._last_wanted = 0.0
        self._deadline: float | None = None
        self._closed = threading.Event()
        self._abandoned = threading.Event()
        self._caught_up = threading.Event()
        self._backlog_due = time.monotonic() + BACKLOG_SECONDS
        self._thread: threading.Thread | None = None
        self._stream: Stream | None = None

    @property
    def behind(self) -> bool:
        """True while lines may be waiting to be read, so a lack of them does not mean that the container is quiet."""
        return not self.done and (self._disconnected or self._busy)

    def follow(self) -> None:
        """Catch up, then keep reading in the background for as long as this is called regularly."""
        self._last_wanted = time.monotonic()
        if self._closed.is_set() or (self._thread and self._thread.is_alive()):
            return
        if not (self._paced and self._last):  # A new controller's backlog must not hold up the run's reconcile.
            self._catch_up()
        self._thread = threading.Thread(target=self._follow, name="mpiflow-log", daemon=True)
        self._thread.start()

    def wait_for_backlog(self) -> None:
        """Until it has read what was printed before it began."""
        if not self.done:
            self._caught_up.wait(self._backlog_due - time.monotonic())

    def finish(self) -> None:
        """Read the last lines of a container that has ended. Repeat until `done`."""
        if self.done:
            return
        self._deadline = self._deadline or time.monotonic() + LAST_READ_SECONDS
        self._closed.set()
        if self._thread:
            last = self._last
            self._thread.join(3)  # Only the open stream can still reach a rotated file, or a pod that has gone.
            flowing = self._thread.is_alive() and (self._busy or self._last > last)
            if self._paced and flowing and time.monotonic() < self._deadline:
                return
        error = self._catch_up()
        self.reached_end = error is None
        if error and error.status not in (400, 403, 404) and time.monotonic() < self._deadline:
            return
        if error and error.status != 404:
            stamp = self._last + 1 if self._last else int(time.time() * MICROSECONDS)
            self._accept(stamp, f"mpiflow cannot read the launcher's log. {error}")
        self.close()

    def close(self) -> None:
        self.done = True
        self._closed.set()
        self._abandoned.set()
        if stream := self._stream:
            stream.interrupt()

    def _catch_up(self) -> ApiError | None:
        try:
            self._read(follow=False)
        except ApiError as error:
            return error
        self._disconnected = False
        self._caught_up.set()
        return None

    def _follow(self) -> None:
        backoff = Backoff(0.1, 15)
        while not self._closed.is_set() and time.monotonic() - self._last_wanted < IDLE_SECONDS:
            began = time.monotonic()
            if not self._disconnected or not self._catch_up():
                try:
                    self._read(follow=True)
                except ApiError:
                    pass
                finally:
                    self._disconnected = True
            if time.monotonic() - began > 5:
                backoff.reset()
            self._closed.wait(backoff.delay())

    def _read(self, *, follow: bool) -> None:
        query = {"container": self._container, "timestamps": "true", "follow": str(follow).lower()}
        resumed_at = self._last
        if resumed_at:  # The API counts in whole seconds, so some lines come again.
            query["sinceTime"] = f"{datetime.fromtimestamp(resumed_at // MICROSECONDS - 1, UTC):%Y-%m-%dT%H:%M:%SZ}"
        stream = self._api.open(self._api.path(POD, self._pod, "log", **query), read_timeout=SILENCE_SECONDS)
        if follow:
            self._stream = stream
            if self.done:
                stream.interrupt()
        pace = Pace() if self._paced else None
        for index, (stamp, text) in enumerate(stamped(stream.lines())):
            if self.done:
                return
            self._busy = True
            if index == 0 and stamp > resumed_at > 0:
                self._accept(stamp - 1, _GAP)
            self._accept(stamp, text)
            if pace and (pause := pace.pause_after(text)):
                self._abandoned.wait(pause)
            self._busy = False

    def _accept(self, stamp: int, text: str) -> None:
        with self._lock:
            if stamp > self._last:
                self._last = stamp
                self._deliver(stamp, text)
