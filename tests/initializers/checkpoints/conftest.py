import json
import os
import subprocess
import sys
from dataclasses import asdict

import pytest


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
