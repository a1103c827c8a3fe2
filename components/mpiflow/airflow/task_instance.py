"""A task instance's address, state and folder."""

import os
from contextlib import AbstractContextManager, chdir, nullcontext, suppress
from typing import Any

from mpiflow.airflow.compat import exceptions, get_current_context, task_states


def address(ti: Any) -> dict[str, Any]:
    """The fields that identify a task instance in Airflow's database. `map_index` is -1 if the task is not mapped."""
    index = -1 if ti.map_index is None else ti.map_index
    return {"dag_id": ti.dag_id, "run_id": ti.run_id, "task_id": ti.task_id, "map_index": index}


def in_dag_folder() -> AbstractContextManager[None]:
    """Within a task, makes relative paths start at its DAG's folder. A zipped DAG has none."""
    with suppress(RuntimeError, exceptions.AirflowException):
        if (dag := get_current_context()["task"].dag) and os.path.isdir(dag.folder):
            return chdir(dag.folder)
    return nullcontext()


def current_state(ti: Any) -> str | None:
    """The task's state in Airflow's database, which distinguishes a user's action from a process shutting down."""
    return next((state for _, state in task_states(ti, [ti.task_id], address(ti)["map_index"])), None)


def failed_tasks(ti: Any, task_ids: list[str]) -> list[str]:
    """Those of `task_ids` that failed or could not start in this DAG run. A mapped task checks only its own index."""
    if not task_ids:
        return []
    index = address(ti)["map_index"]
    states = task_states(ti, task_ids, index if index >= 0 else None)
    return sorted({task for task, state in states if state in ("failed", "upstream_failed")})
