"""What the cluster and mpiflow have noted about a run, beside its phases."""

from datetime import datetime
from typing import Literal

from mpiflow.model.record import Record
from mpiflow.model.status import Data


class Event(Data, frozen=True):
    time: datetime
    attempt: int
    type: Literal["normal", "warning"]
    source: str
    reason: str
    message: str
    subject: str = ""
    worker: int | None = None
    node: str | None = None


def events_of(record: Record) -> list[Event]:
    """Oldest first. Waiting in a queue is normal, and any other fact is in the run's way."""
    facts = [
        Event.from_known(
            dict(fact)
            | {
                "time": fact.time or attempt.ended or attempt.launched or attempt.not_before,
                "attempt": attempt.number,
                "type": "normal" if fact.reason in ("Pending", "AdmissionCheck", "cancelled") else "warning",
            }
        )
        for attempt in record.attempts
        for fact in attempt.facts
    ]
    notes = [
        Event(
            time=note.time,
            attempt=note.attempt,
            type="warning" if note.text.startswith("warning") else "normal",
            source="mpiflow",
            reason="Note",
            message=note.text,
        )
        for note in record.notes
    ]
    return sorted([*facts, *notes], key=lambda event: event.time)
