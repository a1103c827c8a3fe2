"""The two ways to run a job. Each gives a command and its environment, and keeps its files in `folder`."""

import json
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from mpiflow.backends.local.environment import MPI_DEFAULTS

BIN = Path(sys.executable).parent


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="mpiflow-bench-") as folder:
        yield Path(folder)


def bare(folder, command, ranks):
    mpirun = [BIN / "mpirun", "-np", str(ranks), "--bind-to", "none", *command]
    return mpirun, os.environ | MPI_DEFAULTS | {"MPIFLOW_CHECKPOINTS": str(folder)}


def mpiflow(folder, command, ranks, **fields):
    (file := folder / "job.json").write_text(
        json.dumps({"name": "bench", "command": command, "workers": ranks} | fields)
    )
    return [BIN / "mpiflow", "run", file, "--local"], os.environ | {"MPIFLOW_HOME": str(folder)}
