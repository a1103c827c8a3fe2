"""Things that are costly to make, kept for as long as they are in use."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

IDLE_SECONDS = 60
MAX_IDLE = 1000


class Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T", bound=Closable)


@dataclass
class _Entry:
    value: Any = None
    users: int = 0
    used: float = 0
    making: threading.Lock = field(default_factory=threading.Lock)


class Pool:
    """It knows nothing of rights: check them before each `use`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # An abandoned download is cleaned up at any line of any thread.
        self._entries: dict[Hashable, _Entry] = {}

    @contextmanager
    def use(self, key: Hashable, make: Callable[[], T]) -> Iterator[T]:
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            entry.users += 1
        try:
            with entry.making:
                entry.value = entry.value or make()
            yield entry.value
        finally:
            with self._lock:
                entry.users, entry.used = entry.users - 1, time.monotonic()
                if not entry.users and not entry.value:
                    del self._entries[key]

    def sweep(self, idle_seconds: float = IDLE_SECONDS) -> None:
        """Closes what has been idle for that long, and the oldest beyond `MAX_IDLE`."""
        with self._lock:
            idle = sorted((key for key, each in self._entries.items() if not each.users), key=self._age)
            expired = [key for index, key in enumerate(idle) if index >= MAX_IDLE or self._age(key) >= idle_seconds]
            closing = [self._entries.pop(key) for key in expired]
        for entry in closing:
            entry.value.close()

    def _age(self, key: Hashable) -> float:
        return time.monotonic() - self._entries[key].used
