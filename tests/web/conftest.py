import pytest

from mpiflow import Client
from support.web_api import served


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("web")


@pytest.fixture(scope="module")
def runs(folder):
    """A client for the server's runs."""
    yield (client := Client.local(folder / "home"))
    for status in client.list():
        client.get(status.run).cancel()


@pytest.fixture(scope="module")
def api(folder, runs):
    env = {"MPIFLOW_HOME": str(folder / "home"), "MPIFLOW_KFP_RUN_URL": "https://kfp.example/#/runs/details/{id}"}
    with served(folder, "ui", "--local", "--no-browser", env=env) as api:
        yield api
        assert "Traceback" not in api.log.read_text()
