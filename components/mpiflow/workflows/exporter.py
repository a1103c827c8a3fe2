"""Prometheus metrics from the runs' records, which it only reads. docs/monitoring.md lists them."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mpiflow.client import Client
from mpiflow.diagnosis import failure_kinds
from mpiflow.errors import MpiflowError
from mpiflow.model.record import Record
from mpiflow.model.status import Phase

_BUCKETS = (10, 30, 60, 300, 900, 1800, 3600, 2 * 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)
_DURATION = partial(Histogram, buckets=_BUCKETS)
_KINDS = sorted(
    {cause.kind for cause in vars(failure_kinds).values() if isinstance(cause, failure_kinds.Cause)} - {"cancelled"}
)
_ENDS = [phase.value for phase in Phase if phase.final]


class _Total(NamedTuple):
    kind: Callable[..., Counter | Histogram]
    help: str
    label: str | None = None
    values: Sequence[str | None] = (None,)
    """The label's known values, which start at 0: `increase` misses a series that starts at 1."""


_TOTALS = {
    "runs_finished": _Total(Counter, "Runs that ended.", "phase", _ENDS),
    "failures": _Total(Counter, "Attempts that failed, by diagnosis.", "kind", _KINDS),
    "restarts": _Total(Counter, "Automatic restarts."),
    "preemptions": _Total(Counter, "Times that a queue took its quota back."),
    "gpu_seconds": _Total(Counter, "GPUs times running time, of attempts that have ended."),
    "queue_wait_seconds": _Total(_DURATION, "From an attempt's launch until it was admitted."),
    "run_duration_seconds": _Total(_DURATION, "From a run's submission until its end.", "phase", _ENDS),
}
_GAUGES = {
    "runs": ("Runs that have a record, by phase.", "phase"),
    "gpus": ("GPUs that live runs ask for, by phase.", "phase"),
    "run_phase_seconds": ("How long a live run has been in its phase.", "run", "phase"),
    "run_restarts": ("A live run's automatic restarts.", "run"),
    "run_gpu_seconds": ("A live run's GPUs times its running time so far.", "run"),
    "worker_info": ("1 for each running worker's pod.", "run", "pod", "worker"),
}


class Event(NamedTuple):
    """Something that happened once to a run. `when` distinguishes it from the run's other events of that metric."""

    metric: str
    when: object
    amount: float = 1
    label: str | None = None


def events(record: Record) -> Iterator[Event]:
    for attempt in record.attempts:
        admitted = min(filter(None, (attempt.admitted, attempt.started)), default=None)
        if attempt.launched and admitted and not attempt.preemptions:
            yield Event("queue_wait_seconds", attempt.number, max((admitted - attempt.launched).total_seconds(), 0))
        for count in range(attempt.preemptions):
            yield Event("preemptions", (attempt.number, count))
        if attempt.ended and attempt.step in ("collecting", "over"):  # By now its times are those of its log.
            yield Event("gpu_seconds", attempt.number, attempt.gpus * max(attempt.seconds(attempt.ended), 0))
        if attempt.diagnosis and attempt.outcome != "cancelled":
            yield Event("failures", attempt.number, label=attempt.diagnosis.kind)
    submitted, over = record.created, False
    for change in record.history:
        if over:
            submitted = change.time
        elif change.phase == Phase.RESTARTING:
            yield Event("restarts", change.attempt)
        if over := change.phase.final:
            seconds = max((change.time - submitted).total_seconds(), 0)
            yield Event("runs_finished", change.attempt, label=change.phase.value)
            yield Event("run_duration_seconds", change.attempt, seconds, change.phase.value)


def gauge_values(record: Record, now: datetime) -> Iterator[tuple[tuple[str, ...], float]]:
    """What a run adds to the gauges, each under the gauge's name and its own labels."""
    for phase in Phase:
        yield ("runs", phase.value), phase == record.phase
        if not phase.final:
            yield ("gpus", phase.value), record.attempt.gpus * (phase == record.phase)
    if record.phase.final:
        return
    yield ("run_phase_seconds", record.id, record.phase.value), (now - record.history[-1].time).total_seconds()
    yield ("run_restarts", record.id), record.restarts
    yield ("run_gpu_seconds", record.id), sum(attempt.gpus * attempt.seconds(now) for attempt in record.attempts)
    for worker in record.attempt.workers:
        if worker.state == "running":
            pod = worker.name or f"{record.attempt_name}-{worker.index}"  # A local worker has no pod.
            yield ("worker_info", record.id, pod, str(worker.index)), 1


class Exporter(Collector):
    """Reads each namespace's records at every scrape. It counts each event once, so totals outlive the records.

    A new exporter counts only what records are left. `labels` go on the totals: if they differ from the last
    exporter's, Prometheus sees new series, where it would take a lower total for a reset and count all of it again.
    """

    def __init__(
        self, clients: Mapping[str, Client], on_error: Callable[[str], None], labels: Mapping[str, str] | None = None
    ) -> None:
        self._clients, self._on_error, self._labels = clients, on_error, dict(labels or {})
        self._lock = threading.Lock()
        self._counted: dict[str, set[object]] = {}
        self._errors: dict[str, str] = {}
        self._totals: dict[str, Counter | Histogram] = {}
        for name, total in _TOTALS.items():
            names = [*self._labels, "namespace", "queue", *filter(None, [total.label])]
            self._totals[name] = total.kind(name, total.help, names, "mpiflow", registry=None)

    def collect(self) -> Iterable[Metric]:
        up = GaugeMetricFamily("mpiflow_up", "Whether the namespace's runs could be read.", labels=["namespace"])
        gauges = {
            name: GaugeMetricFamily(f"mpiflow_{name}", text, labels=["namespace", "queue", *labels])
            for name, (text, *labels) in _GAUGES.items()
        }
        with self._lock:
            for namespace in self._clients:
                records = self._read(namespace)
                up.add_metric([namespace], records is not None)
                if records is None:
                    continue
                self._count(namespace, records)
                now, sums = datetime.now(UTC), dict[tuple[str, ...], float]()
                for record in records:
                    for key, amount in gauge_values(record, now):
                        sums[_queue(record), *key] = sums.get((_queue(record), *key), 0) + amount
                for (queue, name, *labels), amount in sums.items():
                    gauges[name].add_metric([namespace, queue, *labels], amount)
            return [up, *gauges.values(), *(family for total in self._totals.values() for family in total.collect())]

    def _read(self, namespace: str) -> list[Record] | None:
        try:
            records = self._clients[namespace].backend.records()
        except MpiflowError as error:
            if self._errors.get(namespace) != str(error):
                self._errors[namespace] = str(error)
                self._on_error(f"The runs in {namespace} could not be read. {error}")
            return None
        self._errors.pop(namespace, None)
        return records

    def _count(self, namespace: str, records: Sequence[Record]) -> None:
        for queue in set(map(_queue, records)):
            for name, total in _TOTALS.items():
                for value in total.values:
                    self._series(name, namespace, queue, value)
        counted: set[object] = set()
        before = self._counted.get(namespace, set())
        for record in records:
            for event in events(record):
                identity = (record.id, record.created, event.metric, event.when)
                if identity not in before and identity not in counted:
                    series = self._series(event.metric, namespace, _queue(record), event.label)
                    (series.observe if isinstance(series, Histogram) else series.inc)(event.amount)
                counted.add(identity)
        self._counted[namespace] = counted

    def _series(self, name: str, *labels: str | None) -> Counter | Histogram:
        return self._totals[name].labels(*self._labels.values(), *(label for label in labels if label is not None))


def _queue(record: Record) -> str:
    return record.job.queue or ""
