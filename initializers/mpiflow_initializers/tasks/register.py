"""The `register` operation: makes a model a version in a registry, unless it is one already.

`register.reach` only reads from the registry, for `doctor`, and returns `problem`, or null.
"""

import json
from typing import Any

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.registries import kubeflow, mlflow
from mpiflow_initializers.registries.version import Version
from mpiflow_initializers.retries import retrying
from mpiflow_initializers.tasks.spec import Task

_REGISTRIES = {"kubeflow": kubeflow.register, "mlflow": mlflow.register}
_REACH = {"kubeflow": kubeflow.reach, "mlflow": mlflow.reach}


def run_task(task: Task) -> dict[str, Any]:
    """The version comes as JSON text, so that a backend does not take its pvc:// URI for a folder to mount."""
    kind, url, credentials = task.arguments["kind"], task.arguments["to"], Credentials.for_task(task)
    if task.operation == "register.reach":
        try:
            _REACH[kind](url, credentials)
        except MpiflowError as error:
            return {"problem": str(error)}
        return {"problem": None}
    version = Version(**json.loads(task.arguments["version"]))
    registered = retrying(lambda: _REGISTRIES[kind](url, version, credentials))
    return registered._asdict() | {"request": task.arguments["request"]}
