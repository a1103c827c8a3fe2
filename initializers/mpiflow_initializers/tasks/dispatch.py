"""Which module runs which task.

To add one, write a module in this package with `run_task(task) -> dict`, and list it in `OPERATIONS`. A client runs it
with `Client.call`. A new kind also changes the task format in `spec`, so it is only for a step of every run.
"""

from importlib import import_module
from typing import Any

from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.tasks.spec import Task

_CHECKPOINT_KINDS = ("restore", "resume", "upload", "collect")
OPERATIONS = ("mirror", "pointer", "prune", "reach", "register", "serve", "track", "webhook")
"""For the kind `call`. An operation's name, up to its first dot, is that of its module."""


def run_task(task: Task) -> dict[str, Any]:
    """Imports only the task's own module, so that a pod starts quickly."""
    if task.kind == "call":
        if (module := task.operation.partition(".")[0]) not in OPERATIONS:
            raise BadInput(f"There is no operation {task.operation!r}. Is the helper image as new as the client?")
    elif task.kind in ("stage", "install"):
        module = task.kind
    elif task.kind in _CHECKPOINT_KINDS:
        module = "checkpoints"
    else:
        raise BadInput(f"There is no task kind {task.kind!r}. Is the helper image as new as the client?")
    return dict(import_module(f"{__package__}.{module}").run_task(task))
