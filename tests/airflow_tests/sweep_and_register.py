"""The sweep DAG and its operator, with real runs and a real MLflow. `make test-sweeps` runs this."""

import os

import pytest

from support.sweeps import assert_the_best_is_the_one_version
from support.waiting import until

os.environ["AIRFLOW__CORE__DEFAULT_TASK_RETRY_DELAY"] = "1"


def test_the_example_registers_one_version_though_every_task_is_retried(
    dags, runs, mlflow_server, tmp_path, monkeypatch
):
    """Each task's first try fails after all its work. The sweep's is lost before that too, with its trials live."""
    from mpiflow.airflow import SweepOperator

    def fail_once(task, context, result=None):
        if context["ti"].try_number == (2 if task.task_id == "sweep" else 1):
            raise RuntimeError("The worker was lost.")

    def defer(task, context, *arguments, real=SweepOperator._defer, **options):
        if context["ti"].try_number == 1:
            raise RuntimeError("The worker was lost.")
        real(task, context, *arguments, **options)

    monkeypatch.setattr(SweepOperator, "_defer", defer)
    for task in dags.by_id["mpiflow_sweep"].tasks:
        monkeypatch.setattr(type(task), "post_execute", fail_once)

    form = {"registry": mlflow_server.url, "model_name": "from-airflow", "checkpoints": str(tmp_path / "store")}
    result = dags.run("mpiflow_sweep", **form, env="EPOCHS=5", parallel=2)

    assert result.state == "success"
    assert {name: ti.try_number for name, ti in result.tasks.items()} == {"check_job": 2, "sweep": 3, "register": 2}
    swept = result.xcom("sweep")
    assert len(runs.list()) == len(swept["trials"]) == 3
    version = assert_the_best_is_the_one_version(
        runs, mlflow_server, "from-airflow", swept["sweep"], swept["run"], tmp_path / "got"
    )
    assert result.xcom("register", "version") == str(version.version)


@pytest.mark.parametrize("mode", ["blocking", "deferred"])
def test_a_task_that_times_out_cancels_all_its_trials(dags, runs, mode):
    result = dags.run(f"sweep_{mode}_timeout")

    def phases():
        return [each.phase for each in runs.list() if each.name == mode]

    assert result.state == "failed"
    until(lambda: phases() == ["Cancelled"] * 2, "both trials to be cancelled")
