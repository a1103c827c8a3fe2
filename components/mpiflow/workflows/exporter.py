"""Prometheus metrics from the runs' records, which it only reads. docs/monitoring.md lists them."""

import math
import sys
import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from mpiflow.client import Client
from mpiflow.diagnosis import failure_kinds
from mpiflow.errors import MpiflowError
from mpiflow.model import turns
from mpiflow.model.record import EarlierAttempts, Record
from mpiflow.model.status import Phase, TimeSplit
from mpiflow.model.views import RunView, run_view

KEEP_TOTALS = timedelta(days=1)
"""How long a queue's totals outlive its last run, so that namespaces that come and go do not add series for ever."""
_BUCKETS = (10, 30, 60, 300, 900, 1800, 3600, 2 * 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400, math.inf)
_BOUNDS = [floatToGoString(bound) for bound in _BUCKETS]  # type: ignore[no-untyped-call]
_KINDS = sorted(
    {cause.kind for cause in vars(failure_kinds).values() if isinstance(cause, failure_kinds.Cause)} - {"cancelled"}
)
_ENDS = [phase.value for phase in Phase if phase.final]
_NO_EARLIER_ATTEMPTS = EarlierAttempts()


class _Total(NamedTuple):
    kind: type[CounterMetricFamily | HistogramMetricFamily]
    help: str
    label: str = ""
    values: Sequence[str] = ("",)
    """The label's known values, which start at 0: `increase` misses a series that starts at 1."""


_TOTALS = {
    "runs_finished": _Total(CounterMetricFamily, "Runs that ended.", "phase", _ENDS),
    "failures": _Total(
        CounterMetricFamily, "Faults that ended an attempt or restarted it in place, by diagnosis.", "kind", _KINDS
    ),
    "restarts": _Total(CounterMetricFamily, "Automatic restarts."),
    "preemptions": _Total(CounterMetricFamily, "Times that a queue took its quota back."),
    "gpu_seconds": _Total(CounterMetricFamily, "GPUs times running time, of attempts that have ended."),
    "time_seconds": _Total(CounterMetricFamily, "Where ended runs' time went.", "part", list(TimeSplit.model_fields)),
    "queue_wait_seconds": _Total(HistogramMetricFamily, "From an attempt's launch until it was admitted."),
    "run_duration_seconds": _Total(HistogramMetricFamily, "From a run's submission until its end.", "phase", _ENDS),
}
_GAUGES = {
    "runs": ("Runs that have a record, by phase.", "phase"),
    "gpus": ("GPUs that live runs ask for, by phase.", "phase"),
    "last_failure_timestamp_seconds": ("When a run last failed, as a Unix time.",),
    "run_phase_seconds": ("How long a live run has been in its phase.", "run", "phase"),
    "run_restarts": ("A live run's automatic restarts.", "run"),
    "run_gpu_seconds": ("A live run's GPUs times its running time so far.", "run"),
    "run_idle_gpus": ("GPUs that a running run has left unused for the site's idle_gpus_after.", "run"),
    "run_goodput_ratio": ("The share of a live run's time since admission that went into work that was kept.", "run"),
    "run_time_seconds": ("Where a live run's time has gone so far.", "run", "part"),
    "worker_info": ("1 for each running worker's pod.", "run", "pod", "worker"),
}


@dataclass(slots=True)
class _Run:
    """How much of a run is in the totals. Of a finished run nothing else is kept."""

    version: object = None
    queue: str = ""
    phase: Phase = Phase.STARTING
    accepted: bool = True
    live: Record | None = None
    gpu_seconds: float = 0
    preemptions: int = 0
    restarts_in_place: int = 0
    failures: tuple[tuple[str, int], ...] = ()
    time_split: TimeSplit | None = None
    last_admitted: int = 0
    last_restarted: int = 0
    last_finished: int = 0
    """These three are numbers of attempts, which stay true when a record drops its oldest ones."""


@dataclass
class _Queue:
    """The totals of one queue of one namespace, by metric and label."""

    used: datetime
    last_failure: float = 0
    sums: defaultdict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    buckets: defaultdict[tuple[str, str], list[int]] = field(
        default_factory=lambda: defaultdict(lambda: [0] * len(_BUCKETS))
    )

    def add(self, name: str, amount: float = 1, label: str = "") -> None:
        self.sums[name, label] += max(amount, 0)
        if _TOTALS[name].kind is HistogramMetricFamily:
            self.buckets[name, label][bisect_left(_BUCKETS, amount)] += 1

    def count_attempts(self, view: RunView, run: _Run) -> None:
        earlier, attempts = view.earlier_attempts or _NO_EARLIER_ATTEMPTS, view.attempts
        for attempt in attempts:
            if attempt.queue_seconds is not None and attempt.number > run.last_admitted:
                run.last_admitted = attempt.number
                self.add("queue_wait_seconds", attempt.queue_seconds)
        gpu_seconds = earlier.gpu_seconds + sum(each.gpu_seconds for each in attempts if each.ended and each.stopped)
        preemptions = earlier.preemptions + sum(each.preemptions for each in attempts)
        failures, counted = Counter(earlier.failures), Counter(dict(run.failures))
        failures.update(each.diagnosis.kind for each in attempts if each.diagnosis and each.outcome != "cancelled")
        in_place = sum((Counter(each.restarts_by_kind) for each in attempts), Counter[str]())
        failures.update(in_place)
        restarts = earlier.restarts_in_place + in_place.total()
        self.add("restarts", restarts - run.restarts_in_place)
        run.restarts_in_place = max(run.restarts_in_place, restarts)
        self.add("gpu_seconds", gpu_seconds - run.gpu_seconds)
        self.add("preemptions", preemptions - run.preemptions)
        for kind, count in (failures - counted).items():
            self.add("failures", count, kind)
        run.gpu_seconds, run.preemptions = max(run.gpu_seconds, gpu_seconds), max(run.preemptions, preemptions)
        run.failures = tuple((sys.intern(kind), count) for kind, count in (failures | counted).items())

    def count_time(self, view: RunView, run: _Run) -> None:
        """Only at a run's end, since until then training may yet turn out to be redone. A retry adds its own."""
        if view.phase.final and view.time_split and view.attempt > run.last_finished:
            for (part, seconds), (_, counted) in zip(view.time_split, run.time_split or TimeSplit(), strict=True):
                self.add("time_seconds", seconds - counted, part)
            run.time_split = None if view.phase == Phase.SUCCEEDED else view.time_split

    def count_history(self, view: RunView, run: _Run) -> None:
        submitted, over, attempt = view.created, False, 1
        for change in view.history:
            if over:
                submitted = change.time
            elif change.phase == Phase.RESTARTING and change.attempt > max(attempt, run.last_restarted):
                run.last_restarted = change.attempt
                self.add("restarts")
            attempt = change.attempt
            if (over := change.phase.final) and change.attempt > run.last_finished:
                run.last_finished = change.attempt
                self.add("runs_finished", label=change.phase.value)
                self.add("run_duration_seconds", (change.time - submitted).total_seconds(), change.phase.value)
            if change.phase == Phase.FAILED:
                self.last_failure = max(self.last_failure, change.time.timestamp())


class Tally:
    """Counts each event of a run once, however often it is given the run, so totals outlive the records.

    A new tally counts only what records are left. `labels` go on the totals: if they differ from the last one's,
    Prometheus sees new series, where it would take a lower total for a reset and count all of it again.
    The caller keeps threads apart.
    """

    def __init__(self, labels: Mapping[str, str] | None = None) -> None:
        self._labels = dict(labels or {})
        self._runs: defaultdict[str, dict[str, _Run]] = defaultdict(dict)
        self._queues: defaultdict[str, dict[str, _Queue]] = defaultdict(dict)

    def namespaces(self) -> list[str]:
        return list(self._queues)

    def has(self, namespace: str, identity: str, version: object) -> bool:
        run = self._runs.get(namespace, {}).get(identity)
        return run is not None and run.version == version

    def update(self, namespace: str, identity: str, record: Record, version: object = None) -> None:
        """A run made again under the same name has another `identity`."""
        now = datetime.now(UTC)
        view, run = run_view(record, now), self._runs[namespace].get(identity)
        if run is None or (record.accepted and not run.accepted):  # A refused job that is corrected starts afresh.
            run = self._runs[namespace][identity] = _Run()
        run.version, run.queue, run.phase = version, sys.intern(view.queue or ""), view.phase
        run.accepted, run.live = record.accepted, None if view.phase.final else record
        if run.queue not in self._queues[namespace]:
            self._queues[namespace][run.queue] = _Queue(now)
        self._queues[namespace][run.queue].count_attempts(view, run)
        self._queues[namespace][run.queue].count_time(view, run)
        self._queues[namespace][run.queue].count_history(view, run)

    def forget(self, namespace: str, identity: str) -> None:
        self._runs.get(namespace, {}).pop(identity, None)

    def keep_only(self, namespace: str, identities: Container[str]) -> None:
        for identity in [each for each in self._runs.get(namespace, ()) if each not in identities]:
            self.forget(namespace, identity)

    def metrics(self, readable: Mapping[str, bool], now: datetime, without_totals: Container[str] = ()) -> list[Metric]:
        """Of these namespaces. One that cannot be read keeps its totals, and has no gauges."""
        up = GaugeMetricFamily("mpiflow_up", "Whether the namespace's runs could be read.", labels=["namespace"])
        gauges = {
            name: GaugeMetricFamily(f"mpiflow_{name}", text, labels=["namespace", "queue", *labels])
            for name, (text, *labels) in _GAUGES.items()
        }
        for namespace, is_up in readable.items():
            self._drop_unused_queues(namespace, now)
            up.add_metric([namespace], is_up)
            for (name, *labels), amount in self._gauges(namespace, now).items() if is_up else ():
                gauges[name].add_metric([namespace, *labels], amount)
        counted = [namespace for namespace in readable if namespace not in without_totals]
        return [up, *gauges.values(), *(self._total(name, counted) for name in _TOTALS)]

    def _drop_unused_queues(self, namespace: str, now: datetime) -> None:
        used, queues = {run.queue for run in self._runs[namespace].values()}, self._queues[namespace]
        for name, queue in list(queues.items()):
            if name in used:
                queue.used = now
            elif now - queue.used > KEEP_TOTALS:
                del queues[name]
        if not queues:
            del self._queues[namespace], self._runs[namespace]

    def _gauges(self, namespace: str, now: datetime) -> dict[tuple[str, ...], float]:
        """By the gauge's name, the queue, and the gauge's own labels."""
        sums: defaultdict[tuple[str, ...], float] = defaultdict(float)
        runs = self._runs.get(namespace, {}).values()
        for (queue, current), count in Counter((run.queue, run.phase) for run in runs).items():
            for phase in Phase:
                sums["runs", queue, phase.value] += count * (phase == current)
                if not phase.final:
                    sums["gpus", queue, phase.value] = 0
        for run in runs:
            for (name, *labels), amount in _live_gauges(run_view(run.live, now), now) if run.live else ():
                sums[name, run.queue, *labels] += amount
            if run.live and run.live.attempt.gpus and run.phase == Phase.RUNNING:
                sums["run_idle_gpus", run.queue, run.live.id] = run.live.attempt.starts.idle_gpus
        for queue, totals in self._queues.get(namespace, {}).items():
            sums["last_failure_timestamp_seconds", queue] = totals.last_failure
        return sums

    def _total(self, name: str, namespaces: Iterable[str]) -> Metric:
        total = _TOTALS[name]
        names = [*self._labels, "namespace", "queue", *filter(None, [total.label])]
        family = total.kind(f"mpiflow_{name}", total.help, labels=names)
        for namespace in namespaces:
            for queue, totals in self._queues.get(namespace, {}).items():
                for value in dict.fromkeys([*total.values, *(label for of, label in totals.sums if of == name)]):
                    labels = [*self._labels.values(), namespace, queue, *filter(None, [value])]
                    amount = totals.sums.get((name, value), 0)
                    if isinstance(family, HistogramMetricFamily):
                        counts = accumulate(totals.buckets[name, value])
                        family.add_metric(labels, list(zip(_BOUNDS, counts, strict=True)), amount)
                    else:
                        family.add_metric(labels, amount)
        return family


def _live_gauges(view: RunView, now: datetime) -> Iterator[tuple[tuple[str, ...], float]]:
    yield ("gpus", view.phase.value), view.gpus
    if not view.detail.startswith(turns.WAITING):  # The alert on a long wait is about the site's queue.
        yield ("run_phase_seconds", view.run, view.phase.value), (now - view.since).total_seconds()
    yield ("run_restarts", view.run), view.restarts
    yield ("run_gpu_seconds", view.run), view.gpu_seconds
    if view.goodput is not None:
        yield ("run_goodput_ratio", view.run), view.goodput
    for part, seconds in view.time_split or ():
        yield ("run_time_seconds", view.run, part), seconds
    attempt = view.attempts[-1]
    for worker in attempt.workers:
        if worker.state == "running":
            pod = worker.name or f"{attempt.name}-{worker.index}"  # A local worker has no pod.
            yield ("worker_info", view.run, pod, str(worker.index)), 1


class Exporter(Collector):
    """Reads each namespace's records at every scrape. `labels` are as for `Tally`."""

    def __init__(
        self, clients: Mapping[str, Client], on_error: Callable[[str], None], labels: Mapping[str, str] | None = None
    ) -> None:
        self._clients, self._on_error, self._tally = clients, on_error, Tally(labels)
        self._lock = threading.Lock()
        self._errors: dict[str, str] = {}

    def collect(self) -> Iterable[Metric]:
        with self._lock:
            readable = {namespace: self._read(namespace) for namespace in self._clients}
            return self._tally.metrics(readable, datetime.now(UTC))

    def _read(self, namespace: str) -> bool:
        try:
            found = self._clients[namespace].backend.records()
        except MpiflowError as error:
            if self._errors.get(namespace) != str(error):
                self._errors[namespace] = str(error)
                self._on_error(f"The runs in {namespace} could not be read. {error}")
            return False
        self._errors.pop(namespace, None)
        records = {f"{record.id}/{record.uid or record.created}": record for record in found}
        self._tally.keep_only(namespace, records)
        for identity, record in records.items():
            self._tally.update(namespace, identity, record)
        return True
