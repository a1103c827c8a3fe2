"""Fine-tune a model: stage its data set and starting model side by side, train as one gang, and collect.

As it stands, this trains the digits example on the worker's machine. Name your own job file, or fill in the fields,
and set **Run on** to `kubernetes`. Checkpoints and the report are collected after a failure too.
"""

import os
from pathlib import Path
from typing import Any

from mpiflow.airflow import BACKEND_FROM_FORM, backend_params, job_from_params, job_params, training_steps
from mpiflow.airflow.compat import DAG, AssetAlias, Param, get_current_context, task

with DAG(
    "mpiflow_finetune",
    description="Stage, train with MPI and collect. An empty field leaves the job's own value.",
    doc_md=__doc__,
    tags=["mpiflow"],
    schedule=None,
    params={
        **backend_params("local"),
        "job": Param(
            "demo",
            "A path from the DAG's folder, or demo for the digits example. Empty means the fields alone.",
            type=["string", "null"],
            title="Job file",
        ),
        **job_params(),
    },
    default_args=BACKEND_FROM_FORM,
):

    @task(multiple_outputs=False)
    def check_job() -> dict[str, Any]:
        params = get_current_context()["params"]
        file = Path(__file__).parent / params["job"] if params["job"] else None
        if params["job"] == "demo":
            from mpiflow.demo import write_demo

            file = write_demo(Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser() / "digits")
        return job_from_params(params, file)

    training_steps(check_job(), retries=2, train_args={"deferrable": True, "outlets": [AssetAlias("mpiflow-models")]})
