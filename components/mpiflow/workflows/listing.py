"""A list of runs: the parameters that tell a job's runs apart, the columns that were asked for, and the order."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mpiflow.errors import BadInput
from mpiflow.job import MPIJob, hidden_values, input_names
from mpiflow.job.parameters import Parameter, differing, matches, parameters
from mpiflow.job.patches import dig
from mpiflow.job.units import quoted
from mpiflow.model.record import Record
from mpiflow.model.status import Phase, RunStatus
from mpiflow_initializers.metric_lines import AXES
from mpiflow_initializers.progress import some

_QUALITY = re.compile(r"(?i)loss|acc|score|f1|auc|perplexity|ppl|bleu|rouge|reward|error|\bwer\b")
_HELD_OUT = re.compile(r"(?i)^(eval|val|test)")


class Row(NamedTuple):
    status: RunStatus
    labels: dict[str, str]
    parameters: dict[str, str]
    metrics: dict[str, float | None]


class Listing(NamedTuple):
    rows: list[Row]
    parameters: list[str]
    metrics: list[str]
    """Those that were chosen. With none, each row has its own."""
    hidden: list[str]
    """Parameters that differ, and are shown only if they are chosen."""


_ORDERS: dict[str, Callable[[RunStatus], Any]] = {
    "age": lambda status: -status.created.timestamp(),
    "run": lambda status: status.run,
    "phase": lambda status: list(Phase).index(status.phase),
    "owner": lambda status: status.submitted_by,
    "restarts": lambda status: status.restarts,
    "goodput": lambda status: status.goodput,
    "gpu-hours": lambda status: status.gpu_hours,
}


def listing(
    records: Sequence[Record],
    statuses: Sequence[RunStatus],
    chosen_parameters: Iterable[str] = (),
    chosen_metrics: Iterable[str] = (),
    sort: str = "age",
    *,
    reverse: bool = False,
) -> Listing:
    """Sorts from the lowest value to the highest, and a run that has none comes last either way."""
    owned = [parameters(record.job) for record in records]
    asked, metrics = list(dict.fromkeys(chosen_parameters)), list(dict.fromkeys(chosen_metrics))
    known_metrics = dict.fromkeys(name for status in statuses for name in status.metrics)
    if records and (absent := [name for name in metrics if name not in known_metrics]):
        raise BadInput(f"No listed run has a metric {quoted(absent[0])}. {_they_have(known_metrics)}")
    values = {name: _values(name, records, owned) for name in asked}
    if records and (absent := [name for name, column in values.items() if column.count(None) == len(column)]):
        known = _they_have(name for own in owned for name in own)
        raise BadInput(f"No listed run has a parameter or a field {quoted(absent[0])}. {known}")

    if sort in _ORDERS:
        keys = [_ORDERS[sort](status) for status in statuses]
    elif sort in known_metrics:
        keys = [status.metrics.get(sort) for status in statuses]
    else:
        keys = [None if value is None else _natural(value) for value in _values(sort, records, owned)]
        if records and keys.count(None) == len(keys):
            choices = some([*_ORDERS, *known_metrics], 20)
            raise BadInput(f"Cannot sort by {quoted(sort)}. Give a parameter, or one of {choices}.")

    varied = _varied(records, owned)
    rows, hidden = [], dict[str, None]()
    for index, (record, status, own) in enumerate(zip(records, statuses, owned, strict=True)):
        names = [name for name in varied[record.job.name] if name in own and not asked]
        hidden |= dict.fromkeys(name for name in names if own[name].visibility == "if named")
        shown = {name: own[name].value for name in names if own[name].visibility == "always"}
        shown |= {name: value for name in asked if (value := values[name][index]) is not None}
        first = [name for name in metrics or _telling_first(status.metrics, sort) if name in status.metrics]
        rows.append(Row(status, record.job.labels, shown, {name: status.metrics[name] for name in first}))
    order = sorted((index for index, key in enumerate(keys) if key is not None), key=keys.__getitem__, reverse=reverse)
    order += [index for index, key in enumerate(keys) if key is None]
    return Listing([rows[index] for index in order], asked, metrics, list(hidden))


def _varied(records: Sequence[Record], owned: Sequence[dict[str, Parameter]]) -> dict[str, list[str]]:
    """By job. The parameters with the most values come first, since they tell the most rows apart."""
    jobs = defaultdict(list)
    for record, own in zip(records, owned, strict=True):
        jobs[record.job.name].append(own)
    return {
        job: sorted(differing(runs), key=lambda name: -len({own.get(name) for own in runs}))
        for job, runs in jobs.items()
    }


def _values(asked: str, records: Sequence[Record], owned: Sequence[dict[str, Parameter]]) -> list[str | None]:
    """Each run's parameter of that name or else of a like one; if no run has one, its job's field."""
    names = (asked if asked in own else next((name for name in own if matches(name, asked)), None) for own in owned)
    found = [own[name].shown(named=True) if name else None for name, own in zip(names, owned, strict=True)]
    return found if any(found) else [_field(record.job, asked) for record in records]


def _field(job: MPIJob, name: str) -> str | None:
    section, _, key = name.partition(".")
    if section == "labels":
        return job.labels.get(key)
    if section not in MPIJob.model_fields or section == "env":
        return None
    if source := next((each for key, each in job.sources.items() if input_names.field(key) == name), None):
        return source.uri
    value = dig(hidden_values.hide(job.model_dump(mode="json", include={section}))[0], *name.split("."))
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " ".join(value) or None
    return None if isinstance(value, dict | list | None) else str(value)


def _natural(text: str) -> tuple[float, str]:
    try:
        number = float(text)
    except ValueError:
        return math.inf, text
    return (math.inf, text) if math.isnan(number) else (number, "")


def _telling_first(metrics: Iterable[str], sort: str) -> list[str]:
    """The one that gives the order, then those of a model's quality, and a step or an epoch last."""
    return sorted(
        metrics, key=lambda name: (name != sort, name in AXES, not _QUALITY.search(name), not _HELD_OUT.search(name))
    )


def _they_have(names: Iterable[str]) -> str:
    known = list(dict.fromkeys(names))
    return f"They have {some(known, 20)}." if known else "They have none."
