"""Train a classifier of handwritten digits on two MPI ranks, on this machine.

`python dags/demo.py` runs this DAG once in a private Airflow under ./.demo, with no server.
"""

import os
import sys
from pathlib import Path

if __name__ == "__main__":  # Airflow reads these when it is imported.
    DEMO = Path(".demo").resolve()
    for name in [name for name in os.environ if name.startswith("AIRFLOW_")]:
        del os.environ[name]  # They may name a real Airflow's database.
    os.environ["AIRFLOW_HOME"] = str(DEMO / "airflow")
    os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = str(Path(__file__).resolve())
    os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "false"
    os.environ.setdefault("MPIFLOW_HOME", str(DEMO / "home"))

from mpiflow.airflow import training_steps
from mpiflow.airflow.compat import DAG, Context, task

with DAG("mpiflow_demo", schedule=None, doc_md=__doc__, tags=["mpiflow"], default_args={"backend": "local"}) as dag:

    @task
    def write_job() -> str:
        from mpiflow.demo import write_demo

        return str(write_demo(Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser() / "digits"))

    training_steps(write_job())


def main() -> int:
    from airflow.utils import db

    log = DEMO / "airflow/demo.log"
    terminal = os.fdopen(os.dup(1), "w", buffering=1)
    results = {}

    def finished(context: Context) -> None:
        name = context["ti"].task_id
        results[name] = context["ti"].xcom_pull(task_ids=name)
        print(f"  {name:<18} done", file=terminal)

    def failed(context: Context) -> None:
        print(f"  {context['ti'].task_id:<18} failed: {context.get('exception')}", file=terminal)

    for step in dag.tasks:
        step.on_success_callback, step.on_failure_callback = [finished], [failed]

    print("Training on the UCI handwritten digits (E. Alpaydin, C. Kaynak) with a DAG and 2 MPI ranks.", file=terminal)
    print(f"Airflow's own output goes to {os.path.relpath(log)}.\n", file=terminal)
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    db.initdb()
    if dag.test().state != "success":
        print("\nThe DAG run failed.", file=terminal)
        return 1
    collected = results["training.collect"]
    print(f"\nHeld-out accuracy: {collected['metrics']['accuracy']:.4f}", file=terminal)
    places = {"Model": collected["model"], "Checkpoint": collected["checkpoint"], "Job": results["write_job"]}
    for title, path in places.items():
        print(f"{title + ':':<12}{os.path.relpath(path)}", file=terminal)
    return 0


if __name__ == "__main__":
    sys.exit(main())
