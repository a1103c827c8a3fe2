"""What Airflow's provider manager reads. It runs while Airflow is still being imported, so it imports none of it."""

from importlib.metadata import version
from typing import Any


def get_provider_info() -> dict[str, Any]:
    def modules(*names: str) -> list[dict[str, Any]]:
        return [{"integration-name": "mpiflow", "python-modules": [f"mpiflow.airflow.{name}" for name in names]}]

    dashboard_url = {
        "description": "Where a task's Dashboard button leads. `{run}` and `{namespace}` are filled in.",
        "version_added": "0.1.0",
        "type": "string",
        "example": "https://grafana.example/d/training?var-run={run}&var-namespace={namespace}",
        "default": "",
    }
    return {
        "package-name": "mpiflow",
        "name": "mpiflow",
        "description": "Stage data, run MPI training and collect checkpoints, on Kubernetes or on one machine.",
        "versions": [version("mpiflow")],
        "integrations": [{"integration-name": "mpiflow", "tags": ["software"]}],
        "hooks": modules("hook"),
        "operators": modules("staging", "training", "retraining", "registering", "sweeps"),
        "sensors": modules("sensor"),
        "triggers": modules("trigger", "sweeps"),
        "extra-links": ["mpiflow.airflow.links.ReportLink", "mpiflow.airflow.links.DashboardLink"],
        "config": {"mpiflow": {"description": "Options for mpiflow.", "options": {"dashboard_url": dashboard_url}}},
    }
