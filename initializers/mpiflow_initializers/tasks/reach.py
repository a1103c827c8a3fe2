"""The `reach` operation: whether a job's input or store can be read from here. Nothing is transferred or written."""

import os
from pathlib import Path
from typing import Any

from mpiflow_initializers import locations
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.staging.stage import Request
from mpiflow_initializers.stores import open_store
from mpiflow_initializers.tasks.spec import Task

_MAX_PROBLEM_LENGTH = 600


def run_task(task: Task) -> dict[str, Any]:
    """Returns `problem`, or null. A `uri` that is `written` may be empty; any other is listed as for staging."""
    uri, credentials = task.arguments["uri"], Credentials.for_task(task)
    try:
        if task.arguments["written"]:
            open_store(uri, credentials).folders()
        else:
            request = Request(locations.parse(uri, credentials), credentials)
            request.try_places(lambda _, listing: Manifest((), listing.uri), avoid=Path(os.devnull))
    except MpiflowError as error:
        return {"problem": " ".join(str(error).split())[:_MAX_PROBLEM_LENGTH]}
    return {"problem": None}
