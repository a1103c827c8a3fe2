"""The report as one HTML page, with no script and nothing to fetch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import groupby

from mpiflow.diagnosis.text import count, duration, printable
from mpiflow.model.record import Attempt, Record
from mpiflow.model.status import LogLine, Phase
from mpiflow.report.charts import chart
from mpiflow.report.markup import Content, Html, join, tag
from mpiflow.report.style import STYLE
from mpiflow.report.view_model import Table, ViewModel, Worker

_LOG_BYTES = 1024 * 1024
_CHARTS = 24
_SIGNS = {Phase.SUCCEEDED: "✓", Phase.FAILED: "✗", Phase.CANCELLED: "■"}
_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def html(record: Record, lines: Iterable[LogLine]) -> str:
    view = ViewModel(record, lines, _LOG_BYTES)
    sections = {
        "Timeline": join(_bar(view), _table(view.attempts, "Attempts"), _table(view.phases, "Phases")),
        "Workers": join(_grid(view, attempt) for attempt in reversed(record.attempts)) or _none("No worker started."),
        "Metrics": _metrics(view),
        "Checkpoints": _checkpoints(view),
        "Inputs": _table(view.inputs, "Inputs") or _none("Nothing was staged."),
        "Logs": join(_logs(view)),
        "Job": _facts(view.job),
    }
    body = tag(
        "main",
        _result(view),
        tag("nav", (tag("a", title, href=f"#{title.lower()}") for title in sections), aria_label="Sections"),
        (tag("section", tag("h2", title), content, id=title.lower()) for title, content in sections.items()),
    )
    head = tag("head", _HEAD, tag("title", f"{record.id}: {record.phase}"), tag("style", Html(STYLE)))
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _result(view: ViewModel) -> Html:
    record, diagnosis = view.record, view.diagnosis
    sign = tag("span", _SIGNS.get(record.phase, "…"), aria_hidden="true")
    rows: list[tuple[str, Content]] = []
    if diagnosis and diagnosis.evidence:
        link = tag("a", f"Log of rank {diagnosis.rank}", href=f"#{_anchor(diagnosis.rank)}")
        has_log = diagnosis.rank is not None and diagnosis.rank in view.printed
        rows.append(("Evidence", [_pre(diagnosis.evidence), link if has_log else None]))
    if diagnosis and diagnosis.next_step:
        rows.append(("Next step", _with_code(diagnosis.next_step)))
    rows += view.result
    if not diagnosis and (metrics := view.metrics.rows):
        rows.insert(0, ("Metrics", ", ".join(f"{name} {latest}" for name, latest, _ in metrics[:8])))
    rows += [("Warning", _with_code(text)) for text in record.warnings]
    return tag(
        "header",
        tag("h1", tag("span", sign, f" {record.phase}", class_="verdict"), f" {record.id}"),
        tag("p", view.headline, class_="headline"),
        _facts(rows),
        class_=record.phase.lower(),
    )


def _bar(view: ViewModel) -> Html:
    """The phases to scale. The table below says the same in words."""
    parts = [
        tag(
            "div",
            tag("span", change.phase),
            class_=change.phase.lower(),
            style=f"flex-grow:{seconds * 1000:.0f}",
            title=f"Attempt {change.attempt}: {change.phase}, {duration(seconds)}",
        )
        for change, seconds in view.spans
        if seconds > 0
    ]
    return tag("div", parts, class_="bar", aria_hidden="true") if parts else Html()


def _grid(view: ViewModel, attempt: Attempt) -> Html:
    workers = view.workers(attempt)
    if not workers:
        return Html()
    blamed = attempt.diagnosis.rank if attempt.diagnosis else None
    cause = f" ({attempt.diagnosis.kind})" if attempt.diagnosis else ""
    return tag(
        "details",
        tag("summary", f"Attempt {attempt.number}: {attempt.outcome or 'not ended'}{cause}"),
        tag("ul", (_worker(worker, blamed) for worker in workers), class_="workers"),
        open=attempt.number >= view.record.attempt.number - 1,
    )


def _worker(worker: Worker, blamed: int | None) -> Html:
    ranks = [
        tag("li", f"{'✗ ' if rank == blamed else ''}rank {rank}: {ending}", class_="blamed" if rank == blamed else None)
        for rank, ending in worker.ranks.items()
    ]
    return tag(
        "li",
        tag("b", f"Worker {worker.number}"),
        tag("strong", " ✗ failed first") if worker.at_fault else None,
        tag("p", " · ".join(filter(None, [worker.state, worker.place]))),
        tag("ul", ranks),
        class_="blamed" if worker.at_fault else None,
    )


def _metrics(view: ViewModel) -> Html:
    if not view.metrics.rows:
        return _none('No metrics. Print JSON lines such as {"step": 10, "loss": 0.42}, or write metrics.json.')
    charts = [picture for curve in view.curves if (picture := chart(curve))]
    return join(tag("div", charts[:_CHARTS], class_="charts"), _table(view.metrics, "Metrics"))


def _checkpoints(view: ViewModel) -> Html:
    nothing = "No complete checkpoint." if view.record.phase.final else "Listed once the run has ended."
    skipped = [tag("li", f"Skipped: {text}") for text in view.record.collection.skipped]
    return join(_table(view.checkpoints, "Checkpoints") or _none(nothing), tag("ul", skipped) if skipped else None)


def _logs(view: ViewModel) -> Iterator[Html]:
    record = view.record
    by_rank: dict[int | None, list[LogLine]] = defaultdict(list)
    for line in view.lines:
        by_rank[line.rank].append(line)
    if not by_rank:
        yield _none("Nothing was printed.")
        return
    stored = f" Whole logs are in {record.collection.logs}." if record.collection.logs else ""
    yield tag("p", _with_code(f"Times are UTC. From a shell: `mpiflow logs {record.id}`."), stored, class_="quiet")
    blamed = view.diagnosis.rank if view.diagnosis else 0
    for rank in sorted(view.printed, key=lambda rank: (rank != blamed, rank is None, rank)):
        lines, printed = by_rank[rank], view.printed[rank]
        name = "Launcher" if rank is None else f"Rank {rank}, worker {rank // record.job.slots_per_worker}"
        amount = count(printed, "line") if len(lines) == printed else f"{len(lines):,} of {count(printed, 'line')}"
        first = view.diagnosis is not None and rank is not None and rank == blamed
        text = tag("div", _pre(_stamped(lines, len(record.attempts) > 1)), class_="log", **_scrollable(f"Log: {name}"))
        summary = tag("summary", f"{name} ({amount})", tag("strong", " ✗ failed first") if first else None)
        yield tag("details", summary, text, id=_anchor(rank), open=rank == blamed)


def _stamped(lines: list[LogLine], by_attempt: bool) -> Iterator[str]:
    for attempt, group in groupby(lines, key=lambda line: line.attempt):
        if by_attempt:
            yield f"──── attempt {attempt} ────"
        for line in group:
            yield f"{datetime.fromtimestamp(line.time, UTC):%H:%M:%S}  {printable(line.text)}"


def _anchor(rank: int | None) -> str:
    return "launcher" if rank is None else f"rank-{rank}"


def _scrollable(label: str) -> dict[str, str]:
    """What lets a keyboard reach a box that scrolls."""
    return {"tabindex": "0", "role": "group", "aria_label": label}


def _pre(texts: Iterable[str]) -> Html:
    return tag("pre", "\n".join(map(printable, texts)))


def _with_code(text: str) -> Html:
    return join(tag("code", piece) if index % 2 else piece for index, piece in enumerate(text.split("`")))


def _none(text: str) -> Html:
    return tag("p", text, class_="quiet")


def _facts(rows: Iterable[tuple[str, Content]]) -> Html:
    return tag("dl", ((tag("dt", label), tag("dd", content)) for label, content in rows))


def _table(table: Table, label: str) -> Html:
    if not table.rows:
        return Html()
    head = tag("thead", tag("tr", (tag("th", column, scope="col") for column in table.columns)))
    body = tag(
        "tbody",
        (tag("tr", (tag("td", cell, class_="long" if len(cell) > 24 else None) for cell in row)) for row in table.rows),
    )
    return tag("div", tag("table", head, body, aria_label=label), class_="table")
