"""Progress on stderr: a bar on a terminal, and a periodic line in a log."""

import sys
import threading
import time
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Self

LINE_SECONDS = 10.0
_suffix = ""


def note(text: str) -> None:
    sys.stderr.write(f"{text}{_suffix}\n")  # One write, so that two threads never share a line.
    sys.stderr.flush()


def set_suffix(suffix: str) -> bool:
    """Ends each later line with this. True if that is a change."""
    global _suffix
    changed, _suffix = suffix != _suffix, suffix
    return changed


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def files_text(count: int) -> str:
    return "1 file" if count == 1 else f"{count:,} files"


def some(names: Sequence[str], most: int = 3) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


class Progress:
    """Counts the bytes transferred, and those kept from an earlier try."""

    def __init__(self, title: str, total: int) -> None:
        self.transferred = 0
        self._title, self._total, self._kept = title, total, 0
        self._lock, self._stop = threading.Lock(), threading.Event()
        show = self._show_bar if sys.stderr.isatty() and find_spec("rich") else self._log_lines
        self._thread = threading.Thread(target=show, daemon=True)

    def moved(self, size: int) -> None:
        with self._lock:
            self.transferred += size

    def kept(self, size: int) -> None:
        with self._lock:
            self._kept += size

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    @property
    def _done(self) -> int:
        return min(self.transferred + self._kept, self._total) if self._total else self.transferred

    def _log_lines(self) -> None:
        start = time.monotonic()
        while not self._stop.wait(LINE_SECONDS):
            rate = self.transferred / (time.monotonic() - start)
            share = f" of {size_text(self._total)} ({self._done * 100 // self._total}%)" if self._total else ""
            left = f", about {_time_text((self._total - self._done) / rate)} left" if rate and self._total else ""
            note(f"{self._title}: {size_text(self._done)}{share}, {size_text(rate)}/s{left}")

    def _show_bar(self) -> None:
        if self._stop.wait(0.3):
            return
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.DownloadColumn(binary_units=True),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
        )
        with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(self._title.split()[0], total=self._total or None, completed=self._done)
            while not self._stop.wait(0.1):
                bar.update(task, completed=self._done)


def _time_text(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
