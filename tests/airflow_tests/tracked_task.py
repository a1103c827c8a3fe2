"""An Airflow task's link to its MLflow run: `make test-tracking`."""

from mpiflow import MPIJob
from support.tracking import tracker  # noqa: F401


def test_the_task_and_its_mlflow_run_name_each_other(dags, tracker, tmp_path):  # noqa: F811
    job = MPIJob.from_dict({"name": "wired", "command": "true", "tracking": tracker.setting()})
    (tmp_path / "job.yaml").write_text(job.to_yaml())

    result = dags.run("wired", job=str(tmp_path / "job.yaml"))

    kept = tracker.only_run()
    assert result.xcom("training.train")["tracking"]["run_id"] == kept.info.run_id
    assert (kept.info.status, kept.data.tags["mpiflow.origin.task"]) == ("FINISHED", "training.train")
