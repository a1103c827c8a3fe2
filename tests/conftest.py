import os

import pytest

from mpiflow import Client

pytest_plugins = ["support.checkout", "support.minio", "support.records"]

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def client(tmp_path, monkeypatch):
    """A local client with a home of its own. No run outlives the test."""
    monkeypatch.setenv("MPIFLOW_HOME", str(tmp_path / "home"))
    client = Client.local()
    yield client
    for status in client.list():
        client.get(status.run).cancel()
