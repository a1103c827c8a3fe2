"""Each DAG in dags/, run by Airflow on the local backend."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mpiflow.demo import write_demo
from support.airflow_home import ROOT


def test_the_demo_says_little_reaches_its_accuracy_and_can_be_run_again(tmp_path, monkeypatch):
    monkeypatch.delenv("MPIFLOW_HOME")
    models = set()
    for _ in range(2):
        done = subprocess.run([sys.executable, ROOT / "dags/demo.py"], cwd=tmp_path, capture_output=True, text=True)
        output = done.stdout + done.stderr
        assert done.returncode == 0, output
        assert len(output.splitlines()) < 20
        assert float(re.search(r"Held-out accuracy: (\S+)", output)[1]) >= 0.95
        models.add(tmp_path / re.search(r"Model: +(\S+)", output)[1] / "model.npz")

    assert [model.is_file() for model in models] == [True, True]
    assert [path.name for path in tmp_path.iterdir()] == [".demo"]


@pytest.mark.oldest_airflow
def test_finetune_overrides_the_job_with_the_form_and_does_not_render_its_text(dags, runs, tmp_path):
    form = {"workers": 1, "checkpoints": str(tmp_path), "env": "NOTE={{ 1 + 1 }}", "overrides": "max_restarts: 7"}
    form |= {"inputs": "one=demo.py\r\ntwo = retrain.py", "secret": "storage"}
    result = dags.run("mpiflow_finetune", **form)

    assert result.state == "success"
    collected = result.xcom("training.collect")
    assert collected["metrics"]["accuracy"] >= 0.95
    assert Path(collected["model"]).parent.parent == tmp_path
    job = runs.get(collected["run"]).record().job
    assert (job.workers, job.env["NOTE"], job.max_restarts) == (1, "{{ 1 + 1 }}", 7)
    assert [source.uri for source in job.inputs.values()] == [str(ROOT / "dags/demo.py"), str(ROOT / "dags/retrain.py")]
    assert job.secret == collected["store_secret"] == "storage"
    assert list(result.asset_events("training.train")) == [Path(collected["model"]).as_uri()]


def test_retraining_promotes_then_skips_then_keeps_the_current_model_unless_beaten(dags, runs, tmp_path):
    form = {"job": str(write_demo(tmp_path / "digits")), "checkpoints": str(tmp_path / "store")}

    first = dags.run("mpiflow_retrain", **form)
    assert set(first.states.values()) == {"success"}
    promoted = first.xcom("promote")
    assert promoted["candidate_score"] > promoted["current_score"]
    assert [event["digest"] for event in first.asset_events("promote").values()] == [promoted["digest"]]

    unchanged = dags.run("mpiflow_retrain", **form)
    assert (unchanged.state, unchanged.states["train"]) == ("success", "skipped")
    assert "have changed" in unchanged.xcom("plan", "reason")

    no_better = dags.run("mpiflow_retrain", **form, margin=0.5, env="EPOCHS=1")
    assert runs.get(no_better.xcom("train", "run")).status().inputs["model"].digest == promoted["digest"]
    assert (no_better.state, no_better.states["promote"]) == ("success", "skipped")
    assert no_better.xcom("promote", "current_score") == promoted["candidate_score"]
    assert no_better.xcom("promote", "digest") == promoted["digest"]
    assert no_better.asset_events("promote") == {}


def test_a_seeded_mirror_serves_each_source_with_its_origin_gone(dags, runs, minio, s3_env, tmp_path, monkeypatch):
    buckets = [minio.new_bucket(), minio.new_bucket()]
    for bucket in buckets:
        minio.client.put_object(Bucket=bucket, Key="data/rows", Body=bucket.encode())
    sources = [f"s3://{bucket}/data/" for bucket in buckets]

    assert dags.run("mpiflow_seed_mirror", sources=sources, to=str(tmp_path / "mirror")).state == "success"

    for bucket in buckets:
        minio.client.delete_object(Bucket=bucket, Key="data/rows")
    rules = {"offline": True, "mirrors": [{"prefix": "s3://", "to": [str(tmp_path / "mirror")]}]}
    (tmp_path / "mirrors.yaml").write_text(json.dumps(rules))
    monkeypatch.setenv("MPIFLOW_MIRRORS", str(tmp_path / "mirrors.yaml"))
    assert [Path(runs.stage(source).uri, "rows").read_text() for source in sources] == buckets
