"""Tells a job's webhook how its run ended."""

import html
import json
import os
from collections.abc import Callable
from typing import Any

from mpiflow.errors import MpiflowError
from mpiflow.job import Webhook
from mpiflow.model.record import Record
from mpiflow.model.status import Phase, RunStatus
from mpiflow.report import failure_text

FORMAT = 1

_FIELDS = {"run", "name", "phase", "attempt", "restarts", "metrics", "checkpoint", "model", "diagnosis"}
_METRICS_IN_TEXT = 8


def notify(record: Record, *, call: Callable[..., object] | None = None) -> str | None:
    """Posts the result, and gives a warning if that fails. It never raises, since a webhook must not fail a run.

    `call` is like `Client.call`. It posts for a webhook whose URL is in a Secret.
    """
    if record.job.webhook is None:
        return None
    try:
        _post(record.job.webhook, _document(record), record.job.workspace, call)
    except MpiflowError as error:
        return f"The webhook was not told of the result. {error}"
    except Exception as error:  # Its text could hold the URL.
        return f"The webhook was not told of the result, because of an unexpected {type(error).__name__}."
    return None


def _post(
    webhook: Webhook, document: dict[str, Any], workspace: str | None, call: Callable[..., object] | None
) -> None:
    from mpiflow_initializers.credentials import Credentials
    from mpiflow_initializers.tasks.webhook import post

    if webhook.secret and call:
        call("webhook", {"document": json.dumps(document)}, workspace=workspace, secret=webhook.secret)
    elif url := webhook.url or os.environ.get(webhook.env or ""):
        post(url, document, Credentials())
    elif webhook.env:
        raise MpiflowError(f"Set {webhook.env} in the environment of the process that waits for the run.")
    else:
        raise MpiflowError(f"The Secret {webhook.secret} cannot be read from here. Use `webhook: {{env: VARIABLE}}`.")


def _document(record: Record) -> dict[str, Any]:
    """Slack shows `text` and ignores the rest."""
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
