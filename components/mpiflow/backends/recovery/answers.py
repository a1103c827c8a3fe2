"""The questions of a launcher.

resume  Choose the checkpoint. Gives `checkpoint`, `saved` and `skipped`, or `error`.
decide  From `job`, a failed start's `lines` and the launcher's `state`: gives `restart`, and if that is true, how.
event_files  From TensorBoard's `files` and a `cursor`: gives the new `lines` of metrics, and the next `cursor`.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from mpiflow_initializers import files, workspace
from mpiflow_initializers.__main__ import parse_task
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.tasks.checkpoints import run_task
from mpiflow_initializers.tasks.spec import Task


def answer(question: dict[str, Any], task: str, *, local: bool) -> dict[str, Any]:
    """A job with no workspace has no task, and no checkpoints."""
    parsed = parse_task(task) if task else None
    if question["kind"] == "decide":
        return _decide(question, _newest_checkpoint(parsed) if parsed else "", local=local)
    if question["kind"] == "event_files" and parsed:
        from mpiflow_initializers.tensorboard.lines import read_lines  # Slow to import.

        run = Path(parsed.workspace, workspace.RUNS, parsed.run)
        return read_lines(run, question["files"], question["cursor"], last=question["last"])
    try:
        return _resume(parsed) if parsed else {"checkpoint": "", "saved": None, "skipped": []}
    except MpiflowError as error:
        return {"error": " ".join(str(error).split())}


def _volume(task: Task) -> Volume:
    return Volume(Path(task.workspace, workspace.checkpoints(task.run)), task.world_size)


def _resume(task: Task) -> dict[str, Any]:
    run_task(task)
    file = Path(task.workspace, workspace.resume_file(task.run, task.attempt, task.incarnation))
    name, *skipped = file.read_text(errors="surrogateescape").splitlines()
    return {"checkpoint": name, "saved": _volume(task).journal.start().resumed_time / 1e9, "skipped": skipped}


def _newest_checkpoint(task: Task) -> str:
    """Changes only when the ranks finish a save. It changes nothing itself, since the attempt may end here."""
    files.refresh_all(_volume(task).folder)
    with suppress(OSError):
        for save in selection.resumable(series_of(_volume(task).scan().parts)):
            return f"{save.path} {save.written}"
    return ""


def _decide(question: dict[str, Any], checkpoint: str, *, local: bool) -> dict[str, Any]:
    # Imported late: they are slow to load, and most starts follow no fault.
    from datetime import UTC, datetime

    from mpiflow.diagnosis import diagnose, restart_in_place
    from mpiflow.job import MPIJob
    from mpiflow.model.record import Attempt, Record
    from mpiflow.model.status import LogLine

    job, state, now = MPIJob.model_validate(question["job"]), question["state"], datetime.now(UTC)
    record = Record.model_construct(
        id=job.name,
        key="",
        job=job,
        created=now,
        context={"backend": "local" if local else "kubernetes"},
        history=(),
        attempts=(Attempt.model_construct(number=1, not_before=now),),
        restarts=state["restarts"],
    )
    diagnosis = diagnose(record, (LogLine(time, 1, rank, text) for time, rank, text in question["lines"]))
    repeats = state["repeats"] + 1 if checkpoint == state["checkpoint"] else 0
    if not (restart := restart_in_place(record, diagnosis, repeats)):
        return {"restart": False}
    return {
        "restart": True,
        "wait": restart.wait.total_seconds(),
        "replace": restart.new_pod,
        "checkpoint": checkpoint,
        "repeats": repeats,
        **{name: getattr(diagnosis, name) for name in ("kind", "rank", "worker", "summary")},
    }
