"""Small jobs for the local backend, and ways to look at their processes."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from mpiflow import JobFailed, MPIJob
from mpiflow.agent.events import read_event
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


def events(run, *names):
    """The attempt and the event, for each of the log's events with one of these names."""
    found = ((line.attempt, read_event(line.text)) for line in run.logs() if line.rank is None)
    return [(attempt, event) for attempt, event in found if event and event.name in names]


def failure_of(run):
    with pytest.raises(JobFailed) as caught:
        run.wait(timeout=120)
    return caught.value


def processes_of(run):
    """Its driver, its supervisor and its tasks, which name it or work in its folder."""
    found = psutil.process_iter(["cmdline", "cwd"])
    return [p for p in found if alive(p) and run.id in f"{p.info['cmdline']} {p.info['cwd']}"]


def kill_driver(run):
    [driver] = (p for p in processes_of(run) if "mpiflow.lifecycle.local_driver" in (p.info["cmdline"] or ()))
    driver.kill()
    until(lambda: not alive(driver), "the driver to end")
