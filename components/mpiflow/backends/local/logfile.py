"""An attempt's log on disk, bounded whatever the ranks print.

Each line is `TIME<tab>RANK<tab>TEXT`, with no rank for mpirun's and the wrappers' lines. The log is cut into numbered
segments, of which the first and the last few are kept. Of any other, `metrics.N` keeps the lines of metrics.
"""

import errno
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from mpiflow.backends.local.disk_reserve import is_full
from mpiflow_initializers.files import write_atomic
from mpiflow_initializers.metric_lines import may_hold_metrics

SEGMENT_BYTES = 8 << 20
LAST_SEGMENTS = 3
METRICS_BYTES = 1 << 30
"""The most that an attempt's `metrics.N` files take together."""
MAX_BUFFERED = 128 << 10
_GAP = "[... the log is too long to keep whole: lines are left out ...]"


class LogWriter:
    """On a full disk the newest lines wait in memory, and the training goes on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._segment = 0
        self._file = (folder / "log.0").open("ab", buffering=0)
        self._buffer = b""
        self._metrics_bytes = 0

    def write(self, rank: int | None, lines: Iterable[bytes]) -> None:
        head = f"{time.time():.6f}\t{'' if rank is None else rank}\t".encode()
        self._buffer += b"".join([head + line + b"\n" for line in lines])
        try:
            self._flush()
        except OSError as error:
            if not is_full(error):
                raise
            if len(self._buffer) > MAX_BUFFERED:
                when = self._buffer.partition(b"\t")[0]
                newest = self._buffer[-MAX_BUFFERED // 2 :].partition(b"\n")[2]
                self._buffer = when + b"\t\t[... the disk was full: lines are left out ...]\n" + newest

    def _flush(self) -> None:
        if self._file.tell() > SEGMENT_BYTES:
            following = (self._folder / f"log.{self._segment + 1}").open("ab", buffering=0)
            self._file.close()
            self._file, self._segment = following, self._segment + 1
            if self._segment > LAST_SEGMENTS:
                self._drop(self._segment - LAST_SEGMENTS)
        while self._buffer:
            written = self._file.write(self._buffer)
            whole = self._buffer.rfind(b"\n", 0, written) + 1
            if whole < written:
                self._file.seek(self._file.truncate(self._file.tell() - written + whole))
            if not whole:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._buffer = self._buffer[whole:]

    def _drop(self, segment: int) -> None:
        path, metrics = self._folder / f"log.{segment}", self._folder / f"metrics.{segment}"
        with path.open("rb") as file:
            kept = b"".join(
                [raw for raw in file if b"}" in raw and may_hold_metrics(raw[:-1].decode(errors="replace"))]
            )
        self._metrics_bytes += len(kept)
        if kept and self._metrics_bytes <= METRICS_BYTES:
            with suppress(OSError):  # On a full disk the room matters more.
                write_atomic(metrics, kept)
        path.unlink()


def read_log(
    folder: Path, segment: int = 0, offset: int = 0, *, all_metrics: bool = False
) -> Iterator[tuple[float, int | None, str, int, int]]:
    """Time, rank and text of each line from a position on, with the segment and offset that follow it.

    With `all_metrics`, what is kept of the dropped segments comes too.
    """
    skipped = noted = False
    last = max((int(path.suffix[1:]) for path in folder.glob("log.*")), default=-1)
    for number in range(segment, last + 1):
        try:
            file, noted = (folder / f"log.{number}").open("rb"), False
        except FileNotFoundError:
            skipped, noted = skipped or not noted, True
            if not (all_metrics and (folder / f"metrics.{number}").exists()):
                continue
            file = (folder / f"metrics.{number}").open("rb")
        with file:
            file.seek(offset := offset if number == segment else 0)
            for raw in file:
                if not raw.endswith(b"\n"):
                    return
                when, rank, text = raw[:-1].split(b"\t", 2)
                if skipped:
                    yield float(when), None, _GAP, number, 0
                    skipped = False
                offset += len(raw)
                yield float(when), int(rank) if rank else None, text.decode(errors="replace"), number, offset
