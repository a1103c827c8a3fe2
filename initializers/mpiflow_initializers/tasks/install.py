"""The `install` task on this machine. On a cluster, a pod of the training image runs the same script."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mpiflow_initializers import packages
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.tasks.spec import Task, TaskResult


def run_task(task: Task) -> dict[str, Any]:
    python = task.arguments.get("python", "")
    python = python if os.path.isabs(python) else sys.executable
    with tempfile.TemporaryDirectory(prefix="mpiflow-install-") as folder:
        script, file = Path(packages.__file__).with_name("install.py"), Path(folder, "result")
        code = subprocess.run([python, "-B", script, json.dumps(asdict(task)), file], check=False).returncode
        if not file.exists():
            raise MpiflowError(f"{python} exited with code {code}.\nIt must be Python 3.8 or later, with venv.")
        result = TaskResult(**json.loads(file.read_bytes()))
    if result.error:
        raise MpiflowError(result.error)
    return result.value
