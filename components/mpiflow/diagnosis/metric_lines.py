"""The latest value of each metric that the ranks print."""

from collections.abc import Iterable, Mapping

from mpiflow.launch.events import parse_event
from mpiflow.model.status import LogLine
from mpiflow_initializers.metric_lines import parse_metrics

MAX_METRICS = 100


def last_metrics(
    lines: Iterable[LogLine], earlier: Mapping[str, float | None] | None = None
) -> dict[str, float | None]:
    """Each metric's latest value, from the lowest rank that prints it, so that it does not depend on a race.

    A start with no checkpoint discards earlier values, because the training that they describe was lost.
    """
    values = dict(earlier or {})
    sources: dict[str, tuple[int, int]] = {}
    for line in lines:
        if line.rank is None:
            if (event := parse_event(line)) and event.name == "resume" and not event.fields.get("checkpoint"):
                values, sources = {}, {}
            continue
        source = (line.attempt, -line.rank)
        for name, value in parse_metrics(line.text).items():
            if source >= sources[name] if name in sources else len(sources) < MAX_METRICS:
                values[name], sources[name] = value, source
    return values
