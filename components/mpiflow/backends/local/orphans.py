"""Finding the processes of an attempt. Ranks have process groups of their own, and outlive a killed mpirun."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

MARKER = "MPIFLOW_ATTEMPT"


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
