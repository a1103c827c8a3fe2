"""Reading what a process prints, as whole lines."""

import asyncio
import fcntl
import os
import re
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from mpiflow.agent.tasks import essential

LONGEST_LINE = 1 << 20
REDRAW_SECONDS = 10.0
_CHUNK = 1 << 18
_BATCH_SECONDS = 0.05
_CURSOR_UP = b"\x1b[A"
_MOST_BARS = 16
_LOWER_BAR = re.compile(rb"(\n{1,%d})\r([^\n]*?)((?:\x1b\[A)+)" % _MOST_BARS)
"""A bar below another is drawn on a later line, after which the cursor goes back up."""
_ONE_DRAWING = re.compile(rb"(\r[^\r]{0,4096}\r?)?")


class Lines:
    """Splits one stream into lines. A progress bar that redraws itself gives a line every `REDRAW_SECONDS`."""

    def __init__(self) -> None:
        self._partial = self._undecided = b""
        self._has_lower_bars = False
        self._redrawn = time.monotonic()

    def feed(self, data: bytes) -> bytes:
        """The lines that `data` completes, each with its newline."""
        data = self._partial + self._undecided + data
        if _CURSOR_UP in data:
            self._has_lower_bars = True
            data = _LOWER_BAR.sub(_on_one_line, data).replace(_CURSOR_UP, b"")
        decided = _before_lower_bar(data) if self._has_lower_bars else len(data)
        self._undecided = data[decided:]
        lines = self._split(data[:decided])
        redraw = b"\r" in self._partial and time.monotonic() - self._redrawn > REDRAW_SECONDS
        if redraw or len(self._partial) > LONGEST_LINE:
            self._redrawn = time.monotonic()
            return lines + self._end_line()
        return lines

    def flush(self) -> bytes:
        data, self._undecided = self._partial + self._undecided, b""
        return self._split(data) + self._end_line()

    def _split(self, data: bytes) -> bytes:
        whole, newline, self._partial = data.rpartition(b"\n")
        if b"\r" in whole:
            whole = b"\n".join(map(_last_drawn, whole.split(b"\n")))
        drawn, carriage_return, drawing = self._partial.rpartition(b"\r")
        if carriage_return:
            self._partial = _last_drawn(drawn) + carriage_return + drawing
        return whole + newline

    def _end_line(self) -> bytes:
        partial, self._partial = _last_drawn(self._partial), b""
        return partial + b"\n" if partial else b""


def _on_one_line(bar: re.Match[bytes]) -> bytes:
    """Only the newlines that the cursor takes back belong to the bar."""
    newlines, drawn, back_up = bar.groups()
    return newlines[back_up.count(_CURSOR_UP) :] + b"\r" + drawn + b"\r"


def _before_lower_bar(data: bytes) -> int:
    """The length without an end that may be half of a lower bar, which tqdm draws in three writes."""
    head, newline, last = data.rpartition(b"\n")
    if not newline or not _ONE_DRAWING.fullmatch(last):
        return len(data)
    text = head.rstrip(b"\n")
    is_plain_line = bool(text) and b"\r" not in text.rpartition(b"\n")[2]
    if is_plain_line and text == head:
        return len(data)
    return max(len(text) + is_plain_line, len(head) + 1 - _MOST_BARS)


def _last_drawn(line: bytes) -> bytes:
    return line.rstrip(b"\r").rpartition(b"\r")[2]


class Pipe:
    """Passes the lines of a pipe to `deliver`, which gets no bytes for output that completes no line.

    Somebody must keep the pipe open for writing. It is not read while `has_room` waits.
    """

    def __init__(
        self, descriptor: int, deliver: Callable[[bytes], None], has_room: Callable[[], Awaitable[None]]
    ) -> None:
        self._descriptor, self._deliver, self._lines = descriptor, deliver, Lines()
        os.set_blocking(descriptor, False)
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _CHUNK)
        self._loop, self._readable = asyncio.get_running_loop(), asyncio.Event()
        self._reading = essential(self._follow(has_room))

    def drain(self) -> None:
        """Deliver what has been written, also a last line with no end."""
        for _ in range(4):  # More than a pipe holds; a process that a rank left behind may never fall silent.
            if not self._read():
                break
        if rest := self._lines.flush():
            self._deliver(rest)

    def mute(self) -> None:
        """Deliver what has been written, and discard the rest."""
        self.drain()
        self._deliver = lambda _: None

    def close(self) -> None:
        self.drain()
        self._reading.cancel()
        self._loop.remove_reader(self._descriptor)
        os.close(self._descriptor)

    async def _follow(self, has_room: Callable[[], Awaitable[None]]) -> None:
        while True:
            self._readable.clear()
            self._loop.add_reader(self._descriptor, self._readable.set)
            await self._readable.wait()
            self._loop.remove_reader(self._descriptor)
            size = self._read()
            await has_room()
            await asyncio.sleep(_BATCH_SECONDS if size < 1 << 14 else 0)

    def _read(self) -> int:
        try:
            data = os.read(self._descriptor, _CHUNK)
        except BlockingIOError:
            return 0
        self._deliver(self._lines.feed(data))
        return len(data)


class Output(Pipe):
    """A new pipe, whose `writable` end is for a process to print to."""

    def __init__(self, deliver: Callable[[bytes], None], has_room: Callable[[], Awaitable[None]]) -> None:
        readable, self.writable = os.pipe()
        super().__init__(readable, deliver, has_room)

    def close(self) -> None:
        super().close()
        os.close(self.writable)
