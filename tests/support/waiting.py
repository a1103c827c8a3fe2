"""Tests wait for conditions, never for a fixed time."""

import time


def until(condition, what, timeout=120):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up after {timeout} s of waiting for: {what}"
        time.sleep(0.1)
    return value
