"""A run's status as text for a terminal."""

from collections import Counter
from datetime import UTC, datetime

from mpiflow.diagnosis.text import one_line
from mpiflow.model.status import RunStatus
from mpiflow.report import failure_text

_UNITS = ((86400, "d"), (3600, "h"), (60, "m"))


def age(since: datetime, now: datetime | None = None) -> str:
    seconds = max(((now or datetime.now(UTC)) - since).total_seconds(), 0)
    size, unit = next(((size, unit) for size, unit in _UNITS if seconds >= 2 * size), (1, "s"))
    return f"{int(seconds // size)}{unit}"


def doing(status: RunStatus, width: int = 2000) -> str:
    """What the run is doing or waiting for, or why it failed, on one line."""
    if status.diagnosis:
        return one_line(f"{status.diagnosis.kind}: {status.diagnosis.summary}", width)
    if status.detail or status.phase.final or not status.workers:
        return one_line(status.detail, width)
    states = Counter(worker.state for worker in status.workers)
    others = "".join(f", {number} {state}" for state, number in states.items() if state != "running")
    return f"{states['running']}/{len(status.workers)} workers running{others}"


def headline(status: RunStatus, now: datetime | None = None) -> str:
    detail = doing(status)
    return f"{status.run} is {status.phase} (for {age(status.since, now)}){f': {detail}' if detail else '.'}"


def status_text(status: RunStatus, now: datetime | None = None) -> str:
    rows = [("Metrics", ", ".join(f"{name} {_number(value)}" for name, value in status.metrics.items()))]
    if status.diagnosis:
        head = failure_text(status)
    elif status.phase.final:
        head = f"{status.run} succeeded."
        rows += [("Model", status.model or ""), ("Checkpoint", status.checkpoint or "")]
    else:
        head = headline(status, now)
        rows += [("Queue", status.queue or "")]
    rows += [("Restarts", str(status.restarts or "")), *(("Warning", warning) for warning in status.warnings)]
    width = 9 if status.diagnosis else 11
    return "\n".join([head, *(f"  {name + ':':<{width}} {value}" for name, value in rows if value)])


def _number(value: float | None) -> str:
    """Whole numbers stay whole, with no separators, since commas part the metrics."""
    return "not finite" if value is None else f"{value:.10g}" if value.is_integer() else f"{value:.5g}"
