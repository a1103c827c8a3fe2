"""A real MLflow server for tests, from the environment that `make mlflow` sets up."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest
import urllib3

from support.minio import free_port
from support.needs import missing
from support.waiting import until

PYTHON = Path.home() / ".cache/mpiflow-mlflow/bin/python"
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true"}
os.environ |= NO_TELEMETRY


@dataclass
class Mlflow:
    url: str

    @cached_property
    def client(self):
        from mlflow import MlflowClient

        return MlflowClient(self.url, self.url)


@contextmanager
def running_mlflow(folder, host="127.0.0.1", port=None):
    """Started again on the same folder and port, it is the same server after an outage."""
    if not PYTHON.exists():
        missing("MLflow's server is not installed: run `make mlflow`")
    folder, port = Path(folder), port or free_port(host)
    folder.mkdir(parents=True, exist_ok=True)
    server = Mlflow(f"http://{host}:{port}")
    command = [PYTHON, "-m", "mlflow", "server", f"--host={host}", f"--port={port}", "--workers=1", "--allowed-hosts=*"]
    command += [f"--backend-store-uri=sqlite:///{folder}/mlflow.db", f"--artifacts-destination={folder}/artifacts"]
    env = {"HOME": str(folder), "PATH": f"{PYTHON.parent}:{os.environ['PATH']}", **NO_TELEMETRY}
    env |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "AWS_EC2_METADATA_DISABLED": "true"}
    with (folder / "mlflow.log").open("ab") as log:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True)

    def ready():
        assert process.poll() is None, (folder / "mlflow.log").read_text()
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"{server.url}/health", retries=False, timeout=5).status == 200

    try:
        until(ready, "MLflow to start", timeout=300)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    with running_mlflow(tmp_path_factory.mktemp("mlflow")) as server:
        yield server
