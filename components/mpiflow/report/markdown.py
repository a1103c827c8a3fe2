"""The report as Markdown, short enough for a pipeline's UI or a ticket."""

import html
import re
from collections.abc import Iterable, Iterator

from mpiflow.diagnosis.text import count, printable
from mpiflow.model.record import Record
from mpiflow.model.status import LogLine
from mpiflow.report.view_model import Table, ViewModel

_LOG_BYTES = 256 * 1024
_LINES_PER_RANK = 25
_RANKS = 3
_WORKERS = 32
_SPARKS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 24


def render_markdown(record: Record, lines: Iterable[LogLine]) -> str:
    view = ViewModel(record, lines, _LOG_BYTES)
    skipped = [f"- Skipped: {_escape(text)}" for text in record.collection.skipped]
    sections = {
        "Timeline": [_table(view.attempts), _table(view.phases)],
        "Workers": [_workers(view)],
        "Metrics": [_metrics(view)],
        "Checkpoints": [_table(view.checkpoints), "\n".join(skipped)],
        "Inputs": [_table(view.inputs)],
        "Logs": list(_logs(view)),
        "Job": [_list(view.job)],
    }
    blocks = list(_result(view))
    for title, parts in sections.items():
        blocks += [f"## {title}", *parts] if any(parts) else []
    return "\n\n".join(filter(None, blocks)) + "\n"


def _result(view: ViewModel) -> Iterator[str]:
    yield f"# {_escape(view.record.id)}: {view.record.phase}"
    yield f"**{_escape(view.headline)}**"
    if diagnosis := view.diagnosis:
        yield _code_block(diagnosis.evidence)
        yield f"**Next:** {_with_code(diagnosis.next_step)}" if diagnosis.next_step else ""
    yield _list([*view.result, *(("Warning", text) for text in view.record.warnings)])


def _workers(view: ViewModel) -> str:
    workers = sorted(view.workers(view.record.attempt), key=lambda worker: not worker.at_fault)
    rows = [
        (
            f"{worker.number}{' (failed first)' if worker.at_fault else ''}",
            worker.state,
            worker.place,
            ", ".join(f"{rank}: {outcome}" for rank, outcome in worker.ranks.items()),
        )
        for worker in sorted(workers[:_WORKERS])
    ]
    more = f"\n\nAnd {count(len(workers) - _WORKERS, 'other worker')}." if len(workers) > _WORKERS else ""
    return _table(Table(("Worker", "State", "Where", "Ranks"), rows)) + more


def _metrics(view: ViewModel) -> str:
    sparks = {curve.name: _sparkline(curve.values) for curve in view.curves}
    columns, rows = view.metrics
    return _table(Table((*columns, "Trend"), [(*row, sparks.get(row[0], "")) for row in rows]))


def _sparkline(values: list[float]) -> str:
    if len(values) < 2:
        return ""
    width = min(len(values), _SPARK_WIDTH)
    halves = [values[index * (len(values) - 1) // (width - 1)] / 2 for index in range(width)]  # Cannot overflow.
    low, span = min(halves), max(halves) - min(halves) or 1
    return "".join(_SPARKS[round((value - low) / span * (len(_SPARKS) - 1))] for value in halves)


def _logs(view: ViewModel) -> Iterator[str]:
    blamed = view.diagnosis.rank if view.diagnosis else None
    ranks = sorted((rank for rank in view.line_counts if rank is not None), key=lambda rank: (rank != blamed, rank))
    for rank in [*ranks[:_RANKS], *([None] if view.diagnosis else [])]:
        texts = [line.text for line in view.lines if line.rank == rank and line.attempt == view.record.attempt.number]
        if texts:
            yield f"### {'Launcher' if rank is None else f'Rank {rank}'}, last lines"
            yield _code_block(texts[-_LINES_PER_RANK:])
    if view.line_counts:
        yield f"All the logs: `mpiflow logs {view.record.id}`"


def _escape(text: str) -> str:
    """Escapes text for Markdown. An underscore inside a word has no meaning there, so it is not escaped."""
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text.replace("\n", " ")))
    return html.escape(escaped, quote=False)


def _with_code(text: str) -> str:
    pieces = re.split(r"(`[\w .,:/=\"$-]+`)", text)
    return "".join(piece if index % 2 else _escape(piece) for index, piece in enumerate(pieces))


def _code_block(texts: Iterable[str]) -> str:
    body = "\n".join(map(printable, texts))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}text\n{body}\n{fence}" if body else ""


def _list(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{label}:** {_escape(text)}" for label, text in rows)


def _table(table: Table) -> str:
    rows = [table.columns, ["---"] * len(table.columns), *([_escape(cell) for cell in row] for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if table.rows else ""
