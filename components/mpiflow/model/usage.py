"""GPU time as it is stored, apart from the runs so that it outlives them. Pure.

Each run has one sheet, which is made anew from its record and never added to, so writing it twice counts nothing twice.
Long after a run is deleted, its sheet is folded into a day's summary.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Self

from mpiflow.errors import LaterRelease, MpiflowError
from mpiflow.model.gpu_policy import Prices
from mpiflow.model.status import Data

USAGE_VERSION = 1
MAX_STRETCHES = 1000
PRICES = "prices"
"""The name of the sheet that has a copy of the site's prices, for those who may not read its settings."""


class Stretch(Data, frozen=True):
    """GPU time that was used evenly between two times."""

    start: datetime
    end: datetime
    user: str = ""
    queue: str = ""
    gpu_type: str = ""
    gpu_seconds: float
    useful_seconds: float

    def within(self, since: datetime, until: datetime) -> Self | None:
        if since <= self.start < until and self.end <= until:
            return self
        start, end = max(self.start, since), min(self.end, until)
        if start >= end:
            return None
        share = (end - start) / (self.end - self.start)
        amounts = {"gpu_seconds": self.gpu_seconds * share, "useful_seconds": self.useful_seconds * share}
        return self.model_copy(update={"start": start, "end": end, **amounts})


class Sheet(Data, frozen=True):
    """A run's GPU time, a day's summary of deleted runs, or the prices."""

    version: int = USAGE_VERSION
    stretches: tuple[Stretch, ...] = ()

    run: str = ""
    uid: str = ""
    revision: int = 0
    """Orders the states of the run with that `uid`."""
    unsaved_since: datetime | None = None
    """A live run has no checkpoint of its work since then, so deleting it wastes that."""
    deleted: datetime | None = None

    folded: tuple[str, ...] = ()
    """In a summary: the sheets that it includes, and that may not have been removed yet."""
    prices: Prices | None = None

    @classmethod
    def parse(cls, text: str | bytes, name: str) -> Self:
        try:
            if (document := json.loads(text))["version"] > USAGE_VERSION:
                raise LaterRelease(f"The usage sheet {name} is from a later release. Upgrade mpiflow to count it.")
            return cls.model_validate(document)
        except (ValueError, LookupError, TypeError):
            raise MpiflowError(f"The usage sheet {name} is damaged. Restore it from a backup, or remove it.") from None

    def to_json(self) -> str:
        return json.dumps({"version": self.version} | self.model_dump(mode="json", exclude_defaults=True))

    @property
    def end(self) -> datetime:
        return max((each.end for each in self.stretches), default=datetime.fromtimestamp(0, UTC))

    def closed(self, deleted: datetime) -> Self:
        """The sheet of a run that has been deleted. A live one counts as cancelled."""
        lost = self.unsaved_since
        stretches = (
            each.model_copy(update={"useful_seconds": 0.0}) if lost and each.start >= lost else each
            for each in self.stretches
        )
        return self.model_copy(update={"stretches": tuple(stretches), "unsaved_since": None, "deleted": deleted})

    def supersedes(self, stored: "Sheet") -> bool:
        """A deposed controller may bring an old state of a run, with a new time, and must not undo anything."""
        if self.uid != stored.uid:  # It was restored from a backup.
            return not self.deleted
        if self.revision != stored.revision:
            return self.revision > stored.revision and bool(self.deleted or not stored.deleted)
        return not stored.deleted and (bool(self.deleted) or self.end > stored.end)


@dataclass
class Book:
    """All that a namespace has used."""

    namespace: str
    sheets: dict[str, Sheet] = field(default_factory=dict)
    prices: Prices = field(default_factory=Prices)
    warnings: list[str] = field(default_factory=list)

    def stretches(self) -> Iterator[Stretch]:
        folded = folded_names(self.sheets)
        return (each for name, sheet in self.sheets.items() if name not in folded for each in sheet.stretches)


def folded_names(sheets: Mapping[str, Sheet]) -> set[str]:
    return {name for sheet in sheets.values() for name in sheet.folded}


def bounded(stretches: Sequence[Stretch]) -> tuple[Stretch, ...]:
    return tuple(stretches) if len(stretches) <= MAX_STRETCHES else by_day(stretches)


def by_day(stretches: Sequence[Stretch]) -> tuple[Stretch, ...]:
    """The same totals, in one stretch for each payer and day in UTC; or for each payer, if those would be too many."""
    daily = _merged((each.start.astimezone(UTC).date(), each) for whole in stretches for each in _days(whole))
    return daily if len(daily) <= MAX_STRETCHES else _merged((None, each) for each in daily)


def _days(stretch: Stretch) -> Iterator[Stretch]:
    midnight = stretch.start.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    while midnight <= stretch.end:
        if part := stretch.within(midnight, midnight := midnight + timedelta(days=1)):
            yield part


def _merged(stretches: Iterable[tuple[object, Stretch]]) -> tuple[Stretch, ...]:
    groups = defaultdict(list)
    for period, each in stretches:
        groups[period, each.user, each.queue, each.gpu_type].append(each)
    return tuple(
        group[0].model_copy(
            update={
                "start": min(each.start for each in group),
                "end": max(each.end for each in group),
                "gpu_seconds": sum(each.gpu_seconds for each in group),
                "useful_seconds": sum(each.useful_seconds for each in group),
            }
        )
        for group in groups.values()
    )
