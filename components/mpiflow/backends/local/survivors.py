"""Finding the processes of an attempt. Ranks have process groups of their own, and outlive a killed mpirun."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

MARKER = "MPIFLOW_ATTEMPT"


def kill_survivors(folder: Path, session: int | None = None) -> bool:
    """SIGKILL whatever carries the attempt's marker or is in its session. True if nothing was left to kill."""
    none_left = True
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
                continue
            if os.getsid(process.pid) == session or process.environ().get(MARKER) == str(folder):
                process.kill()
                none_left = False
    return none_left
