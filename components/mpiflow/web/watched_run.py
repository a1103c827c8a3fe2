"""One run, read once for all who look at it."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from mpiflow.backends.base import Backend
from mpiflow.model.record import Record
from mpiflow.model.series import Series
from mpiflow.run import Run

T = TypeVar("T")

READING_SHARE = 0.1
"""The most of a core that one kind of pass over a live run's log takes."""


class WatchedRun:
    """Its watches and its log's stream stay open until it is closed."""

    def __init__(self, backend: Backend, name: str) -> None:
        self.backend, self._name = backend, name
        self._held = ExitStack()
        self._held.enter_context(backend.hold(name))
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._results: dict[str, tuple[object, float, Any]] = {}

    def record(self) -> Record:
        return self.backend.load(self._name)

    def run(self) -> Run:
        return Run(self.backend, self.record())

    def series(self) -> list[Series]:
        return self.recent("series", lambda run: run.series())

    def recent(self, name: str, read: Callable[[Run], T]) -> T:
        """A result that takes a pass over the log. That of an ended run is kept, and a live run's for a short time."""
        with self._locks[name]:
            record = self.record()
            state = record.uid, record.attempt.number, record.phase
            if (kept := self._results.get(name)) is None or kept[0] != state or kept[1] < time.monotonic():
                began = time.thread_time()
                value = read(Run(self.backend, record))
                lasts = float("inf") if record.phase.final else (time.thread_time() - began) / READING_SHARE
                kept = self._results[name] = state, time.monotonic() + lasts, value
            result: T = kept[2]
            return result

    def close(self) -> None:
        self._held.close()
