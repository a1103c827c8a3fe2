"""Maps a task instance to its run, across retries and clears."""

import secrets
from typing import Any

from mpiflow.airflow.compat import Context, try_id
from mpiflow.airflow.links import report_url
from mpiflow.airflow.task_instance import current_state
from mpiflow.airflow.task_state import task_state

_STATE_KEY = "mpiflow"
_STATE_VERSION = 1


class TaskTry:
    """One try of a task. The run's key is kept in the task's state, which survives retries and clears.

    A key has a random suffix, so a recreated DAG run, or the same DAG in another Airflow, never adopts an old run.
    It is stored before it is used, so a crash cannot cause a second job.
    """

    def __init__(self, context: Context, *, resumed: bool = False) -> None:
        self._ti = ti = context["ti"]
        self._store = task_state(context, _STATE_KEY)
        stored = self._store.get() if resumed else self._store.of_earlier_tries()
        self._state: dict[str, Any] = stored if isinstance(stored, dict) else {}
        self.key: str | None = self._state.get("key")
        self.job_name: str | None = self._state.get("job")
        # A clear sets max_tries to the tries so far plus `retries`. A retry changes neither.
        self._clears = [ti.max_tries, context["task"].retries]
        self.cleared_after_success = bool(self._state.get("succeeded_at", self._clears) != self._clears)
        self.was_cleared = bool(ti.max_tries > (context["task"].retries or 0))
        self.owner = f"{try_id(context)}/{ti.try_number}"
        self.is_last = ti.try_number > ti.max_tries
        self._task = {"dag": ti.dag_id, "dag_run": ti.run_id, "task": ti.task_id}
        if ti.map_index is not None and ti.map_index >= 0:
            self._task["map_index"] = str(ti.map_index)

    @property
    def origin(self) -> dict[str, str]:
        link = report_url(self._ti)
        return self._task | ({} if link.startswith("/") else {"report": link})

    def new_key(self, job_name: str) -> str:
        key = "/".join([*self._task.values(), secrets.token_hex(8)])
        self.key, self.job_name = key, job_name
        self._save({"key": key, "job": job_name})
        return key

    def record_success(self) -> None:
        self._save(self._state | {"succeeded_at": self._clears})
        self._store.delete_on_success()

    def will_be_retried(self) -> bool:
        """After SIGTERM: true if only the worker is shutting down, and another try will follow."""
        if self.is_last:
            return False
        try:
            return current_state(self._ti) == "running"
        except Exception:
            return True  # Airflow stops a task that cannot reach it, and retries it. The lease covers a wrong guess.

    def _save(self, state: dict[str, Any]) -> None:
        self._state = state | {"version": _STATE_VERSION}
        self._store.set(self._state)
