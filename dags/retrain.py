"""Retrain each night, and whenever the asset `mpiflow-training-data` gets an event.

A run skips if neither the inputs nor the job have changed. Otherwise it trains, scores the candidate and the current
model on one holdout, and moves the pointer only if the candidate is better by the margin.

Scheduled runs use the defaults below. As they stand, they retrain the digits example on the worker's machine.
"""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mpiflow.airflow import (
    BACKEND_FROM_FORM,
    MPIJobOperator,
    PlanRetrainingOperator,
    PromoteOperator,
    ScoreOperator,
    backend_params,
    job_from_params,
    job_params,
)
from mpiflow.airflow.compat import (
    DAG,
    IS_AIRFLOW_2,
    Asset,
    CronTriggerTimetable,
    Param,
    XComArg,
    asset_or_time_schedule,
    get_current_context,
    task,
)


def promotion(default: Any, title: str, description: str, **schema: Any) -> Param:
    return Param(default, description, title=title, section="Promotion", **{"type": "string", **schema})


with DAG(
    "mpiflow_retrain",
    description="Retrain if anything changed, and promote the result if it is better.",
    doc_md=__doc__,
    tags=["mpiflow"],
    schedule=asset_or_time_schedule(CronTriggerTimetable("0 2 * * *", timezone="UTC"), Asset("mpiflow-training-data")),
    # Airflow 2 needs a start_date, and with one Airflow runs last night's at once on unpausing.
    start_date=datetime(2025, 1, 1, tzinfo=UTC) if IS_AIRFLOW_2 else None,
    catchup=False,
    max_active_runs=1,
    params={
        **backend_params("local"),
        "job": Param(
            "demo",
            "A path from the DAG's folder, or demo for the digits example. Empty means the fields alone.",
            type=["string", "null"],
            title="Job file",
        ),
        "force": Param(False, "Even if nothing has changed.", type="boolean", title="Train anyway"),
        "warm_start": Param(True, "Else from the base model.", type="boolean", title="Start from the current model"),
        "pointer": promotion(None, "Pointer", "Empty means <checkpoints>/current.", type=["string", "null"]),
        "holdout": promotion(
            None,
            "Holdout",
            "What to score on. Empty means the dataset's entry named holdout.",
            type=["string", "null"],
        ),
        "score_command": promotion("python score.py", "Scoring command", "Scores $MPIFLOW_MODEL.", minLength=1),
        "metric": promotion("accuracy", "Metric", "Its name in the scoring's metrics.json.", minLength=1),
        "mode": promotion("max", "Better is", "The highest score, or the lowest.", enum=["max", "min"]),
        "margin": promotion(0.0, "Margin", "By how much the candidate must be better.", type="number", minimum=0),
        **job_params(),
    },
    default_args={**BACKEND_FROM_FORM, "retries": 2},
):

    @task(multiple_outputs=True)
    def check_job() -> dict[str, Any]:
        params = get_current_context()["params"]
        file = Path(__file__).parent / params["job"] if params["job"] else None
        if params["job"] == "demo":
            from mpiflow.demo import write_demo

            file = write_demo(Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser() / "digits")
        job = job_from_params(params, file)
        store = job.get("checkpoints", {}).get("to", "")
        return {"job": job, "pointer": params["pointer"] or f"{store.rstrip('/')}/current"}

    checked: Any = check_job()
    plan: Any = PlanRetrainingOperator(
        task_id="plan",
        job=checked["job"],
        pointer=checked["pointer"],
        holdout="{{ params.holdout or '' }}",
        score_command="{{ params.score_command }}",
        metric="{{ params.metric }}",
        mode="{{ params.mode }}",
        margin="{{ params.margin }}",
        warm_start="{{ params.warm_start }}",
        force="{{ params.force }}",
    ).output
    run = XComArg(MPIJobOperator(task_id="train", job=plan["job"], deferrable=True), "run")
    candidate = ScoreOperator(task_id="score_candidate", plan=plan, run=run, role="candidate", deferrable=True)
    current = ScoreOperator(task_id="score_current", plan=plan, run=run, role="current", deferrable=True)
    PromoteOperator(
        task_id="promote",
        plan=plan,
        run=run,
        candidate=XComArg(candidate, "metrics"),
        current=XComArg(current, "metrics"),
        outlets=[Asset("mpiflow-current-model")],
    )
