"""The operators in DAGs that Airflow runs in this process, on the local backend."""

import json
from pathlib import Path

import pytest

from mpiflow import MPIJob
from mpiflow.airflow import compat

CHECKPOINT_THEN_FAIL = """
mkdir "$MPIFLOW_CHECKPOINTS/step-1" && cd "$MPIFLOW_CHECKPOINTS/step-1" && echo 1 > weights && touch _SUCCESS
echo 'ValueError: the labels are wrong'; exit 1
"""


def job_file(folder, **fields):
    (folder / "job.yaml").write_text(MPIJob.from_dict({"name": "wired", **fields}).to_yaml())
    return str(folder / "job.yaml")


@pytest.mark.oldest_airflow
def test_each_operator_works_alone_with_templates_connections_and_assets(dags, minio, bucket, tmp_path, monkeypatch):
    for key in ("data/rows", "data/scratch.tmp"):
        minio.client.put_object(Bucket=bucket, Key=key, Body=f"{key}\n".encode())
    (tmp_path / "weights").write_text("weights\n")
    store = {"login": minio.access_key, "password": minio.secret_key, "extra": {"endpoint_url": minio.endpoint}}
    monkeypatch.setenv("AIRFLOW_CONN_STORE", json.dumps({"conn_type": "aws", **store}))

    result = dags.run("alone", dataset=f"s3://{bucket}/data/", model=str(tmp_path), to=f"s3://{bucket}/out")

    assert result.state == "success"
    dataset, trained, collected = (result.xcom(task) for task in ("dataset", "train", "collect"))
    assert collected["model"] == f"s3://{bucket}/out/{trained['run']}/model"
    output = minio.client.get_object(Bucket=bucket, Key=f"out/{trained['run']}/model/out")["Body"].read()
    assert output == b"data/rows\nweights\ntrain 7\n"

    staged = {name: dataset[name] for name in ("uri", "source", "digest")}
    assert list(result.asset_events("dataset").values()) == [staged, staged]  # The asset's, and the alias's.
    [event] = result.asset_events("train").values()
    assert event["inputs"]["dataset"] == {"source": dataset["source"], "digest": dataset["digest"]}
    [event] = result.asset_events("collect").values()
    assert (event["model"], event["model_digest"][:7]) == (collected["model"], "sha256:")

    xcoms = json.dumps([dataset, trained, collected])
    assert "__classname__" not in xcoms
    assert minio.secret_key not in xcoms


def test_registering_a_run_that_has_registered_itself_names_the_same_version(dags, registry, tmp_path):
    fields = {"checkpoints": str(tmp_path / "store"), "register": registry.field}
    job = job_file(tmp_path, command='echo 1 > "$MPIFLOW_OUTPUT/model"', **fields)

    result = dags.run("registered", job=job, name=registry.name)

    trained, [version] = result.xcom("train"), registry.versions()
    assert trained["registration"]["name"] == registry.name
    assert result.xcom("register", "version") == version["name"] == trained["run"]
    assert result.xcom("register", "digest") == trained["model_digest"]


def test_a_failed_training_is_collected_and_still_fails_the_dag_run(dags, tmp_path):
    job = job_file(tmp_path, command=["sh", "-c", CHECKPOINT_THEN_FAIL], checkpoints=str(tmp_path / "store"))
    result = dags.run("wired", job=job)

    assert result.state == "failed"
    assert (result.states["training.train"], result.states["training.collect"]) == ("failed", "success")
    assert result.tasks["training.train"].try_number == 1
    collected = result.xcom("training.collect")
    assert collected["checkpoint"] == f"{tmp_path}/store/{collected['run']}/checkpoints/step-1"
    assert "the labels are wrong" in result.xcom("training.collect", "_mpiflow_report")["html"]


@pytest.mark.oldest_airflow
def test_a_collector_that_is_the_last_task_hides_no_failure(dags, tmp_path):
    job = job_file(tmp_path, command=["sh", "-c", CHECKPOINT_THEN_FAIL], checkpoints=str(tmp_path / "store"))

    failed = dags.run("collector_last", job=job)

    assert failed.state == "failed"
    assert failed.xcom("collect", "checkpoint").endswith("checkpoints/step-1")
    assert dags.run("collector_last", job=str(tmp_path / "missing.yaml")).state == "failed"


def test_own_tasks_before_and_after_connect_and_the_jobs_globs_hold(dags, tmp_path):
    (tmp_path / "rows").mkdir()
    for name in ("train.csv", "test.csv"):
        (tmp_path / "rows" / name).write_text(name)
    dataset = {"uri": "/other", "exclude": ["test.csv"]}
    job = job_file(tmp_path, command='ls "$MPIFLOW_DATASET" > "$MPIFLOW_OUTPUT/seen"', dataset=dataset)

    result = dags.run("own_steps", job=job, rows=str(tmp_path / "rows"), scratch=str(tmp_path / "scratch"))

    assert result.xcom("after") == "train.csv\n"


def test_a_uri_a_staged_copy_and_a_model_from_other_tasks_are_named_inputs(dags, minio, bucket, tmp_path, monkeypatch):
    for key in ("rows/a.csv", "rows/b.tmp"):
        minio.client.put_object(Bucket=bucket, Key=key, Body=f"{key}\n".encode())
    store = {"login": minio.access_key, "password": minio.secret_key, "extra": {"endpoint_url": minio.endpoint}}
    monkeypatch.setenv("AIRFLOW_CONN_STORE", json.dumps({"conn_type": "aws", **store}))
    command = "cat $MPIFLOW_INPUT_EVAL_SET/* $MPIFLOW_INPUT_STAGED/* $MPIFLOW_INPUT_TEACHER/w > $MPIFLOW_OUTPUT/seen"
    job = {"name": "student", "command": command, "inputs": {"eval-set": {"uri": "/other", "exclude": ["*.tmp"]}}}
    (file := tmp_path / "job.yaml").write_text(json.dumps(job))

    result = dags.run("named_inputs", job=str(file), rows=f"s3://{bucket}/rows/", to=str(tmp_path / "store"))

    assert result.state == "success"
    trained = result.xcom("training.train")
    assert Path(trained["model"], "seen").read_text().split() == ["rows/a.csv", "rows/a.csv", "rows/b.tmp", "taught"]
    assert trained["inputs"]["teacher"]["digest"] == result.xcom("teacher", "model_digest")


def test_a_plan_pins_a_named_input_and_refuses_an_empty_one(dags, tmp_path):
    (rows := tmp_path / "rows").mkdir()
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.csv").write_text("unchanged")
    job = job_file(tmp_path, command="true", dataset=str(tmp_path / "data"), checkpoints=str(tmp_path / "store"))

    def plan(rows):
        return dags.run("named_input_changes", job=job, pointer=str(tmp_path / "current"), rows=rows)

    fingerprints = []
    for content in ("old", "new"):
        (rows / "a.csv").write_text(content)
        fingerprints.append(plan(str(rows)).xcom("plan", "fingerprint")["inputs.eval-set"])

    assert len(set(fingerprints)) == 2
    assert plan(None).states["plan"] == "failed"


def test_paths_start_at_the_dags_folder(dags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = dags.run("own_code").xcom("train", "model")
    assert Path(model, "seen").read_text().split() == ["train.sh", "train.sh"]


@pytest.mark.parametrize("upgraded_between_tries", [False, True] if compat.HAS_TASK_STATE_STORE else [False])
def test_a_fault_that_may_pass_is_retried_under_the_same_run(dags, runs, tmp_path, monkeypatch, upgraded_between_tries):
    class AfterTheFirstTry:
        def __bool__(self):
            return (tmp_path / "again").exists()

    if upgraded_between_tries:
        monkeypatch.setattr(compat, "HAS_TASK_STATE_STORE", AfterTheFirstTry())
    killed_once = f"test -e {tmp_path}/again || {{ touch {tmp_path}/again; kill -9 $$; }}"
    result = dags.run("wired", job=job_file(tmp_path, command=["sh", "-c", killed_once], max_restarts=0))

    assert result.state == "success"
    assert result.tasks["training.train"].try_number == 2
    assert runs.get(result.xcom("training.train")["run"]).status().attempt == 2


def test_a_bad_job_fails_at_once_with_its_field_and_starts_nothing(dags, tmp_path, capfd):
    (tmp_path / "job.yaml").write_text("name: bad\ncommand: [date]\nwokers: 2\n")
    result = dags.run("wired", job=str(tmp_path / "job.yaml"))

    assert result.state == "failed"
    assert result.tasks["training.dataset"].try_number == 1
    assert (result.states["training.train"], result.states["training.collect"]) == ("upstream_failed", "skipped")
    assert "job.yaml:3" in "".join(capfd.readouterr())


def test_mapped_tasks_get_a_run_each_even_with_equal_arguments(dags):
    result = dags.run("sweep")
    trained = [result.xcom("train", map_index=index) for index in range(3)]

    assert [each["metrics"]["rate"] for each in trained] == [0.1, 0.1, 0.3]
    assert len({each["run"] for each in trained}) == 3


def test_a_sensor_fails_with_the_run_that_it_watches(dags, runs):
    run = runs.submit(MPIJob(name="gated", command=["sh", "-c", "exit 3"]), "started elsewhere")
    result = dags.run("sensor_poke", key="started elsewhere")

    assert result.state == "failed"
    assert result.xcom("train", "run") == run.id
    assert result.xcom("train", "diagnosis")["kind"] == "application-error"
