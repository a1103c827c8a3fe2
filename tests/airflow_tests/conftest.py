import os

import pytest

from support import airflow_home

HOME = airflow_home.configure()
os.environ["MPIFLOW_HOME"] = str(HOME / "mpiflow")


@pytest.fixture(scope="session")
def home():
    return HOME


@pytest.fixture(scope="session")
def dags():
    return airflow_home.Dags()


@pytest.fixture(scope="session")
def runs():
    """A client on the runs that Airflow's tasks make."""
    from mpiflow import Client

    client = Client.local(HOME / "mpiflow")
    yield client
    for status in client.list():
        if not status.phase.final:
            client.get(status.run).cancel("the tests are over")
