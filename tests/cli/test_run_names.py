"""A run's name, or `last`, in place of a URI or a job file."""

import json
from pathlib import Path

import pytest

from mpiflow import MPIJob
from support.downloads import TRAIN
from support.local_runs import mpiflow, mpiflow_json
from support.stored_runs import stored_run


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/nonexistent")
    monkeypatch.chdir(tmp_path)


def test_a_runs_model_is_verified_in_its_store_mirrored_and_compared_with_a_folder(client, minio, bucket, s3_env):
    run = client.submit(MPIJob(name="a", command=TRAIN, checkpoints=f"s3://{bucket}/out"))
    run.wait()
    digest = run.download("model").digest
    other = run.download("checkpoint", checkpoint="latest").path

    verified = mpiflow_json("verify", "last")
    assert (verified["ok"], verified["digest"], verified["path"]) == (True, digest, run.status().model)
    assert mpiflow_json("verify", "model", "--digest", run.id)["ok"]
    assert f"not {digest}" in mpiflow("verify", other, "--digest", "last", code=1).stdout
    assert mpiflow_json("mirror", "last", "--to", "mirror")[0]["digest"] == digest

    key = f"out/{run.id}/model/weights.bin"
    minio.client.put_object(Bucket=bucket, Key=key, Body=bytes(600000))
    assert mpiflow_json("verify", run.id, code=1)["problems"] == ["weights.bin has changed"]
    minio.client.delete_object(Bucket=bucket, Key=key)
    assert "weights.bin is missing" in run.verify().problems[0]


def test_a_run_is_an_input_and_is_repeated_with_its_own_code(client):
    (code := Path("code")).mkdir()
    (code / "train.sh").write_text('echo "first $N" > "$MPIFLOW_OUTPUT/weights"')
    first = client.submit(MPIJob(name="a", command="sh train.sh", code=str(code.absolute()), env={"N": "1"}))
    first.wait()
    (code / "train.sh").write_text("exit 3")
    Path("next.yaml").write_text("{name: next, command: 'cat $MPIFLOW_MODEL/weights', model: last}")

    assert first.verify().problems == ()
    for _ in range(2):
        assert "[rank 0] first 1" in mpiflow("run", "next.yaml", "--local", "--key", "k").stdout
    again = mpiflow_json("run", first.id, "--set", "env.N=2")

    assert again["run"] != first.id
    assert Path(again["model"], "weights").read_text() == "first 2\n"


def test_a_dry_run_resolves_last_as_a_run_would(client):
    run = stored_run(client, "a")
    Path("job.yaml").write_text("{name: next, image: a, command: train, resume_from: last}")

    [plan] = json.loads(mpiflow("run", "job.yaml", "--local", "--dry-run", "-o", "json").stdout)

    assert plan["job"]["resume_from"] == run
    assert "no cluster" in mpiflow("run", "job.yaml", "--dry-run", code=2).stderr


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("checkpoints collect last store", "mpiflow collect last --to store"),
        ("checkpoints collect . last", "only its own"),
        ("models show last", "did not start from a model pointer"),
        ("sweep last --over env.A=1,2 --best loss:min", "would be a trial"),
        ("verify last", "has no model"),
    ],
)
def test_a_run_that_cannot_stand_for_the_uri_is_refused_and_is_never_taken_for_a_folder(client, words, expected):
    stored_run(client, "a")

    assert expected in mpiflow(*words.split(), code=2).stderr
    assert not Path("last").exists()


def test_a_run_is_repeated_from_its_folder_in_a_store_with_ranks_that_follow_the_gpus(client, tmp_path):
    (tmp_path / "data").write_text("1")
    run = client.submit(
        MPIJob(name="a", command="true", dataset=str(tmp_path / "data"), checkpoints=str(tmp_path / "store"))
    )
    run.wait()

    for source in (f"store/{run.id}", f"store/{run.id}/job/job.yaml"):
        done = mpiflow("run", source, "--local", "--set", "resources.gpus=4", "--dry-run", "-o", "text")
        assert "4 (1 worker x 4)" in done.stdout
        assert "not in the store" in done.stderr
