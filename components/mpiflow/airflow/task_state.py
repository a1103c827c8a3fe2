"""A value that a task instance keeps across retries, clears and reschedules, all of which wipe its XComs."""

import hashlib
import json
from typing import Any

from mpiflow.airflow import compat
from mpiflow.airflow.compat import Context, Variable
from mpiflow.airflow.task_instance import address
from mpiflow.errors import MpiflowError


def task_state(context: Context, name: str) -> "VariableState":
    return (StoreState if compat.HAS_TASK_STATE_STORE else VariableState)(context, name)


class VariableState:
    """Before Airflow 3.3, a Variable. It would outlive the DAG run, so it is deleted once the task has succeeded."""

    def __init__(self, context: Context, name: str) -> None:
        self._context, self._name = context, name
        self._task = json.dumps(address(context["ti"]))
        self._variable = f"{name}_{hashlib.sha256(self._task.encode()).hexdigest()[:32]}"

    def get(self) -> Any:
        return Variable.get(self._variable, None, deserialize_json=True)

    def of_earlier_tries(self) -> Any:
        """What a first try finds is from a deleted DAG run with the same id."""
        return self.get() if self._context["ti"].try_number > 1 else None

    def set(self, value: dict[str, Any]) -> None:
        description = f"mpiflow's state for {self._task}. Deleted when that task succeeds."
        Variable.set(self._variable, value, description, serialize_json=True)
        if self.get() != value:  # Airflow 3 only logs a write that failed.
            raise MpiflowError(f"Airflow did not store the Variable {self._variable}. Let tasks write Variables.")

    def delete_on_success(self) -> None:
        """Not at once: if the worker dies before it has reported the success, the retry needs the value."""
        compat.add_success_callback(self._context["ti"].task, lambda _: Variable.delete(self._variable))


class StoreState(VariableState):
    """An entry in the task state store, which is deleted with the DAG run."""

    def get(self) -> Any:
        return self._context["task_state_store"].get(self._name)

    def of_earlier_tries(self) -> Any:
        """They may have run before Airflow was upgraded to 3.3."""
        if not (value := self.get()) and (value := VariableState(self._context, self._name).of_earlier_tries()):
            self.set(value)
            Variable.delete(self._variable)
        return value

    def set(self, value: dict[str, Any]) -> None:
        from airflow.sdk.execution_time.context import NEVER_EXPIRE

        self._context["task_state_store"].set(self._name, value, retention=NEVER_EXPIRE)

    def delete_on_success(self) -> None:
        pass
