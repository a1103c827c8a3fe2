"""GPU-hours and their cost, by user, namespace or queue. docs/usage.md defines the figures."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

from mpiflow.client import Client
from mpiflow.errors import BadInput, Problem
from mpiflow.job.units import parse_duration, quoted
from mpiflow.model.gpu_policy import Prices
from mpiflow.model.status import Data
from mpiflow.model.usage import Book, Stretch

By = Literal["user", "namespace", "queue"]
When = str | timedelta | datetime

_MAX_WARNINGS = 20
_FORMULA = re.compile(r"(^|[,;\t\r\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
"""Where a spreadsheet could begin a formula, also if it splits cells at another character than the comma."""


class UsageRow(Data, frozen=True):
    name: str
    """The user, namespace or queue. Empty for the runs that name none, and in the total."""
    gpu_hours: float
    useful_gpu_hours: float
    """Training that was kept."""
    wasted_gpu_hours: float
    cost: float | None
    """None if none of the hours has a price, or if their prices are in several currencies."""
    wasted_cost: float | None
    currency: str | None
    unpriced_gpu_hours: float
    """The hours that `cost` leaves out."""


class Usage(Data, frozen=True):
    by: By
    since: datetime
    until: datetime
    rows: tuple[UsageRow, ...]
    """The most GPU-hours first."""
    total: UsageRow
    warnings: tuple[str, ...] = ()

    def to_csv(self) -> str:
        """A line for each row, and no total, so that a column can be summed. No cell is read as a formula."""
        writer = csv.writer(text := io.StringIO())
        figures = list(UsageRow.model_fields)[1:]
        writer.writerow([self.by, *figures, "since", "until"])
        period = [f"{time:%Y-%m-%dT%H:%M:%SZ}" for time in (self.since, self.until)]
        writer.writerows([*(_cell(value) for _, value in row), *period] for row in self.rows)
        return text.getvalue()


def usage(
    client: Client, by: By = "user", since: When = "30d", until: When | None = None, *, all_namespaces: bool = False
) -> Usage:
    """What runs have used between two times, with live and deleted ones.

    Each time is a duration before now, such as `30d`, or a date or time, which is in UTC unless it names a zone.
    `all_namespaces` takes every namespace whose runs the client may list.
    """
    if by not in get_args(By):
        raise _wrong("by", f"Usage cannot be grouped by {quoted(by)}. Use user, namespace or queue.")
    _period(since, until, datetime.now(UTC))  # Before anything is read.
    books, now = client.backend.usage(all_namespaces)
    return summarise(books, by, *_period(since, until, now))


def summarise(books: Sequence[Book], by: By, since: datetime, until: datetime) -> Usage:
    groups: defaultdict[str, list[tuple[Stretch, Prices]]] = defaultdict(list)
    warnings = [text for book in books for text in book.warnings]
    for book in books:
        for whole in book.stretches():
            if part := whole.within(since, until):
                name = {"user": part.user, "namespace": book.namespace, "queue": part.queue}[by]
                groups[name].append((part, book.prices))
    everything = [each for group in groups.values() for each in group]
    rows = sorted((_row(name, group) for name, group in groups.items()), key=lambda row: (-row.gpu_hours, row.name))
    warnings[_MAX_WARNINGS:] = [f"{len(warnings) - _MAX_WARNINGS} more like these."] * (len(warnings) > _MAX_WARNINGS)
    warnings += _about_prices(everything)
    return Usage(
        by=by, since=since, until=until, rows=tuple(rows), total=_row("", everything), warnings=tuple(warnings)
    )


def _row(name: str, parts: Sequence[tuple[Stretch, Prices]]) -> UsageRow:
    priced = [(part, price, of.currency) for part, of in parts if (price := of.of(part.gpu_type)) is not None]
    currencies = {currency for _, _, currency in priced}
    currency = currencies.pop() if len(currencies) == 1 else None
    priced = priced if currency is not None else []
    cost = _per_hour(price * part.gpu_seconds for part, price, _ in priced)
    wasted_cost = _per_hour(price * (part.gpu_seconds - part.useful_seconds) for part, price, _ in priced)
    hours, useful = (
        _per_hour(part.gpu_seconds for part, _ in parts),
        _per_hour(part.useful_seconds for part, _ in parts),
    )
    return UsageRow(
        name=name,
        gpu_hours=hours,
        useful_gpu_hours=useful,
        wasted_gpu_hours=round(hours - useful, 6),
        cost=cost if priced else None,
        wasted_cost=wasted_cost if priced else None,
        currency=currency,
        unpriced_gpu_hours=round(hours - _per_hour(part.gpu_seconds for part, _, _ in priced), 6),
    )


def _per_hour(seconds: Iterable[float]) -> float:
    return round(sum(seconds) / 3600, 6)


def _about_prices(parts: Sequence[tuple[Stretch, Prices]]) -> Iterable[str]:
    currencies = sorted({prices.currency for part, prices in parts if prices.of(part.gpu_type) is not None})
    unpriced = sorted({part.gpu_type for part, prices in parts if prices.of(part.gpu_type) is None})
    if len(currencies) > 1:
        yield f"Prices are in {' and '.join(currencies)}, which are not added up. Group by namespace to see each cost."
    if unpriced and any(prices.per_gpu_hour for _, prices in parts):
        types = ", ".join(name or "those of no named type" for name in unpriced[:10])
        yield f"The cost leaves out GPUs that have no price: {types}. Add them, or a `default`, to gpu_prices."


def _period(since: When, until: When | None, now: datetime) -> tuple[datetime, datetime]:
    start, end = _time("since", since, now), now if until is None else min(_time("until", until, now), now)
    if start >= end:
        later = "the present" if end == now else "until"
        raise _wrong(
            "since", f"since is {start:%Y-%m-%d %H:%M:%S} UTC, which is not before {later}. Give an earlier one."
        )
    return start, end


def _time(field: str, given: When, now: datetime) -> datetime:
    with suppress(ValueError, OverflowError):
        if isinstance(given, str) and re.match(r"\d{4}-\d\d-\d\d", given := given.strip()):
            given = datetime.fromisoformat(given)
        if isinstance(given, datetime):
            return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
        if isinstance(given, timedelta) or re.search("[a-zA-Z]", str(given)):  # A bare 30 would be seconds.
            return now - parse_duration(given)
    advice = "Give a duration of up to ten years, such as 30d or 12h, or a date, such as 2026-12-01."
    raise _wrong(field, f"{field} cannot be {quoted(given)}. {advice}")


def _wrong(field: str, message: str) -> BadInput:
    return BadInput(message, problems=[Problem(field, message)])


def _cell(value: str | float | None) -> str:
    if isinstance(value, str):
        return _FORMULA.sub(r"\1'", value)
    return "" if value is None else f"{value:.6f}"
