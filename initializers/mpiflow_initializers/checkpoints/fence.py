"""Stops the ranks of an attempt that is over, if their node is cut off from the cluster and still has the volume."""

import json
import time
from contextlib import suppress
from pathlib import Path

from mpiflow_initializers import workspace
from mpiflow_initializers.files import refresh, write_atomic
from mpiflow_initializers.tasks.spec import Task


def fence(task: Task, attempt: int) -> None:
    """Their agent stops them once it sees an outcome. The launcher's state says if any may be left, and how long."""
    outcome = Path(task.workspace, workspace.outcome_file(task.run, attempt, task.incarnation))
    refresh(outcome.parent)
    try:
        seconds = json.loads(outcome.with_name("state.json").read_bytes()).get("fence")
    except (OSError, ValueError):
        return
    if seconds:
        with suppress(OSError):  # On a full volume, what is there must still be collected.
            if not outcome.exists():
                write_atomic(outcome, b"failed\n")
        time.sleep(seconds)
