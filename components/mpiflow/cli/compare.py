"""`mpiflow compare`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from mpiflow.cli.common import Format, Local, Namespace, Output, cut, note, show, split_commas, table, terminal_width
from mpiflow.cli.runs import find_run
from mpiflow.errors import BadInput

if TYPE_CHECKING:
    from mpiflow.workflows.comparison import Comparison

_NARROWEST = 14
_LONGEST = 300


def compare(
    names: Annotated[list[str], typer.Argument(metavar="RUN RUN...", help="Two or more runs' names, or `last`.")],
    param: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", metavar="NAME", help="Show this parameter, even if it is the same, or is text."),
    ] = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Show runs side by side: their metrics, and what differs in their parameters, jobs and inputs."""
    from mpiflow.job.hidden_values import HIDDEN
    from mpiflow.workflows.comparison import compare_runs

    if len(names) < 2:
        raise BadInput("Give two or more runs to compare. `mpiflow list` shows their names.")
    runs = [find_run(name, local, namespace) for name in names]
    compared = compare_runs(runs, split_commas(param), series=output == Format.JSON)
    show(output, compared.model_dump(mode="json"), _text(compared, terminal_width(sys.stdout)))
    if output == Format.TEXT and not param and any(HIDDEN in each.values for each in compared.parameters):
        note(f"\n{HIDDEN} may be a secret. Unless it looks like one, --param NAME shows it.")


def _text(compared: "Comparison", width: int | None) -> str:
    """Runs that do not fit the terminal go on in another table below."""
    rows = _rows(compared)
    if width is None:
        return table([[label, *_told_apart(cells, _LONGEST)] for label, *cells in rows])
    labels = min(max(len(row[0]) for row in rows), width // 3)
    least = max(_NARROWEST, *(len(run.run) for run in compared.runs))
    across = min(max((width - labels) // (least + 2), 1), len(compared.runs))
    each = max((width - labels) // across - 2, least)
    fitted = [[*_told_apart([label], labels), *_told_apart(cells, each)] for label, *cells in rows]
    starts = range(1, len(compared.runs) + 1, across)
    return "\n\n".join(table([[row[0], *row[start : start + across]] for row in fitted]) for start in starts)


def _rows(compared: "Comparison") -> list[list[str]]:
    from datetime import UTC, datetime

    from mpiflow.diagnosis.text import duration, one_line
    from mpiflow.model.run_filter import short_name
    from mpiflow.report.status import hours, number, percent

    runs, now = compared.runs, datetime.now(UTC)
    facts: dict[str, Sequence[object]] = {
        "Phase": [run.phase.value for run in runs],
        "Diagnosis": [run.failure_kind for run in runs],
        "Owner": [short_name(run.submitted_by) for run in runs],
        "Duration, with waits": [duration(((run.ended or now) - run.created).total_seconds()) for run in runs],
        "Restarts": [run.restarts or None for run in runs],
        "Goodput": [None if run.goodput is None else percent(run.goodput) for run in runs],
        "GPU-hours": [hours(run.gpu_hours * 3600) if run.gpu_hours else None for run in runs],
    }
    metrics = {
        metric.name: [
            number(value) if value is not None or metric.name in run.metrics else None
            for run, value in zip(runs, metric.final, strict=True)
        ]
        for metric in compared.metrics
    }
    explained = ("env.", "translated_from.", "sagemaker.hyperparameters.", "code.digest")
    job = {each.field: each.values for each in compared.job if not each.field.startswith(explained)}
    parameters = {each.field: each.values for each in compared.parameters}
    if any(name.startswith(("-", "arg")) or f"{name}=" in str(job.get("command")) for name in parameters):
        job.pop("command", None)
    inputs = {each.field: [value and str(value)[:19] for value in each.values] for each in compared.inputs}

    def row(label: str, values: Sequence[object]) -> list[str]:
        texts = (" ".join(map(str, value)) if isinstance(value, list) else value for value in values)
        return [label, *("-" if text in (None, "") else one_line(str(text), 10_000) for text in texts)]

    rows = [row("Run", [run.run for run in runs]), *(row(label, each) for label, each in facts.items() if any(each))]
    blank = [""] * len(runs)
    for title, section in (("Metrics", metrics), ("Parameters", parameters), ("Job", job), ("Inputs", inputs)):
        if section:
            rows += [["", *blank], [title, *blank]]
            rows += [row(f"  {one_line(name)}", values) for name, values in section.items()]
    return rows


def _told_apart(cells: Sequence[str], width: int) -> list[str]:
    """Long values lose what they all start with first, so that the part that differs stays in view."""
    long = [cell for cell in cells if len(cell) > width]
    shared = next((at for at, letters in enumerate(zip(*long, strict=False)) if len(set(letters)) > 1), 0)
    skip = min(shared - 3, max(map(len, long), default=0) - width + 1)
    return [cut(f"…{cell[skip:]}" if cell in long and skip > 1 else cell, width) for cell in cells]
