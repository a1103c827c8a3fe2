"""Train with three learning rates, and register the best model.

Give your registry's address. As it stands, this sweeps the digits example on the worker's machine. Name your own job
file, or fill in the fields, and set **Run on** to `kubernetes`. A trial that fails does not stop the others.
"""

import os
from pathlib import Path
from typing import Any

from mpiflow.airflow import (
    BACKEND_FROM_FORM,
    RegisterModelOperator,
    SweepOperator,
    backend_params,
    job_from_params,
    job_params,
)
from mpiflow.airflow.compat import DAG, Param, XComArg, get_current_context, task

OPTIONAL = {"type": ["string", "null"]}

with DAG(
    "mpiflow_sweep",
    description="Run a job for each value, and register the best model.",
    doc_md=__doc__,
    tags=["mpiflow"],
    schedule=None,
    params={
        **backend_params("local"),
        "job": Param(
            "demo",
            "A path from the DAG's folder, or demo for the digits example. Empty means the fields alone.",
            title="Job file",
            **OPTIONAL,
        ),
        "over": Param(
            "env.LEARNING_RATE=0.03,0.1,0.3",
            "A line for each field, with its values.",
            type="string",
            format="multiline",
            title="Sweep over",
        ),
        "best": Param("loss:min", "Such as loss:min or accuracy:max.", type="string", title="Best by"),
        "parallel": Param(None, "Empty means 4, or locally 1.", type=["integer", "null"], title="Trials at once"),
        "registry": Param(None, "Required. Such as https://mlflow.example.", title="Registry", **OPTIONAL),
        "registry_kind": Param("mlflow", type="string", enum=["mlflow", "kubeflow"], title="Kind of registry"),
        "registry_secret": Param(None, "The Secret with its login.", title="Registry's Secret", **OPTIONAL),
        "model_name": Param(None, "Empty means the job's name.", title="Model's name", **OPTIONAL),
        **job_params(),
    },
    default_args={**BACKEND_FROM_FORM, "retries": 2},
):

    @task(multiple_outputs=True)
    def check_job() -> dict[str, Any]:
        from mpiflow.airflow.compat import exceptions

        params = get_current_context()["params"]
        if not params["registry"]:
            raise exceptions.AirflowFailException(
                "Registry is empty. Give its address, such as https://mlflow.example."
            )
        file = Path(__file__).parent / params["job"] if params["job"] else None
        if params["job"] == "demo":
            from mpiflow.demo import write_demo

            file = write_demo(Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser() / "digits")
        return {"job": job_from_params(params, file), "over": params["over"]}

    checked: Any = check_job()
    sweep = SweepOperator(
        task_id="sweep",
        job=checked["job"],
        over=checked["over"],
        best="{{ params.best }}",
        parallel="{{ params.parallel or '' }}",
        deferrable=True,
    )
    RegisterModelOperator(
        task_id="register",
        run=XComArg(sweep, "run"),
        to="{{ params.registry }}",
        kind="{{ params.registry_kind }}",
        name="{{ params.model_name or '' }}",
        secret="{{ params.registry_secret or '' }}",
    )
