"""Kills processes in a run's pods. The test cluster has a PID namespace of its own, and they are all in it."""

from contextlib import suppress
from pathlib import Path

import psutil


def kill_rank(run, rank):
    """False if it is not running."""
    for process in _having(f"/train.sh\0{run}\0"):
        with suppress(psutil.Error):
            if process.environ()["RANK"] == str(rank) and process.parent().cmdline() != process.cmdline():
                process.kill()
                return True
    return False


def kill_task(run, kinds, seconds=0):
    """Once it has used this much processor time, which is as far on any machine, and unless it has its result."""
    for process in _having("\0-m\0mpiflow_initializers\0task\0", run):
        with suppress(psutil.Error, OSError):
            if any(f'"kind": "{kind}"' in process.cmdline()[4][:30] for kind in kinds):
                if sum(process.cpu_times()[:2]) < seconds:
                    continue
                process.suspend()
                if not Path(f"/proc/{process.pid}/root/dev/termination-log").read_bytes():
                    process.kill()
                    return True
                process.resume()
    return False


def _having(*texts):
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError), open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:
            words = file.read(1 << 16)
            if all(text.encode() in words for text in texts):
                yield psutil.Process(pid)
