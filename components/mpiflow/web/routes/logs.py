"""A run's log, and what is read from it: metrics, the states of ranks, and the report."""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, islice, starmap
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse, StreamingResponse

from mpiflow.diagnosis.severity import Severity, failing_line, with_severity
from mpiflow.diagnosis.text import printable
from mpiflow.lifecycle.log_reading import MAX_PAGE_LINES
from mpiflow.model.series import Series
from mpiflow.model.status import LogLine, Phase
from mpiflow.run import Run
from mpiflow.web.models import Items, Log, LogEntry, Ranks
from mpiflow.web.routes.context import RUN, User, attachment
from mpiflow_initializers.errors import NotFound

router = APIRouter()


@router.get(RUN + "/logs")
def get_log(
    user: User,
    namespace: str,
    run: str,
    cursor: str = "",
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE_LINES)] = 5000,
    tail: int | None = None,
    attempt: int | None = None,
    worker: int | None = None,
    rank: int | None = None,
) -> Log:
    """The lines after `cursor`, or with `tail` that many of the last. To follow, ask again with the reply's cursor."""
    with user.watch(namespace, run, "logs") as watched:
        page = watched.run().log_page(cursor, limit=limit, tail=tail, attempt=attempt, worker=worker, rank=rank)
    return Log(**dict(page) | {"lines": tuple(starmap(_entry, with_severity(page.lines)))})


@router.get(RUN + "/logs/export", response_class=Response)
def export_log(
    user: User,
    namespace: str,
    run: str,
    format: Literal["text", "json"] = "text",
    attempt: int | None = None,
    worker: int | None = None,
    rank: int | None = None,
) -> Response:
    """All of the lines so far, as a file."""

    def chunks() -> Iterator[str]:
        with user.watch(namespace, run, "logs") as watched:
            lines = watched.run().logs(worker, rank, attempt=attempt)
            texts = _as_json(lines) if format == "json" else map(_as_text, lines)
            while chunk := "".join(islice(texts, 2000)):
                yield chunk

    first = next(rest := chunks(), "")  # So that an error comes before the reply begins.
    kind, suffix = ("application/json", "json") if format == "json" else ("text/plain", "log")
    return StreamingResponse(chain([first], rest), media_type=kind, headers=attachment(f"{run}.{suffix}"))


@router.get(RUN + "/series")
def list_series(user: User, namespace: str, run: str) -> Items[Series]:
    with user.watch(namespace, run, "logs") as watched:
        return Items[Series](items=tuple(watched.series()))


@router.get(RUN + "/series/{metric:path}")
def get_series(user: User, namespace: str, run: str, metric: str) -> Series:
    found = {series.name: series for series in list_series(user, namespace, run).items}
    if metric not in found:
        raise NotFound(f"Run {run} has printed no metric named {metric!r}. It has: {', '.join(found) or 'none'}.")
    return found[metric]


@router.get(RUN + "/ranks")
def get_ranks(user: User, namespace: str, run: str) -> Ranks:
    def read(run: Run) -> Ranks:
        view = run.view(ranks=True)
        failed = view.diagnosis if view.phase == Phase.FAILED else None
        line = failed and failing_line(failed, view.attempt, run.logs(attempt=view.attempt))
        return Ranks(run=view, failing_line=_entry(line, "error") if line else None)

    with user.watch(namespace, run, "logs") as watched:
        return watched.recent("ranks", read)


@router.get(RUN + "/report", response_class=Response)
def download_report(user: User, namespace: str, run: str) -> Response:
    with user.watch(namespace, run, "logs") as watched:
        page = watched.run().report_html()
    return HTMLResponse(page.encode(errors="replace"), headers=attachment(f"{run}.html"))


def _entry(line: LogLine, severity: Severity) -> LogEntry:
    return LogEntry(time=line.time, attempt=line.attempt, rank=line.rank, text=line.text, severity=severity)


def _as_text(line: LogLine) -> str:
    when = datetime.fromtimestamp(line.time, UTC).isoformat(timespec="milliseconds")
    return f"{when} {line._replace(text=printable(line.text))}\n"


def _as_json(lines: Iterable[LogLine]) -> Iterator[str]:
    yield "["
    for index, (line, severity) in enumerate(with_severity(lines)):
        yield f"{',' * bool(index)}\n{json.dumps(line._asdict() | {'severity': severity})}"
    yield "\n]\n"
