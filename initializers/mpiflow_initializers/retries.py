"""Trying again after faults that may pass."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.workers import pause

R = TypeVar("R")


class Transient(MpiflowError):
    """A fault that may pass. `patience` is for how long to keep trying, and `after` how long the server asks for."""

    def __init__(self, message: str, patience: float, after: float = 0) -> None:
        super().__init__(message)
        self.patience, self.after = patience, after


def retrying(attempt: Callable[[], R], position: Callable[[], int] = lambda: 0) -> R:
    """Repeat `attempt` with backoff. Patience starts afresh whenever `position` has advanced."""
    since, tries, reached = time.monotonic(), 0, position()
    patience = 0.0
    while True:
        try:
            return attempt()
        except Transient as fault:
            if position() > reached:
                since, tries, reached = time.monotonic(), 0, position()
            delay = max(fault.after, min(0.1 * 2**tries, 5) * random.uniform(0.5, 1))
            tries += 1
            patience = max(patience, fault.patience)  # A wait that the server asked for must not use it all up.
            if tries > 1 and time.monotonic() - since + delay > patience:
                raise MpiflowError(f"{fault} (Tried {tries} times.)") from fault
            pause(delay)
