"""What a chat service is told of a run's end. The webhook's task gives it that service's form."""

import json
import re

from mpiflow.diagnosis.text import duration, one_line, shorten
from mpiflow.model.record import Record
from mpiflow.model.run_filter import short_name
from mpiflow.model.status import Phase
from mpiflow.report.status import goodput_text, number, registration_text, restarts_text
from mpiflow_initializers.chat import Link, Message

# In bytes of JSON. Together they stay well below the 28 KB of a Teams message, which counts Teams' own additions,
# and each is below the 3,000 characters of a Slack text.
_PARAGRAPH = 1500
_EVIDENCE_LINE = 360
_FACT = 400
_EVIDENCE_LINES = 8
_METRICS = 8
_ORIGINS = 3


def message(record: Record, dashboard: str | None) -> Message:
    status, origin = record.status(), dict(record.origin)
    diagnosis, report = status.diagnosis, origin.pop("report", None)
    failure = diagnosis if status.phase is Phase.FAILED else None
    ending = "was cancelled" if status.phase is Phase.CANCELLED else status.phase.lower()
    took = duration((status.since - status.created).total_seconds())
    links = [Link(label, url) for label, url in (("Open the run", dashboard), ("Open the report", report)) if url]
    link = next((each for each in links if re.fullmatch(r"https?://[!-~]{1,2000}", each.url)), None)
    facts = {
        "Metrics": ", ".join(f"{name} {number(value)}" for name, value in list(status.metrics.items())[:_METRICS]),
        "Model": status.model,
        "Registry": registration_text(status.registration),
        "MLflow": status.tracking and status.tracking.url,
        "Saved": (diagnosis and diagnosis.checkpoint) or (None if status.model else status.checkpoint),
        "Node": diagnosis and diagnosis.suspect_node,
        "Took": f"{took} ({restarts_text(status)})" if status.restarts else took,
        "Goodput": goodput_text(status),
        "Submitted by": short_name(status.submitted_by),
        "Cancelled by": short_name(status.cancelled_by),
        "Started from": ", ".join(f"{name} {value}" for name, value in list(origin.items())[:_ORIGINS]),
        "Warning": status.warnings[0] if status.warnings else None,
        "Report": None if link else report or record.command("report").strip("`"),
    }
    evidence = list(diagnosis.evidence) if diagnosis else []
    if (extra := len(evidence) - _EVIDENCE_LINES + 1) > 1:
        evidence[3 : 3 + extra] = [f"... {extra:,} more lines"]
    return Message(
        title=one_line(f"{status.run} {ending}{f': {failure.kind}' if failure else ''}", 140),
        outcome="failed" if status.phase is Phase.FAILED else "cancelled" if diagnosis else "succeeded",
        summary=_cut(diagnosis.summary if diagnosis else "", _PARAGRAPH),
        evidence=[text for line in evidence if (text := _cut(line, _EVIDENCE_LINE))],
        next_step=_cut(diagnosis.next_step if diagnosis else "", _PARAGRAPH),
        facts={label: text for label, value in facts.items() if (text := _cut(value or "", _FACT))},
        link=link,
    )


def _cut(text: str, most_bytes: int) -> str:
    """One line. In JSON a character may take up to 12 bytes."""
    limit, line = most_bytes, one_line(text, 10 * most_bytes)
    while len(json.dumps(short := shorten(line, limit))) > most_bytes + 2:
        limit = limit * 9 // 10
    return short
