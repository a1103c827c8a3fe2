import os
import signal

import pytest

from mpiflow import Client

pytest_plugins = [
    "support.checkout",
    "support.minio",
    "support.mlflow_server",
    "support.model_registry",
    "support.records",
]

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# A background job ignores SIGINT, and so would every process that a test sends it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def client(tmp_path, monkeypatch):
    """A local client with a home of its own. No run outlives the test."""
    monkeypatch.setenv("MPIFLOW_HOME", str(tmp_path / "home"))
    client = Client.local()
    yield client
    for status in client.list():
        client.get(status.run).cancel()
        if status.registration and status.registration.state == "pending":  # Its driver would go on for days.
            client.get(status.run).delete(force=True)
