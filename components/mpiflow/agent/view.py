"""What a launcher prints of a flood. A node rotates a large log away unread, and the events with it."""

import time
from collections import deque

from mpiflow.agent.log import Batch, tagged

BYTES_PER_SECOND = 256 << 10
BURST_BYTES = 8 << 20
_NOTICE_SECONDS = 5
_LAST_LINES = 100
_LEAST_SHARE = 2 << 10


class View:
    """Leaves out the lines of ranks that print more than their share, but not their metrics nor their last lines."""

    def __init__(self, world_size: int) -> None:
        self._share = max(BYTES_PER_SECOND // world_size, _LEAST_SHARE)
        self._credit = float(BURST_BYTES)
        self._refilled = self._period = time.monotonic()
        self._used: dict[int, int] = {}
        self._held: dict[int, deque[bytes]] = {}
        self._counts: dict[int, int] = {}

    def render(self, batch: Batch) -> bytes:
        now, shown = time.monotonic(), []
        self._credit = min(self._credit + (now - self._refilled) * BYTES_PER_SECOND, BURST_BYTES)
        self._refilled = now
        if now - self._period > _NOTICE_SECONDS:
            self._period, self._used = now, {}
            shown.append(self._release(1))
        for rank, lines in batch:
            if rank is None:  # A rank's exit follows its last lines, which a diagnosis needs.
                shown += [self._release(_LAST_LINES, lines), lines]
            elif lines:
                shown.append(self._admit(rank, lines))
        return b"".join(shown)

    def _admit(self, rank: int, lines: bytes) -> bytes:
        used, allowed = self._used.get(rank, 0), self._share * _NOTICE_SECONDS
        if rank in self._held or (self._credit < len(lines) and used + len(lines) > allowed):
            held, metrics = self._held.setdefault(rank, deque(maxlen=_LAST_LINES)), []
            for line in lines.split(b"\n")[:-1]:
                if b"}" in line[-8:] and used < 2 * allowed:
                    metrics.append(line + b"\n")
                    used += len(line)
                else:
                    held.append(line[:2000] + b"\n")
                    self._counts[rank] = self._counts.get(rank, 0) + 1
            lines = b"".join(metrics)
        self._used[rank] = self._used.get(rank, 0) + len(lines)
        self._credit = max(self._credit - len(lines), 0)
        return tagged(rank, lines)

    def _release(self, keep: int, event: bytes = b"") -> bytes:
        """The newest held lines: of the rank whose exit this is, or else of all."""
        exited = event.partition(b"[mpiflow] exit rank=")[2].partition(b" ")[0]
        if event and not exited and not event.startswith(b"[mpiflow] "):
            return b""
        shown = []
        for rank in self._held.keys() & {int(exited)} if exited.isdigit() else list(self._held):
            kept = list(self._held.pop(rank))[-keep:]
            if dropped := self._counts.pop(rank, 0) - len(kept):
                shown.append(b"... %d lines of rank %d are left out here; the saved log has them\n" % (dropped, rank))
            shown.append(tagged(rank, b"".join(kept)))
        return b"".join(shown)
