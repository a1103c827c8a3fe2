"""The latest value of each metric that the ranks print."""

from collections.abc import Mapping

from mpiflow.launch.events import parse_event
from mpiflow.model.status import LogLine
from mpiflow_initializers.metric_lines import parse_metrics

MAX_METRICS = 100


class LastMetrics:
    """Each metric's latest value, from the lowest rank that prints it, so that it does not depend on a race.

    A start with no checkpoint discards earlier values, because the training that they describe was lost.
    """

    def __init__(self, earlier: Mapping[str, float | None] | None = None) -> None:
        self.values = dict(earlier or {})
        self._sources: dict[str, tuple[int, int]] = {}

    def add(self, line: LogLine) -> None:
        if line.rank is None:
            if (event := parse_event(line)) and event.name == "resume" and not event.fields.get("checkpoint"):
                self.values, self._sources = {}, {}
            return
        source, sources = (line.attempt, -line.rank), self._sources
        for name, value in parse_metrics(line.text).items():
            if source >= sources[name] if name in sources else len(sources) < MAX_METRICS:
                self.values[name], sources[name] = value, source
