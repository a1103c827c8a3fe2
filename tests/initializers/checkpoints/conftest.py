import json
import os
import subprocess
import sys
from dataclasses import asdict

import pytest

from initializers.checkpoints.saves import Workspace


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def run(tmp_path, store):
    """A run with a folder for its store, after its first start."""
    run = Workspace(tmp_path / "volume", to=str(store))
    run.resume()
    return run


@pytest.fixture
def start(tmp_path):
    """Starts a task as a process, as the backends do."""
    processes = []

    def start(task, **env):
        result = tmp_path / f"result-{len(processes)}.json"
        command = [sys.executable, "-m", "mpiflow_initializers", "task", json.dumps(asdict(task)), "--result", result]
        processes.append(subprocess.Popen(command, env=os.environ | env))
        processes[-1].result = lambda: json.loads(result.read_text())
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
