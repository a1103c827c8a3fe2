"""Finds processes in a run's pods. The test cluster has a PID namespace of its own, and they are all in it."""

import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def rank(run, number):
    """This and the next three give a list, which is empty if no such process runs."""

    def is_the_rank(process):
        return process.environ()["RANK"] == str(number) and process.parent().cmdline() != process.cmdline()

    return _where(is_the_rank, f"/train.sh\0{run}\0")


def mpirun(run):
    return _where(lambda process: process.name() == "mpirun" and _is_in(run, process), "/rank.sh\0")


def sidecar(run):
    """With the process that it forks for a launcher's questions."""
    return list(_having("\0-m\0mpiflow.backends.recovery\0", run))


def agents(run, role):
    return _where(lambda process: _is_in(run, process), "mpiflow.agent\0", f"\0{role}\0")


def kill(processes):
    """False if there was none to kill."""
    return _signal(processes, signal.SIGKILL)


@contextmanager
def frozen(processes):
    _signal(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(processes, signal.SIGCONT)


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


def _signal(processes, number):
    hit = False
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            hit = True
    return hit


def _is_in(run, process):
    return Path(f"/proc/{process.pid}/root/etc/hostname").read_text().startswith(f"{run}-")


def _where(test, *texts):
    found = []
    for process in _having(*texts):
        with suppress(psutil.Error, OSError):
            if test(process):
                found.append(process)
    return found


def _having(*texts):
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError), open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:
            words = file.read(1 << 16)
            if all(text.encode() in words for text in texts):
                yield psutil.Process(pid)
