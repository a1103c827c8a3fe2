"""A run's checkpoint tasks. What needs a store is loaded only if there is one."""

import os
import time
from pathlib import Path
from typing import Any

from mpiflow_initializers import files, workspace
from mpiflow_initializers.checkpoints import metrics, result
from mpiflow_initializers.checkpoints.formats import read_json
from mpiflow_initializers.checkpoints.volume import Volume, reasons, stamps_of
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.progress import note
from mpiflow_initializers.tasks import Task

_LAST_UPLOAD_PAUSES = (5, 15, 60, 180, 300)
"""With no client alive nobody else will try again, so a follower sits out an outage of the store."""


def run_task(task: Task) -> dict[str, Any]:
    """Do a `restore`, `resume`, `follow` or `collect` task."""
    work = {"restore": _restore, "resume": _resume, "follow": _follow, "collect": _collect}.get(task.kind)
    if work is None:
        raise BadInput(f"{task.kind} is not a checkpoint task.")
    try:
        return work(task)
    except OSError as error:
        raise files.explain(error) from error


def _volume(task: Task) -> Volume:
    return Volume(Path(task.workspace, workspace.checkpoints(task.run)), task.world_size, finished=task.succeeded)


def _resume(task: Task) -> dict[str, Any]:
    """Choose the newest checkpoint on the volume that verifies. Newer, damaged ones are set aside."""
    chosen, passed = _volume(task).prepare_start()
    name = chosen.name if chosen else None
    lines = [name or "", *result.brief(reasons(passed))]
    file = Path(task.workspace, workspace.resume_file(task.run, task.attempt, task.series))
    files.write_atomic(file, os.fsencode("".join(f"{line}\n" for line in lines)))
    return {"checkpoint": name}


def _restore(task: Task) -> dict[str, Any]:
    from mpiflow_initializers.checkpoints import origins

    name, damaged = origins.bring_back(task, _volume(task))
    return {"checkpoint": name} | ({"damaged": result.brief(damaged)} if damaged else {})


def _follow(task: Task) -> dict[str, Any]:
    from mpiflow_initializers.checkpoints import runs

    ended = runs.follow(task, _volume(task))
    for pause in _LAST_UPLOAD_PAUSES:
        try:
            return _collect(ended)
        except BadInput:
            raise
        except MpiflowError as error:
            note(f"The last upload failed; trying again in {pause} s. {error}")
            time.sleep(pause)
    return _collect(ended)


def _collect(task: Task) -> dict[str, Any]:
    file = Path(task.workspace, workspace.output(task.run), "metrics.json")
    document = read_json(file) if task.succeeded else None
    final = metrics.flatten(document)
    if task.to:
        from mpiflow_initializers.checkpoints import runs

        found = runs.collect(task, _volume(task), final)
    else:
        found = _look(task, _volume(task))
    if task.succeeded and file.exists() and not isinstance(document, dict):
        found["skipped"].insert(0, "metrics.json: it does not hold a JSON object")
    found["checkpoint"] = found["checkpoints"][0]["uri"] if found["checkpoints"] else None
    return result.fitted(found | {"metrics": final}, task.best_metric)


def _look(task: Task, volume: Volume) -> dict[str, Any]:
    checkpoints, output, logs = volume.scan(), workspace.output(task.run), workspace.logs(task.run)
    root = Path(task.workspace)
    return {
        "checkpoints": [
            {"name": found.name, "step": found.step, "uri": str(workspace.checkpoints(task.run) / found.name)}
            for found in checkpoints
            if not found.problem
        ],
        "skipped": reasons(checkpoints),
        "model": str(output) if task.succeeded and stamps_of(root / output) else None,
        "model_digest": None,
        "logs": str(logs) if stamps_of(root / logs) else None,
    }
