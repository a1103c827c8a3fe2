"""Which runs a listing, or a cancel or deletion in bulk, is about."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple, Self, TypedDict, Unpack

from mpiflow.errors import BadInput
from mpiflow.job.units import parse_age, quoted
from mpiflow.model.record import Record
from mpiflow.model.status import Phase

ME = "me"
_PHASES = {
    **{phase.lower(): {phase} for phase in Phase},
    "canceled": {Phase.CANCELLED},
    "live": {phase for phase in Phase if not phase.final},
    "ended": {phase for phase in Phase if phase.final},
}
_LABEL = re.compile(r"!\s*(?P<absent>\w[\w./-]*)|(?P<key>\w[\w./-]*)(?:\s*(?P<operator>!=|==?)\s*(?P<value>[\w.-]+))?")


class Filters(TypedDict, total=False):
    """A run must meet all that are given."""

    labels: Mapping[str, str] | Iterable[str] | str | None
    phase: Iterable[str] | str | None
    older_than: timedelta | str | None
    newer_than: timedelta | str | None
    job: str | None
    owner: str | None


class _Label(NamedTuple):
    key: str
    value: str | None
    """None for any value."""
    wanted: bool

    def met_by(self, labels: Mapping[str, str]) -> bool:
        return (self.key in labels and self.value in (None, labels[self.key])) == self.wanted


@dataclass(frozen=True)
class RunFilter:
    labels: tuple[_Label, ...] = ()
    phases: frozenset[Phase] | None = None
    older_than: timedelta | None = None
    newer_than: timedelta | None = None
    job: str | None = None
    owner: str | None = None

    @classmethod
    def parse(cls, **filters: Unpack[Filters]) -> Self:
        """An empty filter is refused: it may come from an unset shell variable, and must not select every run."""
        if unknown := filters.keys() - Filters.__annotations__.keys():
            raise BadInput(f"{min(unknown)} is not a filter. Use {', '.join(Filters.__annotations__)}.")
        if empty := [name for name, value in filters.items() if value in ("", {}, [], (), set())]:
            raise BadInput(f"The filter {empty[0].replace('_', '-')} is empty. Give it a value, or leave it out.")
        labels, phase = filters.get("labels"), filters.get("phase")
        if isinstance(labels, Mapping):
            labels = [f"{key}={value}" for key, value in labels.items()]
        older, newer = _age("older-than", filters.get("older_than")), _age("newer-than", filters.get("newer_than"))
        if older is not None and newer is not None and older >= newer:
            raise BadInput("No run can be both that old and that new. Swap older-than and newer-than.")
        return cls(
            tuple(map(_label, _items(labels or ()))),
            None if phase is None else frozenset(each for word in _items(phase) for each in _phases(word)),
            older,
            newer,
            filters.get("job"),
            filters.get("owner"),
        )

    def matches(self, record: Record, now: datetime) -> bool:
        """As in pruning, an ended run's age counts from its end, so that a long training is not old as it ends."""
        retries = (after.time for before, after in pairwise(record.history) if before.phase.final)
        since = record.history[-1].time if record.phase.final else max(retries, default=record.created)
        age = max(now - since, timedelta())
        return (
            (self.phases is None or record.phase in self.phases)
            and all(label.met_by(record.job.labels) for label in self.labels)
            and (self.older_than is None or age >= self.older_than)
            and (self.newer_than is None or age < self.newer_than)
            and self.job in (None, record.job.name)
            and self.owner in (None, record.submitted_by, short_name(record.submitted_by))
        )


def short_name(user: str) -> str:
    """A service account without its prefix and its namespace."""
    return user.rpartition(":")[2] if user.startswith("system:serviceaccount:") else user


def _items(texts: Iterable[str] | str) -> list[str]:
    return [item.strip() for text in ([texts] if isinstance(texts, str) else texts) for item in text.split(",")]


def _label(text: str) -> _Label:
    if not (match := _LABEL.fullmatch(text)):
        raise BadInput(f"{quoted(text)} does not select by a label. Write KEY=VALUE, KEY!=VALUE, KEY or !KEY.")
    return _Label(match["absent"] or match["key"], match["value"], not match["absent"] and match["operator"] != "!=")


def _phases(word: str) -> set[Phase]:
    if word.lower() not in _PHASES:
        raise BadInput(f"{quoted(word)} is not a phase. Use {', '.join(Phase)}, live or ended.")
    return _PHASES[word.lower()]


def _age(name: str, value: timedelta | str | None) -> timedelta | None:
    try:
        return None if value is None else parse_age(value)
    except ValueError as error:
        raise BadInput(f"{name}: {error}") from None
