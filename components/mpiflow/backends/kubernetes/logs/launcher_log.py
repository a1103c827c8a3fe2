"""One launcher pod's lines: a sample of all of them, and the newest in full."""

import math
import threading
from collections.abc import Iterator, Sequence
from itertools import chain

from mpiflow.backends.kubernetes.logs.blocks import BLOCK_BYTES, ROW_BYTES, Block, Row, pack, unpack
from mpiflow.backends.kubernetes.logs.saved_log import EARLIER_START_BYTES, SAVED_BYTES, SavedStart
from mpiflow.backends.kubernetes.logs.tail import MICROSECONDS, Tail
from mpiflow.diagnosis import sample
from mpiflow.model.status import LogLine

_SAMPLED = "... some lines are left out below; a job with a workspace keeps them all there and in its checkpoint store"
_SPILL_BYTES = 256 << 10
_SPILLING = threading.Lock()
"""Sampling takes megabytes while it lasts, so tails take turns."""


class LauncherLog:
    def __init__(self, memory: int) -> None:
        self.tail: Tail | None = None
        self.ended = False
        """True once no more lines are to come, from the pod or from the saved log."""
        self._memory = memory
        self._lock = threading.Lock()
        self._sample = SavedStart()
        self._recent: list[Block] = []
        self._open: list[Row] = []
        self._recent_bytes = self._open_bytes = self._last_added = 0

    @property
    def until(self) -> int:
        """The stamp of the last line, or 0."""
        return max(self._sample.until, self._last_added)

    @property
    def size(self) -> int:
        return self._recent_bytes + sum(block.size for block in self._sample.blocks)

    @property
    def reading(self) -> bool:
        return self.tail is not None and not self.tail.done

    def add(self, row: Row) -> None:
        with self._lock:
            self._open.append(row)
            self._last_added = row[0]
            self._open_bytes += len(row[2]) + ROW_BYTES
            if self._open_bytes > BLOCK_BYTES:
                self._close_block()
        if self._recent_bytes > self._memory:
            with _SPILLING, self._lock:
                self._spill(keep=max(self._memory // 8, self._memory - _SPILL_BYTES))

    def merge(self, saved: SavedStart) -> None:
        with self._lock:
            if saved.until > self._sample.until:
                self._sample = saved
            self.ended |= saved.ended

    def to_save(self, *, newest: bool) -> SavedStart:
        """Of a start that another has followed, only a small sample stays."""
        with self._lock:
            self._close_block()
            if newest:
                self._fold(self._recent, SAVED_BYTES)
            else:
                self._fold(self._recent, EARLIER_START_BYTES, again=True)
                self._recent, self._recent_bytes = [], 0
            return self._sample._replace(ended=self.ended)

    def after(self, stamp: int) -> Iterator[Row]:
        with self._lock:
            reading, kept, recent, newest = self.reading, self._sample, list(self._recent), list(self._open)
            last = self._last_added
        first = recent[0].first if recent else newest[0][0] if newest else math.inf
        yield from _with_notice(unpack(kept.blocks, stamp, first), kept.thinned)
        yield from unpack(recent, stamp)
        yield from (row for row in newest if row[0] > stamp)
        if (recent or newest) and not reading:  # An open stream will deliver in full what the saved log has sampled.
            yield from _with_notice(unpack(kept.blocks, max(stamp, last)), kept.thinned)

    def _close_block(self) -> None:
        if self._open:
            self._recent.append(Block.of(self._open))
            self._recent_bytes += self._recent[-1].size
            self._open, self._open_bytes = [], 0

    def _spill(self, keep: int) -> None:
        """Move the oldest lines into the sample."""
        oldest = []
        while self._recent_bytes > keep and len(self._recent) > 1:
            oldest.append(self._recent.pop(0))
            self._recent_bytes -= oldest[-1].size
        self._fold(oldest, SAVED_BYTES)

    def _fold(self, blocks: Sequence[Block], max_bytes: int, *, again: bool = False) -> None:
        kept, offered = self._sample, 0
        until = max(kept.until, blocks[-1].last if blocks else 0)
        if until == kept.until and not again:
            return

        def lines() -> Iterator[LogLine]:
            nonlocal offered
            for stamp, rank, text in chain(unpack(kept.blocks), unpack(blocks, kept.until)):
                offered += 1
                yield LogLine(stamp / MICROSECONDS, 0, rank, text)

        chosen = sample(lines(), max_bytes)
        rows = ((round(line.time * MICROSECONDS), line.rank, line.text) for line in chosen)
        self._sample = SavedStart(list(pack(rows)), kept.thinned or len(chosen) < offered, until)


def _with_notice(rows: Iterator[Row], thinned: bool) -> Iterator[Row]:
    for index, row in enumerate(rows):
        if thinned and index == 0:
            yield row[0] - 1, None, _SAMPLED
        yield row
