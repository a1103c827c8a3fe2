"""A run's checkpoint tasks. What needs a store is loaded only by those that may use one."""

from pathlib import Path
from typing import Any

from mpiflow_initializers import files, workspace
from mpiflow_initializers.checkpoints import task_result
from mpiflow_initializers.checkpoints.resume import resume_task
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.tasks.spec import Task


def run_task(task: Task) -> dict[str, Any]:
    """Do a `restore`, `resume`, `upload` or `collect` task."""
    work = {"restore": _restore, "resume": _resume, "upload": _upload, "collect": _collect}.get(task.kind)
    if work is None:
        raise BadInput(f"{task.kind} is not a checkpoint task.")
    try:
        return work(task, Volume(Path(task.workspace, workspace.checkpoints(task.run)), task.world_size))
    except OSError as error:
        raise files.explain(error) from error


def _resume(task: Task, volume: Volume) -> dict[str, Any]:
    return {"checkpoint": resume_task.resume(task, volume)}


def _restore(task: Task, volume: Volume) -> dict[str, Any]:
    from mpiflow_initializers.checkpoints.resume import restore_task

    done = restore_task.restore(task, volume)
    damaged = {"damaged": task_result.brief(done.damaged)} if done.damaged else {}
    return {"checkpoint": done.save.path if done.save else None} | damaged


def _upload(task: Task, volume: Volume) -> dict[str, Any]:
    from mpiflow_initializers.checkpoints.upload import watch

    return _collect(watch.watch(task, volume), volume)


def _collect(task: Task, volume: Volume) -> dict[str, Any]:
    from mpiflow_initializers.checkpoints.collect import collect_task

    return collect_task.collect(task, volume)
