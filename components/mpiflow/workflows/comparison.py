"""Runs side by side: their metrics, and what differs in their jobs and inputs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import JsonValue

from mpiflow.errors import BadInput
from mpiflow.job import hidden_values
from mpiflow.job.parameters import differing, matches, parameters
from mpiflow.job.units import quoted
from mpiflow.model.listing import RunSummary
from mpiflow.model.record import Record
from mpiflow.model.series import Series
from mpiflow.model.status import Data
from mpiflow.report.summary import summary_of
from mpiflow.run import Run


class Difference(Data, frozen=True):
    field: str
    values: tuple[JsonValue, ...]
    """One for each run. None where it is not set. Values that may be secrets differ, but all read `<hidden>`."""


class ComparedMetric(Data, frozen=True):
    name: str
    final: tuple[float | None, ...]
    """Of a live run, the latest."""
    series: tuple[Series | None, ...]


class Comparison(Data, frozen=True):
    runs: tuple[RunSummary, ...]
    metrics: tuple[ComparedMetric, ...]
    parameters: tuple[Difference, ...]
    """The variables and the command's arguments, one by one. `job` has them too, as fields."""
    job: tuple[Difference, ...]
    inputs: tuple[Difference, ...]
    """By the digests of what was staged, and of the image."""


class Compared(NamedTuple):
    namespace: str
    record: Record
    series: Sequence[Series]


def compare_runs(runs: Sequence[Run], named: Sequence[str] = (), *, series: bool = True) -> Comparison:
    """Without `series`, the log of a run is read only if it is live, and so ahead of the metrics in its record."""
    ids = [run.id for run in runs]
    if repeated := [name for name in ids if ids.count(name) > 1]:
        raise BadInput(f"The run {repeated[0]} is given twice. Give each run once.")

    def read(run: Run) -> Compared:
        record = run.record()
        curves = run.series() if series or not record.phase.final else []
        return Compared(record.context.get("namespace", "local"), record, curves)

    return compare(list(map(read, runs)), named)


def compare(runs: Sequence[Compared], named: Sequence[str] = ()) -> Comparison:
    """The `named` parameters are given even if they are the same, and their text unless it looks like a secret."""
    records = [run.record for run in runs]
    curves = [{series.name: series for series in run.series} for run in runs]
    finals = [
        {name: series.points[-1][1] for name, series in own.items() if series.points} | record.metrics
        for own, record in zip(curves, records, strict=True)
    ]
    jobs = [record.job.model_dump(mode="json") for record in records]
    digests = [
        {name: staged.digest for name, staged in record.inputs.items()} | {"image": record.attempt.image_digest}
        for record in records
    ]
    return Comparison(
        runs=tuple(summary_of(run.record, run.namespace) for run in runs),
        metrics=tuple(
            ComparedMetric(
                name=name, final=tuple(own.get(name) for own in finals), series=tuple(own.get(name) for own in curves)
            )
            for name in dict.fromkeys(name for own in finals for name in own)
        ),
        parameters=tuple(_parameters(records, named)),
        job=tuple(_differences(jobs, [hidden_values.hide(job)[0] for job in jobs])),
        inputs=tuple(_differences(digests, digests)),
    )


def _parameters(records: Sequence[Record], named: Sequence[str]) -> Iterator[Difference]:
    owned = [parameters(record.job) for record in records]
    known = dict.fromkeys(name for own in owned for name in own)
    if absent := [asked for asked in named if not any(matches(name, asked) for name in known)]:
        raise BadInput(f"None of these runs has a parameter {quoted(absent[0])}. Give a variable or an argument.")
    chosen = [name for name in known if any(matches(name, asked) for asked in named)]
    for name in dict.fromkeys([*chosen, *differing(owned)]):
        values = (own[name].shown(named=name in chosen) if name in own else None for own in owned)
        yield Difference(field=name, values=tuple(values))


def _differences(real: Sequence[Mapping[str, Any]], shown: Sequence[Mapping[str, Any]]) -> Iterator[Difference]:
    compared, displayed = ([dict(_fields(data)) for data in each] for each in (real, shown))
    for field in dict.fromkeys(field for own in compared for field in own):
        if any(own.get(field) != compared[0].get(field) for own in compared):
            yield Difference(field=field, values=tuple(own.get(field) for own in displayed))


def _fields(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield f"{prefix}{key}", value
