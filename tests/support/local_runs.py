"""Small jobs for the local backend, and ways to look at their processes."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

from mpiflow import MPIJob
from support.waiting import until

MPIFLOW = str(Path(sys.executable).with_name("mpiflow"))
SLEEPER = "import os, time; print('pid', os.getpid()); time.sleep(600)"


def python_job(program, *arguments, **fields):
    command = ["python", "-c", textwrap.dedent(program), *arguments]
    return MPIJob.from_dict({"name": "test", "workers": 2, "command": command, **fields})


def printed(run, rank=None):
    return [line.text for line in run.logs(rank=rank) if line.rank is not None]


def rank_processes(run, count=2, attempt=1):
    """The processes of ranks that print `pid N`, in rank order."""

    def pids():
        lines = (line for line in run.logs() if line.attempt == attempt and line.text.startswith("pid "))
        found = {line.rank: int(line.text.split()[1]) for line in lines}
        return len(found) == count and found

    return [psutil.Process(pid) for _, pid in sorted(until(pids, "the ranks to start").items())]


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def mpiflow(*arguments, code=0, **options):
    done = subprocess.run([MPIFLOW, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def mpiflow_json(*arguments, **options):
    return json.loads(mpiflow(*arguments, "-o", "json", **options).stdout)
