"""Threads for transfers: bounded in number and memory, and all stopped by the first error."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

STREAMS = 16
"""How many parts of large files are transferred at once."""

_current = threading.local()


class Stopped(Exception):
    """Another thread of the pool has failed."""


def pause(seconds: float) -> None:
    """Sleep, unless this thread's pool stops first."""
    pool: ThreadPool | None = getattr(_current, "pool", None)
    if pool is None:
        time.sleep(seconds)
    elif pool.stop.wait(seconds):
        raise Stopped


class ThreadPool:
    """The threads of one transfer. Unlike ThreadPoolExecutor's they are daemons, so Ctrl-C does not wait for them."""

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
            for future in [_start(drain, self) for _ in range(min(threads, len(items)))]:
                future.result()
        except BaseException:
            self.stop.set()
            raise
        if errors:
            raise errors[0]
        self.check()
        return results

    def ordered(self, work: Callable[[T], R], items: Iterable[T], window: int) -> Generator[R, None, None]:
        """The results of `work` in order, with up to `window` items in flight. No thread outlives the generator."""
        pending: deque[Future[R]] = deque()
        over = threading.Event()

        def start(item: T) -> Future[R]:
            def stream() -> R:
                with self._streams:
                    if over.is_set() or self.stop.is_set():
                        raise Stopped
                    return work(item)

            return _start(stream, self)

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


def prefetch(items: Iterator[T]) -> Iterator[T]:
    """The same items, none of which may be None. A thread gets the next while the caller works on one."""
    item = next(items, None)
    while item is not None:
        following = _start(lambda: next(items, None), getattr(_current, "pool", None))
        time.sleep(0.001)  # Lets the thread send its request before the caller takes the GIL.
        yield item
        item = following.result()


def _start(work: Callable[[], R], pool: ThreadPool | None) -> Future[R]:
    future: Future[R] = Future()

    def run() -> None:
        _current.pool = pool
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
