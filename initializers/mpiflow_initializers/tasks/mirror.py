"""The `mirror` operation: `mpiflow mirror` in a helper pod."""

from pathlib import Path
from typing import Any

from mpiflow_initializers import workspace
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.mirrors.seed import MirrorWriter, mirrors_file
from mpiflow_initializers.progress import note
from mpiflow_initializers.staging.globs import Globs
from mpiflow_initializers.tasks.spec import Task

_MAX_LISTED = 10
"""A task's result must fit a pod's termination message."""


def run_task(task: Task) -> dict[str, Any]:
    """Takes `sources`, `to`, and optionally `include` and `exclude`. The task's secret is used for both ends."""
    arguments, credentials = task.arguments, Credentials.for_task(task)
    if not (isinstance(arguments.get("sources"), list) and arguments["sources"] and arguments.get("to")):
        raise BadInput("Mirroring needs `sources`, a list of URIs, and `to`, a bucket or a folder.")
    selection = Globs(arguments.get("include") or (), arguments.get("exclude") or ())
    scratch = Path(task.workspace, workspace.STAGING) if task.workspace else None
    writer = MirrorWriter(arguments["to"], credentials, credentials, scratch=scratch)
    copies = []
    for copy in writer.copy(arguments["sources"], selection):
        note(str(copy))
        copies.append(copy)
    listed = copies[:_MAX_LISTED]
    mirrored = [{"source": copy.source, "digest": copy.digest} for copy in listed]
    return {"to": writer.uri, "count": len(copies), "mirrored": mirrored, "mirrors_file": mirrors_file(listed)}
