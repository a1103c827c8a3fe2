"""Writes a namespace's usage sheets, and keeps them few. Two processes may do so at once, and either may die."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Protocol

from mpiflow.errors import Conflict
from mpiflow.model.usage import Sheet, by_day, folded_names

EXACT_FOR = timedelta(days=35)
"""How long a deleted run's sheet stays as it is, after its last GPU time."""
SETTLING = timedelta(days=1)
"""After a run's deletion, by when no process can still be about to write its sheet."""
KEEP = timedelta(days=800)


class Filed(NamedTuple):
    sheet: Sheet
    token: str
    """For compare-and-swap."""


class Sheets(Protocol):
    def get(self, name: str) -> Filed | None: ...

    def put(self, name: str, sheet: Sheet, token: str | None) -> None:
        """Raises `Conflict` unless the stored one has this token, or with None, unless there is none."""

    def remove(self, name: str, token: str) -> None:
        """Raises `Conflict` if it has changed."""


def write(sheets: Sheets, name: str, sheet: Sheet) -> None:
    """Stores a run's sheet, unless a newer one is there."""
    while True:
        stored = sheets.get(name)
        if not (sheet.supersedes(stored.sheet) if stored else sheet.stretches):
            return None
        with suppress(Conflict):
            return sheets.put(name, sheet, stored.token if stored else None)


def compact(sheets: Sheets, snapshot: Mapping[str, Filed], now: datetime) -> None:
    """Folds old sheets of deleted runs into a summary for the day on which they ended, and removes expired summaries.

    `snapshot` is all the sheets as they were at one moment. A summary names a sheet before that is removed, and is
    swapped only against the snapshot, so no sheet is folded twice.
    """
    due: defaultdict[str, dict[str, Filed]] = defaultdict(dict)
    for name, (sheet, token) in snapshot.items():
        if sheet.deleted and now - sheet.deleted > SETTLING and now - sheet.end > EXACT_FOR:
            due[f"day.{sheet.end.astimezone(UTC):%Y-%m-%d}"][name] = snapshot[name]
        elif name.startswith("day.") and not sheet.run:
            if sheet.folded:
                due.setdefault(name, {})
            elif now - sheet.end > KEEP:
                with suppress(Conflict):
                    sheets.remove(name, token)
    counted = folded_names({name: filed.sheet for name, filed in snapshot.items()})
    for day, runs in due.items():
        summary, day_token = snapshot.get(day) or (Sheet(), None)
        new = [each for name, filed in runs.items() if name not in counted for each in filed.sheet.stretches]
        names = tuple(sorted({*runs, *(name for name in summary.folded if name in snapshot)}))
        with suppress(Conflict):
            sheets.put(day, Sheet(stretches=by_day([*summary.stretches, *new]), folded=names), day_token)
            for name, filed in runs.items():
                sheets.remove(name, filed.token)
