"""The launcher's log: the view that clients read, the saved log, and each rank's last lines for a diagnosis."""

import asyncio
import itertools
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress

from mpiflow.agent.tasks import essential

Batch = list[tuple[int | None, bytes]]
"""Whole lines, by the rank that printed them."""

_MAX_PENDING = 2 << 20
_EVIDENCE_BYTES = 4 << 20
_LEAST_FREE_BYTES = 1 << 30


def tagged(rank: int | None, lines: bytes) -> bytes:
    tag = b"" if rank is None or not lines else b"[rank %d] " % rank
    return tag + lines[:-1].replace(b"\n", b"\n" + tag) + b"\n" if tag else lines


class Log:
    """`show` and the saved log are written in a thread, so that a slow volume never holds up a signal or a ping."""

    def __init__(self, show: Callable[[Batch], None], saved: str | None, world_size: int) -> None:
        self._show, self._saved = show, SavedLog(saved) if saved else None
        self._pending: Batch = []
        self._pending_bytes = 0
        self._writing: asyncio.Task[None] | None = None
        self._written = asyncio.Event()
        self._closing = False
        self._tail_bytes = min(max(_EVIDENCE_BYTES // world_size, 1 << 12), 1 << 16)
        self._order = itertools.count()
        self.forget()

    def say(self, text: str) -> None:
        self.write(None, text.encode(errors="replace") + b"\n")

    def write(self, rank: int | None, lines: bytes, *, evidence: bool = True) -> None:
        self._pending.append((rank, lines))
        self._pending_bytes += len(lines)
        if evidence:
            self._remember(rank, lines)
        self._writing = self._writing or essential(self._write())

    async def has_room(self) -> None:
        while self._pending_bytes > _MAX_PENDING:
            self._written.clear()
            await self._written.wait()

    async def flush(self) -> None:
        self._closing = True
        self.write(None, b"")
        while self._writing:
            await self._writing

    def forget(self) -> None:
        """A new start: what came before is no evidence."""
        self._tails: defaultdict[int | None, deque[tuple[int, float, bytes]]] = defaultdict(deque)
        self._tail_sizes: defaultdict[int | None, int] = defaultdict(int)

    def evidence(self) -> list[tuple[float, int | None, str]]:
        """The time, rank and text of this start's last lines, in their order."""
        chunks = sorted((*chunk, rank) for rank, tail in self._tails.items() for chunk in tail)
        return [
            (when, rank, line.decode(errors="replace"))
            for _, when, lines, rank in chunks
            for line in lines.split(b"\n")[:-1]
        ]

    def _remember(self, rank: int | None, lines: bytes) -> None:
        if not lines:
            return
        most = _EVIDENCE_BYTES if rank is None else self._tail_bytes
        tail, lines = self._tails[rank], lines[-most:]
        tail.append((next(self._order), time.time(), lines))
        self._tail_sizes[rank] += len(lines)
        while self._tail_sizes[rank] - len(tail[0][2]) > most or (rank is not None and len(tail) > 300):
            self._tail_sizes[rank] -= len(tail.popleft()[2])

    async def _write(self) -> None:
        while batch := self._pending:
            self._pending, self._pending_bytes = [], 0
            self._written.set()
            await asyncio.to_thread(self._put, batch)
        self._writing = None

    def _put(self, batch: Batch) -> None:
        if self._saved:
            self._saved.append(b"".join(itertools.starmap(tagged, batch)))
            if self._closing:
                self._saved.close()
        with suppress(OSError):
            self._show(batch)


class SavedLog:
    """Every line, unless the volume is nearly full: its last space is for checkpoints."""

    def __init__(self, path: str) -> None:
        self._path, self._lost = path, 0
        self._descriptor: int | None = None

    def append(self, data: bytes) -> None:
        gap = b"... %d lines are left out: the volume was nearly full, or failed\n" % self._lost if self._lost else b""
        try:
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o664)
            if self._has_room(self._descriptor) and os.write(self._descriptor, gap + data) == len(gap + data):
                self._lost = 0
                return
        except OSError:
            pass
        self._lost += data.count(b"\n")

    def close(self) -> None:
        """Over NFS, other nodes are sure to see the lines only after this. The next `append` opens the file again."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    @staticmethod
    def _has_room(descriptor: int) -> bool:
        """A small log always has, and a large one stops at the volume's last twentieth or gigabyte."""
        if os.fstat(descriptor).st_size < 1 << 20:
            return True
        disk = os.fstatvfs(descriptor)
        return disk.f_bavail * disk.f_frsize >= min(_LEAST_FREE_BYTES, disk.f_blocks * disk.f_frsize // 20)
