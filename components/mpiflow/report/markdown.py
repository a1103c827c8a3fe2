"""The report as Markdown, short enough for a pipeline's UI or a ticket."""

import html
import re
from collections.abc import Callable, Iterable, Iterator

from mpiflow.diagnosis.text import count, printable
from mpiflow.model.series import Series
from mpiflow.model.status import LogLine
from mpiflow.model.views import RunView
from mpiflow.report.content import Content, Table, rank_state, worker_place, worker_state

_LOG_BYTES = 256 * 1024
_LINES_PER_RANK = 25
_RANKS = 3
_WORKERS = 32
_SPARKS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 24


def render_markdown(run: RunView, lines: Iterable[LogLine], series: Iterable[Series]) -> str:
    content = Content(run, lines, series, _LOG_BYTES)
    skipped = [f"- Skipped: {_escape(text)}" for text in run.skipped]
    sections = {
        "Goodput": [_table(content.time_split)],
        "Timeline": [_table(content.attempts), _table(content.restarts), _table(content.phases)],
        "Workers": [_workers(content)],
        "Metrics": [_metrics(content)],
        "Checkpoints": [_table(content.checkpoints), "\n".join(skipped)],
        "Inputs": [_table(content.inputs)],
        "Logs": list(_logs(content)),
        "Job": [_list(content.job)],
    }
    blocks = list(_result(content))
    for title, parts in sections.items():
        blocks += [f"## {title}", *parts] if any(parts) else []
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_table(title: str, text: str, table: Table, *, with_commands: bool = False) -> str:
    """A page with one table. Backticks in its cells stay text, unless the cells are our own, `with_commands`."""
    return f"# {_escape(title)}\n\n{_with_code(text)}\n\n{_table(table, _with_code if with_commands else _escape)}\n"


def _result(content: Content) -> Iterator[str]:
    yield f"# {_escape(content.run.run)}: {content.run.phase}"
    yield f"**{_escape(content.headline)}**"
    if diagnosis := content.diagnosis:
        yield _code_block(diagnosis.evidence)
        yield f"**Next:** {_with_code(diagnosis.next_step)}" if diagnosis.next_step else ""
    yield _list([*content.result, *(("Warning", text) for text in content.run.warnings)])
    yield f"[Open the run in MLflow](<{tracked.url}>)" if (tracked := content.run.tracking) else ""


def _workers(content: Content) -> str:
    workers = sorted(content.run.attempts[-1].workers, key=lambda worker: not worker.at_fault)
    rows = [
        (
            f"{worker.index}{' (failed first)' if worker.at_fault else ''}",
            worker_state(worker),
            worker_place(worker),
            ", ".join(f"{rank.rank}: {rank_state(rank)}" for rank in worker.ranks),
        )
        for worker in sorted(workers[:_WORKERS], key=lambda worker: worker.index)
    ]
    more = f"\n\nAnd {count(len(workers) - _WORKERS, 'other worker')}." if len(workers) > _WORKERS else ""
    return _table(Table(("Worker", "State", "Where", "Ranks"), rows)) + more


def _metrics(content: Content) -> str:
    sparks = {name: _sparkline([y for _, y in each.points if y is not None]) for name, each in content.series.items()}
    columns, rows = content.metrics
    return _table(Table((*columns, "Trend"), [(*row, sparks.get(row[0], "")) for row in rows]))


def _sparkline(values: list[float]) -> str:
    if len(values) < 2:
        return ""
    width = min(len(values), _SPARK_WIDTH)
    halves = [values[index * (len(values) - 1) // (width - 1)] / 2 for index in range(width)]  # Cannot overflow.
    low, span = min(halves), max(halves) - min(halves) or 1
    return "".join(_SPARKS[round((value - low) / span * (len(_SPARKS) - 1))] for value in halves)


def _logs(content: Content) -> Iterator[str]:
    blamed = content.diagnosis.rank if content.diagnosis else None
    ranks = sorted((rank for rank in content.line_counts if rank is not None), key=lambda rank: (rank != blamed, rank))
    for rank in [*ranks[:_RANKS], *([None] if content.diagnosis else [])]:
        texts = [line.text for line in content.lines if line.rank == rank and line.attempt == content.run.attempt]
        if texts:
            yield f"### {'Launcher' if rank is None else f'Rank {rank}'}, last lines"
            yield _code_block(texts[-_LINES_PER_RANK:])
    if content.line_counts:
        yield f"All the logs: `mpiflow logs {content.run.run}`"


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


def _table(table: Table, render: Callable[[str], str] = _escape) -> str:
    rows = [table.columns, ["---"] * len(table.columns), *([render(cell) for cell in row] for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if table.rows else ""
