"""The report as one HTML page, with no script and nothing to fetch. The markup is in templates/."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from mpiflow.diagnosis.text import count, duration, printable
from mpiflow.model.series import Series
from mpiflow.model.status import LogLine
from mpiflow.model.views import RunView
from mpiflow.report import charts
from mpiflow.report.content import Content, rank_state, worker_place, worker_state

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


def render_html(run: RunView, lines: Iterable[LogLine], series: Iterable[Series]) -> str:
    content = Content(run, lines, series, _LOG_BYTES)
    drawn = [chart for each in content.series.values() if (chart := charts.lay_out(each))][:_MAX_CHARTS]
    logs = list(_logs(content))
    return _template().render(content=content, run=content.run, diagnosis=content.diagnosis, charts=drawn, logs=logs)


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
    environment.filters.update(rank_state=rank_state, worker_place=worker_place, worker_state=worker_state)
    environment.globals["plot"] = charts.PLOT
    return environment.get_template("report.html.jinja")


def _strip_control_characters(value: object) -> object:
    """Applies to every value before it is escaped. A macro's output is markup already, and has `__html__`."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _logs(content: Content) -> Iterator[Log]:
    """One for each rank, starting with the blamed one, and then the launcher's."""
    if not content.lines:
        return
    by_rank: dict[int | None, list[LogLine]] = defaultdict(list)
    for line in content.lines:
        by_rank[line.rank].append(line)
    first = content.diagnosis.rank if content.diagnosis else 0
    for rank in sorted(content.line_counts, key=lambda rank: (rank != first, rank is None, rank)):
        lines, total = by_rank[rank], content.line_counts[rank]
        name = "Launcher" if rank is None else f"Rank {rank}, worker {rank // content.run.job.slots_per_worker}"
        amount = count(total, "line") if len(lines) == total else f"{len(lines):,} of {count(total, 'line')}"
        yield Log(rank, name, amount, list(_format_lines(lines, content.run.attempt > 1)), rank == first)


def _format_lines(lines: list[LogLine], by_attempt: bool) -> Iterator[str]:
    for attempt, group in groupby(lines, key=lambda line: line.attempt):
        if by_attempt:
            yield f"──── attempt {attempt} ────"
        for line in group:
            yield f"{datetime.fromtimestamp(line.time, UTC):%H:%M:%S}  {printable(line.text)}"
