"""Looks at a worker's ranks.

A sample is JSON data. It has `rank` and `state`, and unless the state is `unknown` the keys of `counters.read` and:

    time      the worker's monotonic clock
    stack     a digest of the main thread's Python frames, or "" if they are not known
    threads   for each other Python thread, by id: [its digest, whether it runs, its wake-ups in a socket read]
    wait      see `calls.kind_of_wait`
    sure      see `calls.Call`
    probed    whether the rank was asked to leave a mark as soon as its interpreter executes
    marks     how many it has left

A deep sample also has `where`. The first of those with one stack and state has `frames` and `native` too.
"""

import asyncio
import os
import re
import time
import zlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from mpiflow.agent import processes
from mpiflow.agent.hangs import blocking, calls, counters, stacks
from mpiflow.agent.hangs.signals import Handlers
from mpiflow.agent.hangs.stacks import Frame, Thread

_AT_ONCE = 4
_READ_SECONDS = 5
_NATIVE_SECONDS = 15
"""No further native stack is begun after this long."""
_MAX_FRAMES = 24
_MAX_THREADS = 32
_RESTARTED_WAITS = re.compile(r"futex|pipe_(read|wait)|do_wait")
"""The waits that a signal does not end early."""
_KERNEL_STATES = {"R": "running", "D": "blocked", "T": "stopped", "t": "traced"}
_PROBED_STATES = ("communication", "gpu", "backward")


async def sample(ranks: dict[int, int], folder: Path, py_spy: Sequence[str], *, deep: bool) -> list[dict[str, Any]]:
    """One sample for each rank. `ranks` has the pid of each one's command, and `folder` is the ranks' folder."""
    by_parent = await blocking.within(_READ_SECONDS, processes.children) or {}
    sampler = _Sampler(folder, py_spy, deep, by_parent)
    return list(await asyncio.gather(*(sampler.sample(rank, pid) for rank, pid in sorted(ranks.items()))))


class _Sampler:
    def __init__(self, folder: Path, py_spy: Sequence[str], deep: bool, by_parent: dict[int, list[int]]) -> None:
        self._folder, self._py_spy, self._deep, self._by_parent = folder, py_spy, deep, by_parent
        self._turns, self._native_turn = asyncio.Semaphore(_AT_ONCE), asyncio.Lock()
        self._native_until = time.monotonic() + _NATIVE_SECONDS
        self._native: dict[str, list[str]] = {}
        self._described: set[tuple[str, str]] = set()

    async def sample(self, rank: int, pid: int) -> dict[str, Any]:
        async with self._turns:
            found = await blocking.within(_READ_SECONDS, lambda: counters.read(pid, self._by_parent))
            return {"rank": rank} | (await self._inspect(rank, found) if found else {"state": "unknown"})

    async def _inspect(self, rank: int, found: dict[str, Any]) -> dict[str, Any]:
        pid, letter, wchan = found["pid"], found["kernel_state"], found["wchan"]
        handlers = Handlers(self._folder, rank, pid)
        found |= {"time": time.monotonic(), "marks": handlers.marks()}
        found |= {name: found[name] - handlers.written() for name in ("own_io", "io")}
        finished, live = handlers.finished(), found["python"] and letter in "RS"
        threads = await stacks.python_threads(self._py_spy, pid) if found["python"] and not finished else []
        frames = threads[0].frames if threads else []
        if not threads and live and (self._deep or _RESTARTED_WAITS.search(wchan)):
            frames = await handlers.stack()
        digest = _digest(frames)
        source = await blocking.within(_READ_SECONDS, lambda: _source(pid, frames)) if frames else ""
        native = await self._native_frames(pid, digest) if self._deep and threads and live else []
        call = calls.recognise(frames, source or "", native, letter, wchan)
        state = _state(letter, "finished" if finished else call.kind)
        # A Python handler also runs within time.sleep and the like, so only there does a mark prove progress.
        asks = live and (letter == "R" or state in _PROBED_STATES) and not calls.is_connecting(frames)
        found |= {
            "state": state,
            "stack": digest,
            "threads": {str(thread.id): _thread(pid, thread) for thread in threads[1:_MAX_THREADS]},
            "wait": calls.kind_of_wait(frames, source or "", letter, wchan),
            "sure": call.sure,
            "probed": asks and await handlers.probe(),
        }
        if self._deep:
            found["where"] = "" if finished else _where(found, frames, native)
            if (digest, state) not in self._described:
                self._described.add((digest, state))
                found |= {"frames": _ends([str(frame)[:200] for frame in frames]), "native": _ends(native)}
        return found

    async def _native_frames(self, pid: int, digest: str) -> list[str]:
        """Once for each Python stack, and one at a time: reading a framework's symbols takes seconds and memory."""
        async with self._native_turn:
            if not self._native.get(digest) and time.monotonic() < self._native_until:
                self._native[digest] = await stacks.native_frames(self._py_spy, pid)
            return self._native.get(digest, [])


def _state(letter: str, call: str) -> str:
    return call if call and letter not in "Tt" else _KERNEL_STATES.get(letter, "idle")


def _digest(frames: Sequence[Frame]) -> str:
    return f"{zlib.crc32(ascii(frames).encode()):08x}" if frames else ""


def _thread(pid: int, thread: Thread) -> list[Any]:
    status = counters.fields_of(f"/proc/{pid}/task/{thread.id}/status") if calls.reads_socket(thread.frames) else {}
    return [_digest(thread.frames), thread.active, int(status.get("voluntary_ctxt_switches", 0))]


def _source(pid: int, frames: Sequence[Frame]) -> str:
    """The line that is being run. It only serves to recognise a call, and is never shown."""
    frame = next((frame for frame in frames if not frame.file.startswith("<frozen ")), frames[0])
    if frame.file == "<string>":
        words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
        return words[words.index("-c") + 1].splitlines()[frame.line - 1].partition("#")[0]
    path = os.path.join(f"/proc/{pid}/cwd", frame.file)
    if not os.path.isfile(path):
        return ""
    with open(path, errors="replace") as file:
        return next(islice(file, frame.line - 1, None), "")[:1000].partition("#")[0]


def _where(found: dict[str, Any], frames: Sequence[Frame], native: Sequence[str]) -> str:
    """Such as `at train.py:12 in step (clock_nanosleep)`."""
    names = [frame.rpartition(" (")[0] for frame in native if not frame.startswith("? ")]
    mpi = [name.removeprefix("P") for name in names if re.fullmatch("P?MPI_[A-Z][a-z_]+", name)]
    waits = [*reversed(mpi), *names[:1], found["wchan"]]
    own = [frame for frame in frames if frame.is_users] or frames
    place = f"at {own[0]}" if own else f"in {found['program']}"
    return (f"{place} ({waits[0]})" if waits[0] else place)[:300]


def _ends(frames: list[str]) -> list[str]:
    """The innermost and the outermost of a long stack."""
    extra = len(frames) - _MAX_FRAMES
    return frames if extra <= 1 else [*frames[: _MAX_FRAMES - 8], f"... {extra} more", *frames[-8:]]
