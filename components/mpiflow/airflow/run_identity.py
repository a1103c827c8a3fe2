"""Which run belongs to a task instance, through its retries and clears."""

import secrets
from typing import Any, Protocol

from airflow.sdk import Context
from airflow.sdk.execution_time.context import NEVER_EXPIRE
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from mpiflow.airflow.links import report_url

_STATE_KEY = "mpiflow"
_STATE_VERSION = 1


class TaskIdentity(Protocol):
    """What a task instance has both on a worker and in the triggerer."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int | None


def state_in_airflow(ti: TaskIdentity) -> str | None:
    """The task's state in Airflow's database now, which tells a person's decision from a process's shutdown."""
    index = -1 if ti.map_index is None else ti.map_index
    states = RuntimeTaskInstance.get_task_states(
        dag_id=ti.dag_id, task_ids=[ti.task_id], run_ids=[ti.run_id], map_index=index
    )
    return next(iter(states.get(ti.run_id, {}).values()), None)


def failed_tasks(ti: TaskIdentity, task_ids: list[str]) -> list[str]:
    """Those that have failed in this DAG run, or could not start. A mapped task looks only at its own index."""
    if not task_ids:
        return []
    index = ti.map_index if ti.map_index is not None and ti.map_index >= 0 else None
    states = RuntimeTaskInstance.get_task_states(
        dag_id=ti.dag_id, task_ids=task_ids, run_ids=[ti.run_id], map_index=index
    )
    return sorted(task for task, state in states.get(ti.run_id, {}).items() if state in ("failed", "upstream_failed"))


class Try:
    """One try of a task. Its key lives in the task state store, which outlasts both retries and clears.

    A key ends in random text, so a DAG run that is deleted and made again, or the same DAG in another Airflow,
    never takes an old run for its own. It is stored before it is used, so no crash can start a second job.
    """

    def __init__(self, context: Context) -> None:
        self._ti = ti = context["ti"]
        self._store = context["task_state_store"]
        stored = self._store.get(_STATE_KEY)
        self._state: dict[str, Any] = stored if isinstance(stored, dict) else {}
        # A clear sets max_tries to the tries so far plus `retries`. A retry changes neither.
        self._clears = [ti.max_tries, context["task"].retries]
        self.owner = f"{ti.id}/{ti.try_number}"
        self.is_last = ti.try_number > ti.max_tries
        self._task = {"dag": ti.dag_id, "dag_run": ti.run_id, "task": ti.task_id}
        if ti.map_index is not None and ti.map_index >= 0:
            self._task["map_index"] = str(ti.map_index)

    @property
    def origin(self) -> dict[str, str]:
        link = report_url(self._ti)
        return self._task | ({} if link.startswith("/") else {"report": link})

    @property
    def key(self) -> str | None:
        return self._state.get("key")

    @property
    def job_name(self) -> str | None:
        return self._state.get("job")

    @property
    def cleared_after_success(self) -> bool:
        return bool(self._state.get("succeeded_at", self._clears) != self._clears)

    def new_key(self, job_name: str) -> str:
        key = "/".join([*self._task.values(), secrets.token_hex(8)])
        self._save({"key": key, "job": job_name})
        return key

    def note_success(self) -> None:
        self._save(self._state | {"succeeded_at": self._clears})

    def will_be_retried(self) -> bool:
        """After SIGTERM: true if only the worker is going away, and another try will follow."""
        if self.is_last:
            return False
        try:
            return state_in_airflow(self._ti) == "running"
        except Exception:
            return True  # Airflow stops a task that cannot reach it, and retries it. The lease covers a wrong guess.

    def _save(self, state: dict[str, Any]) -> None:
        self._state = state | {"version": _STATE_VERSION}
        self._store.set(_STATE_KEY, self._state, retention=NEVER_EXPIRE)
