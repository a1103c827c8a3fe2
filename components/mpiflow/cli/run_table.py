"""Runs as a table. A terminal gets the columns that fit, the most telling first; a pipe gets them all."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mpiflow.cli.common import cut, table
from mpiflow.diagnosis.text import one_line
from mpiflow.model.run_filter import short_name
from mpiflow.report.status import activity, age, number, percent
from mpiflow.workflows.listing import Listing

_ALL = 10_000
_METRICS = 3
_VALUE = 60
_CHOSEN = "chosen"
_CLAIMS = (
    *(("PARAMETERS", 14), ("METRICS", 14), ("OWNER", 8), ("AGE", _ALL), ("PARAMETERS", 18), ("METRICS", 21)),
    *(("PARAMETERS", 24), ("DETAIL", 18)),
    *(("PARAMETERS", 40), ("METRICS", 30), ("OWNER", 20), ("DETAIL", 40), ("RESTARTS", _ALL), ("QUEUE", 16)),
    *(("FOR", _ALL), ("GOODPUT", _ALL), ("PARAMETERS", _ALL), (_CHOSEN, _ALL), ("METRICS", _ALL), ("DETAIL", _ALL)),
    *(("OWNER", _ALL), ("QUEUE", _ALL)),
)
"""In which order the columns get room, and up to what width."""

Cell = str | list[str]
"""A list is cut between its items."""


def run_table(listing: Listing, width: int | None, *, always: Sequence[str] = ()) -> str:
    """`always` names columns that are kept whole at any width."""
    rows, statuses = listing.rows, [row.status for row in listing.rows]
    parameters: list[tuple[str, Sequence[Cell]]] = [
        (one_line(name), [one_line(row.parameters.get(name, ""), _VALUE) for row in rows])
        for name in listing.parameters
    ]
    metrics: list[tuple[str, Sequence[Cell]]] = [
        (one_line(name), [_metric(row.metrics[name]) if name in row.metrics else "" for row in rows])
        for name in listing.metrics
    ]
    columns: list[tuple[str, Sequence[Cell]]] = [
        ("RUN", [status.run for status in statuses]),
        ("PHASE", [status.phase.value for status in statuses]),
        ("FOR", [age(status.since) for status in statuses]),
        ("QUEUE", [status.queue or "" for status in statuses]),
        ("RESTARTS", [str(status.restarts) for status in statuses]),
        ("GOODPUT", ["" if status.goodput is None else percent(status.goodput) for status in statuses]),
        ("AGE", [age(status.created) for status in statuses]),
        ("OWNER", [one_line(short_name(status.submitted_by)) for status in statuses]),
        *(parameters or [("PARAMETERS", [_pairs(row.parameters, str) for row in rows])]),
        *(metrics or [("METRICS", [_pairs(row.metrics, _metric, _METRICS) for row in rows])]),
        ("DETAIL", [activity(status, 100) for status in statuses]),
    ]
    if width is None:
        return table(
            list(zip(*([head, *(_text(cell, _ALL) for cell in cells)] for head, cells in columns), strict=True))
        )
    chosen = {id(column) for column in (*parameters, *metrics)}
    columns = [column for column in columns if any(column[1]) or id(column) in chosen]
    kinds = [_CHOSEN if id(column) in chosen else column[0] for column in columns]

    def used(index: int, most: int) -> int:
        head, cells = columns[index]
        return max(min(len(head), most), *(len(_text(cell, most)) for cell in cells))

    widths = _share(width, kinds, used, dict.fromkeys(("RUN", "PHASE", *always), _ALL) | {_CHOSEN: 20})
    shown = (
        [cut(head, most), *(_text(cell, most) for cell in cells)]
        for (head, cells), most in zip(columns, widths, strict=True)
        if most
    )
    return table(list(zip(*shown, strict=True)))


def _share(width: int, kinds: list[str], used: Callable[[int, int], int], kept: Mapping[str, int]) -> list[int]:
    """Each column's width, or 0. `used` says how much of a width it fills. It first appears only if its claim fits."""
    widths = [used(index, kept[kind]) if kind in kept else 0 for index, kind in enumerate(kinds)]
    for claimant, claim in _CLAIMS:
        for index in (index for index, kind in enumerate(kinds) if kind == claimant):
            room = width + 2 - sum(each + 2 for each in widths if each)
            if not widths[index]:
                widths[index] = first if (first := used(index, claim)) + 2 <= room else 0
            elif (more := min(claim, widths[index] + room)) > widths[index]:
                widths[index] = max(widths[index], used(index, more))
    return widths


def _pairs(values: Mapping[str, Any], text: Callable[[Any], str], most: int = _ALL) -> list[str]:
    items = list(values.items())
    return [one_line(f"{name.lstrip('-')}={text(value)}", _VALUE) for name, value in items[:most]]


def _metric(value: float | None) -> str:
    return "NaN" if value is None else number(value)


def _text(cell: Cell, width: int) -> str:
    if isinstance(cell, str):
        return cut(cell, width) or "-"
    for count in range(len(cell), 0, -1):
        if len(text := ",".join([*cell[:count], *([f"+{len(cell) - count}"] * (count < len(cell)))])) <= width:
            return text
    name, _, value = (cell[0] if cell else "").partition("=")  # The value tells the rows apart, so it is cut last.
    return cut(f"{cut(name, max(width - len(value) - 1, 3))}={value}", width) if cell else "-"
