"""A run's status or failure as plain text, for a terminal, a task's log or an exception."""

import re
from collections import Counter
from datetime import UTC, datetime

from mpiflow.diagnosis.text import count, duration, one_line
from mpiflow.model.status import CodeVersion, Phase, Registration, RunStatus, TimeSplit

_UNITS = ((86400, "d"), (3600, "h"), (60, "m"))
_CHECKPOINTS = 3


def age(since: datetime) -> str:
    seconds = max((datetime.now(UTC) - since).total_seconds(), 0)
    size, unit = next(((size, unit) for size, unit in _UNITS if seconds >= 2 * size), (1, "s"))
    return f"{int(seconds // size)}{unit}"


def activity(status: RunStatus, width: int = 2000) -> str:
    """What the run is doing or waiting for, or why it failed, on one line."""
    if status.diagnosis:
        return one_line(f"{status.diagnosis.kind}: {status.diagnosis.summary}", width)
    if status.detail or status.phase.final or not status.workers:
        return one_line(status.detail, width)
    states = Counter(worker.state for worker in status.workers)
    others = "".join(f", {many} {state}" for state, many in states.items() if state != "running")
    return f"{states['running']}/{len(status.workers)} workers running{others}"


def headline(status: RunStatus) -> str:
    detail = activity(status)
    return f"{status.run} is {status.phase} (for {age(status.since)}){f': {detail}' if detail else '.'}"


def status_text(status: RunStatus) -> str:
    rows = [("Metrics", ", ".join(f"{name} {number(value)}" for name, value in status.metrics.items()))]
    if status.diagnosis:
        head = failure_text(status)
    elif status.phase.final:
        head = f"{status.run} succeeded."
        rows += [("Model", status.model or ""), ("Checkpoint", status.checkpoint or "")]
        rows += [("Registry", registration_text(status.registration))]
    else:
        head = headline(status)
        rows += [("Queue", status.queue or ""), *_checkpoint_rows(status)]
    users = {"submitted": status.submitted_by, "cancelled": status.cancelled_by}
    rows += [
        ("Restarts", str(status.restarts or "")),
        *(("", f"{age(each.time)} ago: {one_line(each.summary)} ({each.kind})") for each in status.recent_restarts),
        ("Goodput", goodput_text(status)),
        ("MLflow", status.tracking.url if status.tracking else ""),
        ("Code", _code_text(status.code) if status.code and status.code.commit else ""),
        ("User", one_line(", ".join(f"{verb} by {user}" for verb, user in users.items() if user))),
        *(("Warning", warning) for warning in status.warnings),
    ]
    width = 9 if status.diagnosis else 11
    return "\n".join([head, *(f"  {name and name + ':':<{width}} {value}" for name, value in rows if value)])


def registration_text(registration: Registration | None) -> str:
    if registration is None:
        return ""
    states = {
        "registered": f"version {registration.version}",
        "pending": "not yet a version",
        "failed": "not a version",
    }
    text = f"{states[registration.state]} of {registration.name} in {registration.to}"
    unchecked = registration.state == "registered" and registration.error
    return one_line(f"{text} (it could not be checked again: {unchecked})" if unchecked else text, 2000)


def registration_line(registration: Registration) -> str:
    """For a log, with why it is not a version."""
    why = "" if registration.state == "registered" else registration.error or ""
    return f"Registry: {registration_text(registration)}. {why}".strip()


def _code_text(code: CodeVersion) -> str:
    commit = one_line(code.commit or "")[:12]
    return f"{code.digest[:19]}, at commit {commit}{' with uncommitted changes' if code.dirty else ''}"


def goodput_text(status: RunStatus) -> str:
    """Empty before the run's admission."""
    if status.goodput is None or status.time_split is None:
        return ""
    parts = ", ".join(f"{name} {duration(seconds)}" for name, seconds in time_parts(status.time_split))
    used = f"; {hours(status.gpu_hours * 3600)} GPU-hours" if status.gpu_hours else ""
    return f"{percent(status.goodput)}{f' ({parts})' if parts else ''}{used}"


def time_parts(split: TimeSplit) -> list[tuple[str, float]]:
    """Those that are long enough to show."""
    return [(name, seconds) for name, seconds in split if seconds > 0.05]


def percent(share: float) -> str:
    return f"{share:.1%}".replace(".0%", "%")


def hours(seconds: float) -> str:
    amount = seconds / 3600
    return f"{amount:,.2f}" if amount >= 0.1 else f"{amount:.2g}"


def _checkpoint_rows(status: RunStatus) -> list[tuple[str, str]]:
    texts = [
        one_line(saved.uri if saved.in_store else f"{saved.uri} (only in the workspace)", 2000)
        for saved in status.checkpoints[:_CHECKPOINTS]
    ]
    if len(status.checkpoints) > _CHECKPOINTS:
        texts.append("and older ones, which `-o json` lists")
    return [("" if index else "Checkpoint", text) for index, text in enumerate(texts)]


def failure_text(status: RunStatus) -> str:
    """What happened, the evidence, what is safe and the next step."""
    diagnosis = status.diagnosis
    if diagnosis is None:
        return f"{status.run}: {status.phase}. {status.detail}".strip()
    if status.phase is Phase.CANCELLED:
        reason = re.sub(r"^[A-Z](?=[a-z])", lambda first: first[0].lower(), diagnosis.summary.rstrip("."))
        head = f"{status.run} was {'' if reason.startswith('cancelled') else 'cancelled: '}{reason}."
    else:
        head = f"{status.run} failed: {diagnosis.summary.rstrip('.')} ({diagnosis.kind}; {restarts_text(status)})."
    rows = [
        *((("" if index else "Evidence:"), text) for index, text in enumerate(diagnosis.evidence)),
        ("Node:", diagnosis.suspect_node),
        ("Saved:", diagnosis.checkpoint or status.checkpoint),
        ("Next:", diagnosis.next_step),
    ]
    return "\n".join([head, *(f"  {label:<10}{one_line(text, 2000)}" for label, text in rows if text)])


def restarts_text(status: RunStatus) -> str:
    if not status.restarts:
        return "not restarted"
    gave_up = status.phase is Phase.FAILED and status.diagnosis is not None and status.diagnosis.worth_retrying
    return f"{'gave up after' if gave_up else 'after'} {count(status.restarts, 'restart')}"


def number(value: float | None) -> str:
    """Whole numbers stay whole, with no separators, because commas separate the metrics."""
    return "not finite" if value is None else f"{value:.10g}" if value.is_integer() else f"{value:.5g}"
