"""Threads for transfers: bounded in number and memory, and all stopped by the first error."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

STREAMS = 16
"""How many parts of large files move at once."""

_current = threading.local()


class Stopped(Exception):
    """Another thread of the crew has failed."""


def pause(seconds: float) -> None:
    """Sleep, unless this thread's crew stops first."""
    pool: ThreadPool | None = getattr(_current, "crew", None)
    if pool is None:
        time.sleep(seconds)
    elif pool.stop.wait(seconds):
        raise Stopped


class ThreadPool:
    """The threads of one transfer. They are daemons, so Ctrl-C does not wait for a silent server."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self._streams = threading.Semaphore(STREAMS)

    def check(self) -> None:
        if self.stop.is_set():
            raise Stopped

    def each(self, work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
        """The results of `work` on every item, in any order."""
        queue, results, errors = deque(items), list[R](), list[Exception]()

        def drain() -> None:
            while not self.stop.is_set():
                try:
                    item = queue.popleft()
                except IndexError:
                    return
                try:
                    results.append(work(item))
                except Exception as error:
                    errors.append(error)
                    self.stop.set()

        try:
            for future in [self._start(drain) for _ in range(min(threads, len(items)))]:
                future.result()
        except BaseException:
            self.stop.set()
            raise
        if errors:
            raise errors[0]
        self.check()
        return results

    def ahead(self, work: Callable[[T], R], items: Iterable[T], window: int) -> Generator[R, None, None]:
        """The results of `work` in order, with up to `window` items under way. No thread outlives the generator."""
        pending: deque[Future[R]] = deque()
        over = threading.Event()

        def start(item: T) -> Future[R]:
            def stream() -> R:
                with self._streams:
                    if over.is_set() or self.stop.is_set():
                        raise Stopped
                    return work(item)

            return self._start(stream)

        try:
            for item in items:
                pending.append(start(item))
                if len(pending) >= window:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            over.set()
            for future in pending:
                future.exception()

    def _start(self, work: Callable[[], R]) -> "Future[R]":
        future: Future[R] = Future()

        def run() -> None:
            _current.pool = self
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future
