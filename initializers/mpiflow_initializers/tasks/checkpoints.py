"""A run's checkpoint tasks: `restore`, `resume`, `upload` and `collect`."""

from pathlib import Path
from typing import Any

from mpiflow_initializers import files, workspace
from mpiflow_initializers.checkpoints import task_result
from mpiflow_initializers.checkpoints.fence import fence
from mpiflow_initializers.checkpoints.resume import resume_task
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.tasks.spec import Task


def run_task(task: Task) -> dict[str, Any]:
    try:
        return _run(task, Volume(Path(task.workspace, workspace.checkpoints(task.run)), task.world_size))
    except OSError as error:
        raise files.explain(error) from error


def _run(task: Task, volume: Volume) -> dict[str, Any]:
    if task.kind != "collect":  # It refreshes the run's whole folder below.
        files.refresh_all(volume.folder)
    if task.kind == "resume":
        return {"checkpoint": resume_task.resume(task, volume)}

    # Imported late: `resume` runs before every start of the ranks, and seldom needs the transfer code.
    from mpiflow_initializers.checkpoints.collect import collect_task
    from mpiflow_initializers.checkpoints.resume import restore_task
    from mpiflow_initializers.checkpoints.upload import watch

    if task.kind == "restore":
        fence(task, task.attempt - 1)
        restored = restore_task.restore(task, volume)
        damaged = {"damaged": task_result.shorten(restored.damaged)} if restored.damaged else {}
        return {"checkpoint": restored.save.path if restored.save else None} | damaged
    if task.kind in ("upload", "collect"):
        task = watch.watch(task, volume) if task.kind == "upload" else task
        fence(task, task.attempt)
        files.refresh_all(volume.folder.parent)
        return collect_task.collect(task, volume)
    raise BadInput(f"{task.kind} is not a checkpoint task.")
