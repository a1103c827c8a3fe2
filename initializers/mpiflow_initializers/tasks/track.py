"""The `track` operation: keeps a run's MLflow run up to date. `tracking/plan.py` describes its modes."""

import json
import logging
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from mpiflow_initializers import files, mlflow_client, workspace
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.progress import note
from mpiflow_initializers.retries import Backoff, Transient
from mpiflow_initializers.tasks.spec import Task
from mpiflow_initializers.tracking.mlflow_run import MlflowRun
from mpiflow_initializers.tracking.plan import FAILS, WORKS, Plan
from mpiflow_initializers.tracking.sender import Sender

POLL_SECONDS = 2.0
_PATIENCE = 3
"""Seconds after which no further try starts, when a launch or a run's end waits. The lifecycle asks again later."""


def run_task(task: Task) -> dict[str, Any]:
    logging.disable(logging.CRITICAL)  # The lifecycle reads the last line, and the client's would hide it.
    plan = Plan.from_json(task.arguments["plan"])
    sender = Sender(task, plan)
    if plan.mode == "follow":
        return _follow(task, plan, sender)
    backoff = Backoff(0.5, tries=3)
    while True:
        try:
            return _once(task, plan, sender)
        except Transient:
            if not backoff.wait(_PATIENCE):
                raise


def _once(task: Task, plan: Plan, sender: Sender) -> dict[str, Any]:
    credentials = Credentials.for_task(task)
    with mlflow_client.connect(plan.url, credentials, timeout=10 if plan.mode == "open" else 30) as client:
        run = sender.open(client)
        if plan.mode == "end":
            sender.send_news(run)
            sender.send_final_values(run)
            run.end()
        return _described(run, plan, credentials) | {"ending": plan.ending}


def _follow(task: Task, plan: Plan, sender: Sender) -> dict[str, Any]:
    """The Secret is read again after each failure, so a corrected one takes effect."""
    outcome = Path(task.workspace, workspace.outcome_file(task.run, task.attempt, task.incarnation))
    own_folder, backoff = Path(task.workspace, workspace.tracking(task.run)), Backoff(2, 30)

    def is_live() -> bool:
        return own_folder.exists() and not outcome.exists()

    while is_live():
        try:
            credentials = Credentials.for_task(task)
            with mlflow_client.connect(plan.url, credentials, timeout=30) as client:
                run = sender.open(client)
                run.resume()
                backoff.reset()
                note(WORKS + json.dumps(_described(run, plan, credentials)))
                while is_live():
                    sender.send_news(run)
                    time.sleep(POLL_SECONDS)
        except (MpiflowError, OSError) as error:
            note(FAILS + " ".join(str(files.explain(error) if isinstance(error, OSError) else error).split()))
            due = time.monotonic() + backoff.delay()
            while time.monotonic() < due and is_live():
                sender.sources.note_growth()
                time.sleep(1)
    return {}


def _described(run: MlflowRun, plan: Plan, credentials: Credentials) -> dict[str, str]:
    experiment, name = run.run.info.experiment_id, credentials.get("MLFLOW_WORKSPACE")
    query = f"?{urlencode({'workspace': name})}" if name else ""
    url = f"{plan.url}/#/experiments/{experiment}/runs/{run.id}{query}"
    return {"url": url, "run_id": run.id, "experiment_id": experiment}
