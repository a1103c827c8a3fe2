"""A live run's checkpoints, and warnings about them, from the uploader's output and from resume events. Pure."""

from collections.abc import Callable, Iterable
from datetime import datetime

from mpiflow.launch.events import Event
from mpiflow.model.record import UPLOADS_FAIL, Record
from mpiflow.model.status import SavedCheckpoint
from mpiflow_initializers import workspace
from mpiflow_initializers.tasks import spec
from mpiflow_initializers.tasks.checkpoint_list import Listed


def failure_in(last_line: str) -> str | None:
    """Why a running task cannot upload, if it says so."""
    return last_line.removeprefix(spec.UPLOADS_FAIL) if last_line.startswith(spec.UPLOADS_FAIL) else None


def with_upload_state(record: Record, last_line: str, now: datetime) -> Record:
    """Keep the first error of an outage until a line shows that the store works again."""
    failure, known = failure_in(last_line), record.attempt.upload_error
    if failure and not known:
        return record.with_attempt(upload_error=failure).with_note(f"warning: {UPLOADS_FAIL}{failure}", now)
    if known and last_line.startswith(("Saved ", "Removed ", spec.UPLOADS_WORK)):
        return record.with_attempt(upload_error=None).with_note("Uploads to the store work again.", now)
    return record


def with_checkpoints(
    record: Record, listed: Iterable[Listed] | None, locate: Callable[[str | None, str], str]
) -> Record:
    """`listed` is None if the uploader's line had no list. `locate` gives the URI of a path in a workspace."""

    def saved(name: str, step: int | None, revision: int) -> SavedCheckpoint:
        if revision and (store := record.job.checkpoints.to):
            uri = f"{store.rstrip('/')}/{record.id}/checkpoints/{name}{f'.v{revision}' if revision > 1 else ''}"
        else:
            uri = locate(record.job.workspace, str(workspace.checkpoints(record.id) / name))
        return SavedCheckpoint(name=name, step=step, uri=uri, in_store=revision > 0)

    return record if listed is None else record.changed(live_checkpoints=tuple(saved(*each) for each in listed))


def warn_of_fresh_starts(record: Record, events: Iterable[Event]) -> Record:
    """Warn of each start that skipped every checkpoint. Its `skipped` events come just before its `resume` event."""
    skipped: list[str] = []
    for event in events:
        if event.name == "skipped":
            skipped.append(event.message)
            continue
        if event.name == "resume" and skipped and not event.fields.get("checkpoint"):
            why = "; ".join(skipped)
            record = record.with_warning(
                f"A restart found no checkpoint to resume from, though files were saved: {why}"
            )
        skipped = []
    return record
