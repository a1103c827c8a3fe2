"""Bounds the CPU that reading logs takes. The controller's threads share one core, through the GIL."""

import threading
import time

BURST_SECONDS = 0.5
"""CPU time that a stream may take at once, so that an ordinary run's lines and its end never wait."""
OWN_SHARE = 0.002
"""The share of a core with which each stream earns that time back."""
FLOOD_SHARE = 0.3
"""The share of a core for all that streams take beyond that, together."""
_SLICE_BYTES = 64 << 10
_LINE_BYTES = 300
"""The length of text that costs about as much to read as one more line."""


class Pace:
    """One stream's pace. Only the thread that made it may use it."""

    _lock = threading.Lock()
    _floods_paid_until = 0.0

    def __init__(self) -> None:
        self._credit = BURST_SECONDS
        self._bytes = 0
        self._cpu, self._time = time.thread_time(), time.monotonic()

    def pause_after(self, text: str) -> float:
        """Seconds to wait before the next line."""
        self._bytes += len(text) + _LINE_BYTES
        if self._bytes < _SLICE_BYTES:
            return 0
        cpu, now = time.thread_time(), time.monotonic()
        left = min(BURST_SECONDS, self._credit + (now - self._time) * OWN_SHARE) - (cpu - self._cpu)
        self._bytes, self._credit, self._cpu, self._time = 0, max(left, 0), cpu, now
        if left >= 0:
            return 0
        with Pace._lock:
            Pace._floods_paid_until = max(Pace._floods_paid_until, now + left) - left / FLOOD_SHARE
            return Pace._floods_paid_until - now
