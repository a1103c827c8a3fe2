"""Reading what a process prints, as whole lines."""

import asyncio
import fcntl
import os
import re
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

LONGEST_LINE = 1 << 20
REDRAW_SECONDS = 10.0
_CHUNK = 1 << 18
_BATCH_SECONDS = 0.05
_CURSOR_UP = b"\x1b[A"
_LOWER_BAR = re.compile(rb"\n{0,8}\r([^\r\n\x1b]*)(?:\x1b\[A)+")
"""A bar below another is drawn on a later line, after which the cursor goes back up."""


class Lines:
    """Splits one stream into lines. A progress bar that redraws itself gives a line every `REDRAW_SECONDS`."""

    def __init__(self) -> None:
        self._partial = b""
        self._redrawn = time.monotonic()

    def feed(self, data: bytes) -> bytes:
        """The lines that `data` completes, each with its newline."""
        data = self._partial + data
        if _CURSOR_UP in data:
            data = _LOWER_BAR.sub(rb"\r\1\r", data)
        whole, newline, self._partial = data.rpartition(b"\n")
        if b"\r" in whole:
            whole = b"\n".join(map(_last_drawn, whole.split(b"\n")))
        drawn, carriage_return, drawing = self._partial.rpartition(b"\r")
        if carriage_return:
            self._partial = _last_drawn(drawn) + carriage_return + drawing
        redraw = carriage_return and time.monotonic() - self._redrawn > REDRAW_SECONDS
        if redraw or len(self._partial) > LONGEST_LINE:
            self._redrawn = time.monotonic()
            return whole + newline + self.flush()
        return whole + newline

    def flush(self) -> bytes:
        partial, self._partial = _last_drawn(self._partial), b""
        return partial + b"\n" if partial else b""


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
        self._reading = asyncio.create_task(self._follow(has_room))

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
