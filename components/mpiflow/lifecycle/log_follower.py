"""Reads an attempt's log as it grows, each line once, for its metrics and its events."""

from datetime import datetime

from mpiflow.backends.base import Runner
from mpiflow.diagnosis import LastMetrics
from mpiflow.launch.events import parse_event
from mpiflow.lifecycle.log_events import Logged, apply_events, matters
from mpiflow.model.record import Record


class LogFollower:
    """It holds an event until it is given a record that has it, so a save that fails loses nothing."""

    def __init__(self, runner: Runner, record: Record) -> None:
        self._runner = runner
        self._attempt = (record.uid, record.attempt.number)
        self._cursor = self._last_event = ""
        self._events: list[Logged] = []
        self._metrics = LastMetrics(record.metrics)

    def follows(self, record: Record) -> bool:
        return self._attempt == (record.uid, record.attempt.number)

    def read(self, record: Record) -> None:
        for line, cursor in self._runner.attempt_logs(record, self._cursor):
            self._cursor = cursor
            if record.job.manifest:  # It has no events, and its lines may have no tag.
                self._metrics.add(line._replace(rank=line.rank or 0))
                continue
            self._metrics.add(line)
            if (event := parse_event(line)) and matters(event, self._last_event):
                self._events.append(Logged(line.time, event))
                self._last_event = event.name

    def with_events(self, record: Record, now: datetime) -> Record:
        self._events = [each for each in self._events if each.time > record.attempt.starts.read_until]
        return apply_events(record, self._events, now)

    def with_metrics(self, record: Record) -> Record:
        return record.changed(metrics=dict(self._metrics.values))
