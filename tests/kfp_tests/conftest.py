import warnings

import pytest
from kfp.local import config

from mpiflow import Client
from mpiflow.demo import write_demo
from support.kfp_runs import Try, use_local_runner


@pytest.fixture
def client(tmp_path, monkeypatch):
    """Sees the runs that steps start. Also sets up kfp.local."""
    monkeypatch.setenv("MPIFLOW_HOME", str(tmp_path / "home"))
    use_local_runner(tmp_path)
    client = Client.local()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* non-Python base image")
        yield client
    config.LocalExecutionConfig.instance = None
    for status in client.list():
        if not status.phase.final:
            client.get(status.run).cancel()


@pytest.fixture
def demo_job(tmp_path):
    return write_demo(tmp_path / "digits")


@pytest.fixture
def start(client, tmp_path):
    """Starts tries of one task."""
    tries = []

    def start(component, number=None, **inputs):
        tries.append(Try(component, tmp_path / "task", number, **inputs))
        return tries[-1]

    yield start
    for each in tries:
        each.close()
