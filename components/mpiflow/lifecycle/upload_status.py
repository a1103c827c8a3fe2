"""Warnings about a run's checkpoints, from the uploader's output and from resume events. Pure."""

from collections.abc import Iterable
from datetime import datetime

from mpiflow.launch.events import Event
from mpiflow.model.record import UPLOADS_FAIL, Record
from mpiflow_initializers.tasks import spec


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
