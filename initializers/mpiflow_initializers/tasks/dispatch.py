"""Which module runs which task.

To add one, write a module in this package with `run_task(task) -> dict`, and list it in `OPERATIONS`. A client runs it
with `Client.call`. A new kind also changes the task format in `spec`, so it is only for a step of every run.
"""

from importlib import import_module
from typing import Any

from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.tasks.spec import Task

KINDS = {
    "stage": "stage",
    "restore": "checkpoints",
    "resume": "checkpoints",
    "upload": "checkpoints",
    "collect": "checkpoints",
}
OPERATIONS = {
    "mirror": "mirror",
    "pointer": "pointer",
    "prune": "prune",
    "reach": "reach",
    "webhook": "webhook",
}
"""For the kind `call`, by the operation's name up to its first dot."""


def run_task(task: Task) -> dict[str, Any]:
    """Imports only the task's own module, so that a pod starts quickly."""
    if task.kind == "call":
        module, name = OPERATIONS.get(task.operation.partition(".")[0]), f"operation {task.operation!r}"
    else:
        module, name = KINDS.get(task.kind), f"task kind {task.kind!r}"
    if module is None:
        raise BadInput(f"There is no {name}. Is the helper image as new as the client?")
    return dict(import_module(f"{__package__}.{module}").run_task(task))
