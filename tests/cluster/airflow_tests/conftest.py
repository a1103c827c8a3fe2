import pytest

from support import airflow_home

airflow_home.configure()


@pytest.fixture(scope="session")
def dags():
    return airflow_home.Dags()
