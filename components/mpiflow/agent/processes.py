"""Starting, finding and ending processes. The agent adopts orphans, so it reaps all of its children in one place."""

import asyncio
import os
import resource
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

_PR_SET_CHILD_SUBREAPER = 36
_waiting: dict[int, tuple["subprocess.Popen[bytes]", "asyncio.Future[int]"]] = {}


class Child(NamedTuple):
    pid: int
    ended: "asyncio.Future[int]"
    """Its exit code, or its signal's number as a negative one."""

    def send(self, number: int) -> None:
        if self.pid in _waiting:
            os.kill(self.pid, number)


def adopt_orphans() -> None:
    """Reap on SIGCHLD. On Linux, whatever a rank starts stays this process's descendant, however it detaches itself."""
    if sys.platform == "linux" and os.getpid() != 1:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, _reap)


def _reap() -> None:
    with suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            if child := _waiting.pop(found[0], None):
                process, ended = child
                process.returncode = os.waitstatus_to_exitcode(found[1])
                if not ended.done():
                    ended.set_result(process.returncode)


def spawn(command: Sequence[str], **options: Any) -> Child:
    """`options` are Popen's. Needs `adopt_orphans`."""
    process = subprocess.Popen(command, **{"stdin": subprocess.DEVNULL, **options})
    ended = asyncio.get_running_loop().create_future()
    _waiting[process.pid] = process, ended
    return Child(process.pid, ended)


async def output_of(command: Sequence[str], timeout: float) -> bytes | None:
    """What a command prints, or None if it cannot start, fails or takes too long."""
    readable, writable = os.pipe()
    reader = asyncio.StreamReader()
    pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(readable, "rb")
    )
    try:
        child = spawn(command, stdout=writable, stderr=subprocess.DEVNULL)
    except OSError:
        return None
    finally:
        os.close(writable)
    try:
        async with asyncio.timeout(timeout):
            printed = await reader.read()
            return None if await child.ended else printed
    except TimeoutError:
        return None
    finally:
        child.send(signal.SIGKILL)
        pipe.close()


def stat(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat from the second on: name, state, parent and so on. Empty if it is gone."""
    try:
        with open(f"/proc/{pid}/stat", errors="replace") as file:
            name, _, rest = file.read().partition("(")[2].rpartition(")")
    except OSError:
        return []
    return [name, *rest.split()] if rest else []


def children() -> dict[int, list[int]]:
    """The live processes by parent. Empty where there is no /proc."""
    found = defaultdict(list)
    with suppress(OSError):
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            # A zombie's other threads may still run, or still be releasing its GPU.
            if (fields := stat(pid)) and (fields[1] != "Z" or fields[18] != "1"):
                found[int(fields[2])].append(int(pid))
    return found


def descendants(pid: int, by_parent: dict[int, list[int]]) -> list[int]:
    """Nearest first."""
    found = list(by_parent.get(pid, ()))
    for each in found:
        found += by_parent.get(each, ())
    return found


async def kill_descendants(patience: float, spare: int | None = None) -> bool:
    """SIGKILL all that this process has started or adopted. False if some still exist after `patience` seconds."""
    deadline, clear = time.monotonic() + patience, 0
    while clear < 2:  # A process that is being adopted may be missing from one listing.
        left = [pid for pid in descendants(os.getpid(), children()) if pid != spare]
        clear = 0 if left else clear + 1
        for pid in left:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        if left and time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.02 if left else 0)
    return True


def allow_files(peers: int) -> None:
    """Raise the limit on open files to what this process and mpirun need for that many ranks or workers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8 * peers + 256)), hard))
