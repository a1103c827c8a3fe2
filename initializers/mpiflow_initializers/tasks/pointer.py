"""The `pointer.*` operations, which read and change a model pointer."""

from typing import Any

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.models.pointer import operate
from mpiflow_initializers.tasks.spec import Task


def run_task(task: Task) -> dict[str, Any]:
    return operate(task.operation, task.arguments, Credentials.for_task(task))
