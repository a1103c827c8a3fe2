"""The `register` operation: makes a model a version in a registry, unless it is one already."""

import json
from typing import Any

from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.registries import kubeflow, mlflow
from mpiflow_initializers.registries.version import Version
from mpiflow_initializers.retries import retrying
from mpiflow_initializers.tasks.spec import Task

_REGISTRIES = {"kubeflow": kubeflow.register, "mlflow": mlflow.register}


def run_task(task: Task) -> dict[str, Any]:
    """The version comes as JSON text, so that a backend does not take its pvc:// URI for a folder to mount."""
    register, credentials = _REGISTRIES[task.arguments["kind"]], Credentials.for_task(task)
    version = Version(**json.loads(task.arguments["version"]))
    registered = retrying(lambda: register(task.arguments["to"], version, credentials))
    return registered._asdict() | {"request": task.arguments["request"]}
