"""The fine-tune and retraining DAGs on a real cluster, reached through a cncf-kubernetes connection."""

import json

import pytest

from mpiflow.demo import write_demo
from support.user_manifests import ALL_REDUCE, mpi_job

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture
def form(space, tmp_path, monkeypatch):
    """What a user would type to move the digits example to the cluster."""
    extra = {"kube_config_path": str(space.kubeconfig), "namespace": space.namespace}
    monkeypatch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", json.dumps({"conn_type": "kubernetes", "extra": extra}))
    job = write_demo(tmp_path)
    for file in tmp_path.glob("*/*"):
        space.s3.upload_file(str(file), space.bucket, f"{tmp_path.name}/{file.relative_to(tmp_path)}")
    root = f"s3://{space.bucket}/{tmp_path.name}"
    secrets = {f"{name}.secret": space.secret for name in ("code", "dataset", "model", "checkpoints")}
    return {
        "backend": "kubernetes",
        "job": str(job),
        "image": space.image,
        **{name: f"{root}/{name}/" for name in ("code", "dataset", "model", "checkpoints")},
        "overrides": json.dumps(secrets | {"resources.cpu": "10m", "launcher.cpu": "10m"}),
    }


def test_finetune_trains_as_a_gang_and_collects_to_the_store(dags, space, form):
    rdma = {"rdma": {"resource": "rdma/ib", "allow_tcp": True}}  # The test node's devices are only numbers.
    form["overrides"] = json.dumps(json.loads(form["overrides"]) | rdma)
    result = dags.run("mpiflow_finetune", **form, gpus=1, queue=space.queue)

    assert result.state == "success"
    assert result.xcom("training.dataset")["uri"].startswith(space.workspace)
    collected = result.xcom("training.collect")
    assert collected["metrics"]["accuracy"] >= 0.95
    key = collected["model"].removeprefix(f"s3://{space.bucket}/")
    assert space.s3.head_object(Bucket=space.bucket, Key=f"{key}/model.npz")["ContentLength"] > 0
    record = space.client().get(collected["run"]).record()
    assert len({worker.name for worker in record.attempt.workers}) == 2
    assert (record.attempt.gpus, record.job.scheduling.queue) == (2, space.queue)
    assert record.origin["dag"] == "mpiflow_finetune"


@pytest.mark.thorough
def test_a_user_manifests_mpijob_runs_with_the_dag_runs_label(dags, space, form, tmp_path):
    space.enforce("baseline")
    (file := tmp_path / "mpijob.json").write_text(json.dumps(mpi_job(space.image, ALL_REDUCE, workers=1)))
    try:
        result = dags.run("mpiflow_finetune", backend="kubernetes", job=str(file))
    finally:
        space.enforce("restricted")

    assert result.state == "success"
    assert result.xcom("training.train")["metrics"] == {"loss": 0.25}
    assert len(space.get("mpijobs", selector="mpiflow.dev/dag=mpiflow_finetune,mpiflow.dev/dag-run")) == 1


@pytest.mark.thorough
def test_retraining_promotes_and_then_skips(dags, form):
    first = dags.run("mpiflow_retrain", **form)
    assert set(first.states.values()) == {"success"}
    promoted = first.xcom("promote")
    assert promoted["model"] == first.xcom("train")["model"]
    assert promoted["candidate_score"] >= 0.95 > promoted["current_score"]

    second = dags.run("mpiflow_retrain", **form)
    assert (second.state, second.states["train"]) == ("success", "skipped")
