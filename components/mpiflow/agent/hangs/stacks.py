"""Takes a process's stacks with py-spy. No variable's value is ever read."""

import json
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import Any, NamedTuple

from mpiflow.agent import processes

_PYTHON_SECONDS = 10
_NATIVE_SECONDS = 20
_LIBRARY = re.compile(r"-packages/|/lib/python[\d.]+/|^<frozen ")


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def is_users(self) -> bool:
        return not _LIBRARY.search(self.file)

    def __str__(self) -> str:
        file = PurePath(self.file).name if self.is_users else _LIBRARY.split(self.file)[-1].rstrip(">")
        return f"{file}:{self.line} in {self.function}"


class Thread(NamedTuple):
    id: int
    active: bool
    frames: list[Frame]
    """Innermost first."""


async def python_threads(py_spy: Sequence[str], pid: int) -> list[Thread]:
    """The main thread first, read without a pause. Empty if py-spy cannot see it."""
    dump = await _dump(py_spy, pid, "--nonblocking", _PYTHON_SECONDS)
    return [
        Thread(
            each["os_thread_id"] or each["thread_id"],
            each["active"],
            [Frame(frame["filename"], frame["line"], frame["name"]) for frame in each["frames"]],
        )
        for each in dump
    ]


async def native_frames(py_spy: Sequence[str], pid: int) -> list[str]:
    """What the main thread's innermost Python frame has called, as `function (library)`. It pauses the process."""
    dump = await _dump(py_spy, pid, "--native", _NATIVE_SECONDS)
    frames = takewhile(lambda frame: frame["module"], dump[0]["frames"] if dump else ())
    return [f"{_function(frame['name'])} ({PurePath(frame['module']).name})" for frame in frames]


def _function(symbol: str) -> str:
    return "?" if symbol.startswith("0x") else re.sub(r"(<|\.(constprop|isra|part|cold)\b).*", "", symbol)[:100]


async def _dump(py_spy: Sequence[str], pid: int, mode: str, seconds: float) -> list[dict[str, Any]]:
    if not py_spy:
        return []
    printed = await processes.output_of([*py_spy, "dump", "--json", mode, "--pid", str(pid)], seconds)
    try:
        threads: list[dict[str, Any]] = json.loads(printed or "[]")
    except ValueError:
        return []
    threads.reverse()  # Oldest first, which finds the main one where py-spy has no thread ids.
    return sorted(threads, key=lambda thread: thread["os_thread_id"] != pid)
