"""A run's status as text for a terminal."""

from datetime import UTC, datetime

from mpiflow.report import failure_text
from mpiflow.status import RunStatus

_UNITS = ((86400, "d"), (3600, "h"), (60, "m"))


def age(since: datetime, now: datetime | None = None) -> str:
    seconds = max(((now or datetime.now(UTC)) - since).total_seconds(), 0)
    size, unit = next(((size, unit) for size, unit in _UNITS if seconds >= 2 * size), (1, "s"))
    return f"{int(seconds // size)}{unit}"


def status_text(status: RunStatus, now: datetime | None = None) -> str:
    rows = [("Metrics", ", ".join(f"{name} {_number(value)}" for name, value in status.metrics.items()))]
    if status.diagnosis:
        head = failure_text(status)
    elif status.phase.final:
        head = f"{status.run} succeeded."
        rows += [("Model", status.model or ""), ("Checkpoint", status.checkpoint or "")]
    else:
        head = f"{status.run} is {status.phase} (for {age(status.since, now)})"
        head += f": {status.detail}" if status.detail else "."
        running = sum(worker.state == "running" for worker in status.workers)
        rows += [("Workers", f"{running}/{len(status.workers)} running" if status.workers else "")]
    rows += [("Restarts", str(status.restarts or "")), *(("Warning", warning) for warning in status.warnings)]
    width = 9 if status.diagnosis else 11
    return "\n".join([head, *(f"  {name + ':':<{width}} {value}" for name, value in rows if value)])


def _number(value: float | None) -> str:
    return "not a number" if value is None else f"{value:.10g}" if value.is_integer() else f"{value:.5g}"
