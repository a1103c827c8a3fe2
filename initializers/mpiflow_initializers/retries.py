"""The retry policy of both packages: exponential backoff with jitter, bounded by tries or by time."""

import math
import random
import time
from collections.abc import Callable
from typing import TypeVar

from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.thread_pool import pause

R = TypeVar("R")


class Transient(MpiflowError):
    """A fault that may pass. `patience` is how many seconds to keep trying, and `after` the server's Retry-After."""

    code = "unavailable"

    def __init__(self, message: str, patience: float, after: float = 0) -> None:
        super().__init__(message)
        self.patience, self.after = patience, after


class Backoff:
    """Delays that double from `first` to `longest` seconds, each shortened at random by up to half."""

    def __init__(self, first: float = 0.1, longest: float = 5.0, *, tries: float = math.inf) -> None:
        self._first, self._longest, self._tries = first, longest, tries
        self.reset()

    def reset(self) -> None:
        self.failures = 0
        self._since = time.monotonic()

    def delay(self) -> float:
        """Count a failure, and return the seconds until the next try. For callers that do their own waiting."""
        self.failures += 1
        return min(self._first * 2.0 ** min(self.failures - 1, 32), self._longest) * random.uniform(0.5, 1)

    def wait(self, patience: float = math.inf, at_least: float = 0) -> bool:
        """Count a failure and sleep. False if the tries, or `patience` seconds since the last reset, are used up."""
        delay, left = self.delay(), self._since + patience - time.monotonic()
        if self.failures >= self._tries or left <= at_least:
            return False
        pause(max(at_least, min(delay, left)))
        return True


def retrying(attempt: Callable[[], R], position: Callable[[], int] = lambda: 0) -> R:
    """Repeat `attempt` while it raises `Transient`, at least once. The backoff resets whenever `position` advances."""
    backoff, reached, patience = Backoff(), position(), 0.0
    while True:
        try:
            return attempt()
        except Transient as fault:
            if position() > reached:
                backoff.reset()
                reached = position()
            patience = max(patience, fault.patience)  # A Retry-After must not use up the patience of later faults.
            if not backoff.wait(patience if backoff.failures else math.inf, fault.after):
                raise MpiflowError(f"{fault} (Tried {backoff.failures} times.)") from fault
