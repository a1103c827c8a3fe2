"""The task state that each release left in Airflow's database."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from mpiflow.airflow.compat import HAS_TASK_STATE_STORE
from mpiflow.airflow.run_identity import TaskTry

RELEASES = sorted(Path(__file__).parents[1].glob("compatibility/samples/*"))


pytestmark = pytest.mark.skipif(not HAS_TASK_STATE_STORE, reason="This Airflow has no task state store.")


@pytest.mark.parametrize("samples", RELEASES, ids=lambda path: path.name)
@pytest.mark.parametrize("clears", [0, 1])
def test_a_task_finds_its_run_and_knows_of_a_clear(samples, clears):
    stored = json.loads((samples / "airflow-task-state.json").read_text())
    task = {"dag_id": "d", "run_id": "r", "task_id": "t", "map_index": -1}
    ti = SimpleNamespace(id=1, try_number=1 + clears, max_tries=clears, **task)

    found = TaskTry({"ti": ti, "task": SimpleNamespace(retries=0), "task_state_store": {"mpiflow": stored}})

    assert (found.key, found.job_name, found.cleared_after_success) == (stored["key"], "digits", bool(clears))
