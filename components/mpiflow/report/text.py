"""A failure, as it is shown in a terminal, a task's log and an exception."""

import re

from mpiflow.diagnosis.text import count, one_line
from mpiflow.model.status import Phase, RunStatus


def failure_text(status: RunStatus) -> str:
    """What happened, the evidence, what is safe and the next step."""
    diagnosis = status.diagnosis
    if diagnosis is None:
        return f"{status.run}: {status.phase}. {status.detail}".strip()
    if status.phase is Phase.CANCELLED:
        reason = re.sub(r"^[A-Z](?=[a-z])", lambda first: first[0].lower(), diagnosis.summary.rstrip("."))
        headline = f"{status.run} was {'' if reason.startswith('cancelled') else 'cancelled: '}{reason}."
    else:
        headline = f"{status.run} failed: {diagnosis.summary.rstrip('.')} ({diagnosis.kind}; {restarts(status)})."
    rows = [
        *((("" if index else "Evidence:"), text) for index, text in enumerate(diagnosis.evidence)),
        ("Node:", diagnosis.suspect_node),
        ("Saved:", diagnosis.checkpoint or status.checkpoint),
        ("Next:", diagnosis.next_step),
    ]
    return "\n".join([headline, *(f"  {label:<10}{one_line(text, 2000)}" for label, text in rows if text)])


def restarts(status: RunStatus) -> str:
    if not status.restarts:
        return "not restarted"
    gave_up = status.phase is Phase.FAILED and status.diagnosis is not None and status.diagnosis.worth_retrying
    return f"{'gave up after' if gave_up else 'after'} {count(status.restarts, 'restart')}"
