"""A run's checkpoint tasks. What needs a store is loaded only by those that may use one."""

from pathlib import Path
from typing import Any

from mpiflow_initializers import files, workspace
from mpiflow_initializers.checkpoints import result, start
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.tasks import Task


def run_task(task: Task) -> dict[str, Any]:
    """Do a `restore`, `resume`, `follow` or `collect` task."""
    work = {"restore": _restore, "resume": _resume, "follow": _follow, "collect": _collect}.get(task.kind)
    if work is None:
        raise BadInput(f"{task.kind} is not a checkpoint task.")
    try:
        return work(task, Volume(Path(task.workspace, workspace.checkpoints(task.run)), task.world_size))
    except OSError as error:
        raise files.explain(error) from error


def _resume(task: Task, volume: Volume) -> dict[str, Any]:
    return {"checkpoint": start.resume(task, volume)}


def _restore(task: Task, volume: Volume) -> dict[str, Any]:
    from mpiflow_initializers.checkpoints import origins

    done = origins.restore(task, volume)
    damaged = {"damaged": result.brief(done.damaged)} if done.damaged else {}
    return {"checkpoint": done.save.path if done.save else None} | damaged


def _follow(task: Task, volume: Volume) -> dict[str, Any]:
    from mpiflow_initializers.checkpoints import follow

    return _collect(follow.follow(task, volume), volume)


def _collect(task: Task, volume: Volume) -> dict[str, Any]:
    from mpiflow_initializers.checkpoints import collect

    return collect.collect(task, volume)
