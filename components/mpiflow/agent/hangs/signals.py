"""Asks a rank itself, through the two signal handlers that launch/rank_python.py installs. It needs no ptrace."""

import asyncio
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mpiflow.agent.hangs.counters import fields_of
from mpiflow.agent.hangs.stacks import Frame

_MARK_SIGNAL, _STACK_SIGNAL = 60, 61
_FRAME = re.compile(r'^  File "(.+)", line (\d+) in (.+)$', re.MULTILINE)
_PATIENCE = 2.0


class Handlers:
    def __init__(self, folder: Path, rank: int, pid: int) -> None:
        self._pid = pid
        self._marks, self._stack, self._finished = (folder / f"{rank}.{end}" for end in ("marks", "stack", "finished"))

    def marks(self) -> int:
        """How many probes the interpreter has answered."""
        return _size(self._marks)

    def written(self) -> int:
        """The bytes that the handlers have written, which are not the rank's own I/O."""
        return _size(self._marks) + _size(self._stack)

    def finished(self) -> bool:
        """Whether the Python program has ended, so that only MPI_Finalize and the like remain."""
        with suppress(OSError):
            return self._finished.read_text() == str(self._pid)
        return False

    async def probe(self) -> bool:
        """Has a mark left when the interpreter next executes. False if the rank cannot be asked."""
        return await self._send(_MARK_SIGNAL)

    async def stack(self) -> list[Frame]:
        """The main thread's, innermost first. Empty if the rank cannot be asked."""
        start = _size(self._stack)
        if not await self._send(_STACK_SIGNAL) or not await _soon(lambda: _size(self._stack) > start):
            return []
        with suppress(OSError), self._stack.open(errors="replace") as file:
            await _soon(lambda: not self._has(_STACK_SIGNAL, "SigBlk"))  # It is blocked while its handler runs.
            file.seek(start)
            found = _FRAME.findall(file.read(100_000))
            return [Frame(name, int(line), function) for name, line, function in found if function != "_leave_mark"]
        return []

    async def _send(self, number: int) -> bool:
        if not self._holds_stack_file() or self.finished():
            return False
        if self._has(number, "SigBlk") or self._has(number, "ShdPnd") or not self._has(number, "SigCgt"):
            return False
        try:
            os.kill(self._pid, number)
        except OSError:
            return False
        # While one signal is pending, the kernel may give the next to another thread.
        return await _soon(lambda: not self._has(number, "ShdPnd"))

    def _has(self, number: int, mask: str) -> bool:
        return bool(int(fields_of(f"/proc/{self._pid}/status").get(mask, "0"), 16) >> (number - 1) & 1)

    def _holds_stack_file(self) -> bool:
        """False too if the program has closed it: faulthandler would write to whatever took its number."""
        ours = os.path.realpath(self._stack)
        for number in range(3, 256):
            with suppress(OSError):
                if os.readlink(f"/proc/{self._pid}/fd/{number}") == ours:
                    return True
        return False


def _size(file: Path) -> int:
    with suppress(OSError):
        return file.stat().st_size
    return 0


async def _soon(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.02)
    return True
