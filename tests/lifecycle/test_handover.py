"""The job that is stored with a run's results, and a colleague who repeats it from the bucket."""

import shutil
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from mpiflow import MPIJob, Source
from mpiflow.lifecycle import handover
from mpiflow.model.requests import Prepared, new_record
from support.folders import write
from support.hub import Hub
from support.local_runs import failure_of, mpiflow, mpiflow_json

SCRIPT = b'#!/bin/sh\ncat "$MPIFLOW_DATASET"/* "$MPIFLOW_MODEL"/* "$MPIFLOW_INPUT_EXTRA"/* > "$MPIFLOW_OUTPUT/w.bin"\n'


def stored_job(minio, bucket, run):
    return yaml.safe_load(minio.client.get_object(Bucket=bucket, Key=f"out/{run.id}/job/job.yaml")["Body"].read())


def job_in(bucket, folder, **fields):
    (write(folder, {"train.sh": SCRIPT}) / "train.sh").chmod(0o755)
    fields = {"command": ["./train.sh"], "code": str(folder), "checkpoints": f"s3://{bucket}/out", **fields}
    return MPIJob.from_dict({"name": "test", **fields})


def test_a_colleague_repeats_a_run_from_the_bucket_though_the_code_and_the_home_are_gone(
    client, minio, s3_env, tmp_path, monkeypatch
):
    bucket = minio.new_bucket()
    for key in ("data/a.txt", "data/left-out.log", "extra/b.txt"):
        minio.client.put_object(Bucket=bucket, Key=key, Body=key.encode())
    with closing(Hub()) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.commit({"model.safetensors": b"first"})
        copy = client.stage(Source(uri=f"s3://{bucket}/data/", exclude=["*.log"]))
        inputs = {"dataset": copy.uri, "model": "hf://org/name", "inputs": {"extra": f"s3://{bucket}/extra/"}}
        run = client.submit(job_in(bucket, tmp_path / "src", **inputs))
        run.wait(timeout=120)
        hub.commit({"model.safetensors": b"second"})
        shutil.rmtree(tmp_path / "src")
        shutil.rmtree(client.backend.home / "workspace")
        monkeypatch.setenv("MPIFLOW_HOME", str(tmp_path / "colleague"))

        again = mpiflow_json("run", f"s3://{bucket}/out/{run.id}", "--local")

        digests = {name: staged.digest for name, staged in run.status().inputs.items()}
        assert {name: staged["digest"] for name, staged in again["inputs"].items()} == digests
        assert (
            mpiflow_json("download", "last", tmp_path / "m", "--local")["digest"]
            == run.record().collection.model_digest
        )
        assert "notes" not in stored_job(minio, bucket, run)["x-stored"]

        minio.client.put_object(Bucket=bucket, Key="extra/b.txt", Body=b"changed")
        monkeypatch.setenv("MPIFLOW_HOME", str(tmp_path / "third"))
        refused = mpiflow("run", f"s3://{bucket}/out/{run.id}/job/job.yaml", "--local", code=1)
        assert "not the pinned" in refused.stdout + refused.stderr
    assert "There is no job at" in mpiflow("run", f"s3://{bucket}/out/other", "--local", code=2).stderr


@pytest.mark.parametrize("fails_in", ["staging", "training"])
def test_a_failed_runs_job_is_stored_with_its_code_and_says_what_it_lacks(client, minio, s3_env, tmp_path, fails_in):
    bucket = minio.new_bucket()
    dataset = f"s3://{bucket}/nothing/" if fails_in == "staging" else str(write(tmp_path / "data", {"a": b"a"}))
    run = client.submit(
        job_in(bucket, tmp_path / "src", dataset=dataset, command=["false"], workspace=str(tmp_path / "w"))
    )

    kind = failure_of(run).diagnosis.kind

    stored = stored_job(minio, bucket, run)
    assert (kind == "staging-failed") == (fails_in == "staging")
    [note] = stored["x-stored"]["notes"]
    assert note.startswith("dataset: It is not pinned" if fails_in == "staging" else f"dataset: It is at {dataset}")
    assert MPIJob.from_dict(stored).workspace is None
    key = stored["code"]["uri"].removeprefix(f"s3://{bucket}/")
    assert minio.client.get_object(Bucket=bucket, Key=f"{key}/train.sh")["Body"].read() == SCRIPT
    assert not any("data/a" in key or key.endswith("/a") for key in minio.keys(bucket))


def test_a_store_that_cannot_be_reached_leaves_the_failure_as_it_was(client, s3_env, tmp_path):
    run = client.submit(job_in("no-such-bucket", tmp_path / "src", dataset=str(tmp_path / "missing")))

    assert failure_of(run).diagnosis.kind == "staging-failed"
    assert not run.record().uncollected


def test_a_repeat_neither_registers_nor_posts():
    told = {"register": {"to": "https://registry.example", "kind": "mlflow"}, "webhook": "https://chat.example/a"}
    job = MPIJob.from_dict({"name": "a", "command": ["true"], "checkpoints": "s3://models/a", **told})

    repeat, notes = handover.pinned_job(new_record("a-1", "k", Prepared(job, {}, ""), datetime.now(UTC)))

    assert (repeat.register, repeat.webhook) == (None, None)
    assert [note.partition(":")[0] for note in notes] == ["register", "webhook"]


@pytest.mark.parametrize("from_registry", [True, False])
def test_only_a_digest_that_a_registry_knows_pins_the_image(from_registry):
    job = MPIJob.from_dict({"name": "a", "command": ["true"], "image": "registry.example:5000/train:1"})
    digest = "sha256:" + "a" * 64
    record = new_record("a-1", "k", Prepared(job, {}, ""), datetime.now(UTC))

    plan = handover.plan(record.with_attempt(image_digest=digest, image_from_registry=from_registry), job.checkpoints)

    assert job.merged(plan["changes"]).image == job.image + f"@{digest}" * from_registry
    assert bool(plan["notes"]) != from_registry


def test_the_first_version_of_a_stored_job_opens():
    job = MPIJob.from_file(Path(__file__).with_name("samples") / "stored-job-v1.yaml")

    assert job.code.uri.endswith(f"/job/code-{job.code.digest[7:19]}")
