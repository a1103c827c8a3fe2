"""A KFP step's link to its MLflow run, and the dashboard's: `make test-tracking`."""

import json

from mpiflow.kfp import run_mpi_job
from support.tracking import tracker  # noqa: F401
from support.web_api import served


def test_the_step_and_the_dashboard_link_to_the_mlflow_run(client, start, tracker, tmp_path):  # noqa: F811
    job = {"name": "sft", "command": 'echo 1 > "$MPIFLOW_OUTPUT/model"', "tracking": tracker.setting()}

    step = start(run_mpi_job, job=json.dumps(job))
    code, log = step.end()

    assert code == 0, log
    model = json.loads((step.outputs / "trained_model").read_text())
    assert model["mlflow_run_id"] == tracker.only_run().info.run_id
    assert model["mlflow_url"] in log
    assert model["mlflow_url"] in (step.outputs / "summary").read_text()
    with served(tmp_path, "ui", "--local", "--no-browser") as api:
        links = api.get(f"namespaces/local/runs/{model['run']}")["links"]
    assert {"label": "MLflow run", "url": model["mlflow_url"]} in links
