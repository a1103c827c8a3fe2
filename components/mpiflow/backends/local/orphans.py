"""Finding the processes of an attempt. Ranks have process groups of their own, and outlive a killed mpirun."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

MARKER = "MPIFLOW_ATTEMPT"
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """On Linux, whatever a rank starts then stays this process's descendant, however it detaches itself."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def reap_orphans(own_child: int) -> None:
    with suppress(ChildProcessError):
        while sys.platform == "linux" and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if ended.si_pid == own_child:
                return
            os.waitpid(ended.si_pid, 0)


def kill_orphans(folder: Path, *, as_supervisor: bool = False) -> bool:
    """SIGKILL whatever has the attempt's marker, or its supervisor's session or ancestry. True if none was left."""
    none_left = True
    session = os.getsid(0) if as_supervisor else None
    descendants = {child.pid for child in psutil.Process().children(recursive=True)} if as_supervisor else set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
                continue
            ours = process.pid in descendants or os.getsid(process.pid) == session
            if ours or process.environ().get(MARKER) == str(folder):
                process.kill()
                none_left = False
    return none_left
