"""The report as one HTML page, with no script and nothing to fetch. The markup is in templates/."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from mpiflow.diagnosis.text import count, duration, printable
from mpiflow.model.record import Record
from mpiflow.model.status import LogLine
from mpiflow.report import charts
from mpiflow.report.view_model import ViewModel

if TYPE_CHECKING:
    import jinja2

_LOG_BYTES = 1024 * 1024
_MAX_CHARTS = 24


class Log(NamedTuple):
    rank: int | None
    name: str
    amount: str
    lines: list[str]
    is_open: bool


def render_html(record: Record, lines: Iterable[LogLine]) -> str:
    view = ViewModel(record, lines, _LOG_BYTES)
    drawn = [chart for curve in view.curves if (chart := charts.lay_out(curve))][:_MAX_CHARTS]
    return _template().render(view=view, record=record, diagnosis=view.diagnosis, charts=drawn, logs=list(_logs(view)))


@cache
def _template() -> "jinja2.Template":
    import jinja2  # Most commands render no report, and start faster without it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mpiflow.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_strip_control_characters,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(duration=duration, printable=printable)
    environment.globals["plot"] = charts.PLOT
    return environment.get_template("report.html.jinja")


def _strip_control_characters(value: object) -> object:
    """Applies to every value before it is escaped. A macro's output is markup already, and has `__html__`."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _logs(view: ViewModel) -> Iterator[Log]:
    """One for each rank, starting with the blamed one, and then the launcher's."""
    if not view.lines:
        return
    by_rank: dict[int | None, list[LogLine]] = defaultdict(list)
    for line in view.lines:
        by_rank[line.rank].append(line)
    first = view.diagnosis.rank if view.diagnosis else 0
    for rank in sorted(view.line_counts, key=lambda rank: (rank != first, rank is None, rank)):
        lines, total = by_rank[rank], view.line_counts[rank]
        name = "Launcher" if rank is None else f"Rank {rank}, worker {rank // view.record.job.slots_per_worker}"
        amount = count(total, "line") if len(lines) == total else f"{len(lines):,} of {count(total, 'line')}"
        yield Log(rank, name, amount, list(_format_lines(lines, len(view.record.attempts) > 1)), rank == first)


def _format_lines(lines: list[LogLine], by_attempt: bool) -> Iterator[str]:
    for attempt, group in groupby(lines, key=lambda line: line.attempt):
        if by_attempt:
            yield f"──── attempt {attempt} ────"
        for line in group:
            yield f"{datetime.fromtimestamp(line.time, UTC):%H:%M:%S}  {printable(line.text)}"
