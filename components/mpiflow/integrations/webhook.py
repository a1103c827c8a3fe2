"""Tells a job's webhook how its run ended."""

import html
import json
from typing import Any

from mpiflow.integrations.chat_message import message
from mpiflow.job import Webhook
from mpiflow.model.record import Record
from mpiflow.model.status import Phase, RunStatus
from mpiflow.report import failure_text
from mpiflow_initializers.tasks.spec import Task

FORMAT = 1

_FIELDS = {"run", "name", "phase", "attempt", "restarts", "metrics", "checkpoint", "model", "registration", "diagnosis"}
_METRICS_IN_TEXT = 8


def task(webhook: Webhook, record: Record, dashboard: str | None = None) -> Task:
    """Posts a finished run's result. As a task it has the run's network and Secret, not the controller's.

    Only the task can read the URL, so it gets both the document and the message for a chat, and chooses.
    """
    bodies = {"document": json.dumps(_document(record)), "message": message(record, dashboard).to_json()}
    arguments = bodies | webhook.model_dump(exclude_none=True)
    return Task("call", operation="webhook", arguments=arguments, secret=webhook.secret)


def _document(record: Record) -> dict[str, Any]:
    """A receiver that imitates Slack shows `text` and ignores the rest."""
    status, origin = record.status(), dict(record.origin)
    where = f" -n {namespace}" if (namespace := record.context.get("namespace")) else ""
    link, command = origin.pop("report", None), f"mpiflow report {status.run}{where}"
    text = f"{_summary(status)}\n  Report:   {link or command}"
    return {
        "text": html.escape(text, quote=False),  # Unescaped, <!channel> in a log line would page everybody.
        "format": FORMAT,
        **json.loads(status.model_dump_json(include=_FIELDS)),
        "report": link,
        "report_command": command,
        "origin": origin,
    }


def _summary(status: RunStatus) -> str:
    if status.phase is not Phase.SUCCEEDED:
        return failure_text(status)
    metrics = [f"{name} {value:.6g}" for name, value in status.metrics.items() if value is not None]
    rows = {"Metrics:": ", ".join(metrics[:_METRICS_IN_TEXT]), "Model:": status.model}
    return "\n".join([f"{status.run} succeeded.", *(f"  {label:<10}{text}" for label, text in rows.items() if text)])
