"""What a launcher prints of a flood. A node rotates a large log away unread, and the events with it."""

import math
import time
from collections import Counter, deque

from mpiflow.agent.events import read_event
from mpiflow.agent.log import Batch, tagged

BYTES_PER_SECOND = 256 << 10
BURST_BYTES = 8 << 20
_PERIOD_SECONDS = 5
_LAST_LINES = 100
_LONGEST_HELD = 2000
_LEAST_SHARE = 2 << 10


class View:
    """Leaves out the lines of ranks that print more than their share, but not their metrics nor their last lines."""

    def __init__(self, world_size: int) -> None:
        self._allowed = max(BYTES_PER_SECOND // world_size, _LEAST_SHARE) * _PERIOD_SECONDS
        self._credit = float(BURST_BYTES)
        self._refilled = self._period = time.monotonic()
        self._used: Counter[int] = Counter()
        self._metrics_used: Counter[int] = Counter()
        self._held: dict[int, deque[bytes]] = {}
        self._counts: Counter[int] = Counter()

    def render(self, batch: Batch) -> bytes:
        now, shown = time.monotonic(), []
        self._credit = min(self._credit + (now - self._refilled) * BYTES_PER_SECOND, BURST_BYTES)
        self._refilled = now
        if now - self._period > _PERIOD_SECONDS:
            self._period, self._used, self._metrics_used = now, Counter(), Counter()
            # As many as the new share allows: a rank may exit long after its traceback.
            shown += [self._release(rank, self._allowed) for rank in list(self._held)]
        for rank, lines in batch:
            if rank is not None:
                shown.append(self._admit(rank, lines))
            else:
                shown += [*map(self._release, self._due_before(lines)), lines]
        return b"".join(shown)

    def _admit(self, rank: int, lines: bytes) -> bytes:
        if rank in self._held or (self._credit < len(lines) and self._used[rank] + len(lines) > self._allowed):
            held, metrics = self._held.setdefault(rank, deque(maxlen=_LAST_LINES)), []
            for line in lines.split(b"\n")[:-1]:
                if b"}" in line[-8:] and self._metrics_used[rank] + len(line) < self._allowed:
                    metrics.append(line + b"\n")
                    self._metrics_used[rank] += len(line)
                else:
                    held.append(line[:_LONGEST_HELD] + b"\n")
                    self._counts[rank] += 1
            lines = b"".join(metrics)
        return self._charged(rank, lines)

    def _due_before(self, text: bytes) -> list[int]:
        """An exit follows its rank's last lines, which a diagnosis needs. Another event follows those of all."""
        if not (event := read_event(text.decode(errors="replace").rstrip())):
            return []
        return [rank for rank in self._held if event.name != "exit" or rank == event.number("rank")]

    def _release(self, rank: int, most_bytes: float = math.inf) -> bytes:
        kept = self._held.pop(rank)
        size = sum(map(len, kept))
        while size > most_bytes:
            size -= len(kept.popleft())
        dropped = self._counts.pop(rank, 0) - len(kept)
        notice = b"... %d lines of rank %d are left out here; the saved log has them\n" % (dropped, rank)
        return (notice if dropped else b"") + self._charged(rank, b"".join(kept))

    def _charged(self, rank: int, lines: bytes) -> bytes:
        self._used[rank] += len(lines)
        self._credit = max(self._credit - len(lines), 0)
        return tagged(rank, lines)
