"""Runs side by side: their metrics, and what differs in their jobs and inputs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import JsonValue

from mpiflow.job import hidden_values
from mpiflow.model.listing import RunSummary
from mpiflow.model.record import Record
from mpiflow.model.series import Series
from mpiflow.model.status import Data
from mpiflow.report.summary import summary_of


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
    job: tuple[Difference, ...]
    inputs: tuple[Difference, ...]
    """By the digests of what was staged, and of the image."""


class Compared(NamedTuple):
    namespace: str
    record: Record
    series: Sequence[Series]


def compare(runs: Sequence[Compared]) -> Comparison:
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
        job=tuple(_differences(jobs, [hidden_values.hide(job)[0] for job in jobs])),
        inputs=tuple(_differences(digests, digests)),
    )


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
