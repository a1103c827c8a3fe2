"""Uploads to MinIO that are held half way, while something happens to the checkpoint or to the uploader."""

import random
import shutil

import pytest

from initializers.checkpoints.gate import Gate
from initializers.checkpoints.saves import RUN, Workspace, marked, write
from support.waiting import until

MIB = 1 << 20
WEIGHTS = random.Random(0).randbytes(40 * MIB)


@pytest.fixture
def gate(minio):
    gate = Gate(minio.endpoint, 28 * MIB)
    yield gate
    gate.close()


@pytest.fixture
def run(tmp_path, bucket, s3_env):
    run = Workspace(tmp_path, to=f"s3://{bucket}", keep=1)
    marked(run.checkpoints, 1)
    run.do("collect")
    marked(run.checkpoints, 2, WEIGHTS)
    return run


def open_uploads(minio, bucket):
    key = f"{RUN}/checkpoints/step-2/weights"
    return minio.client.list_multipart_uploads(Bucket=bucket, Prefix=key).get("Uploads", [])


def rewrite(path):
    with (path / "weights").open("r+b") as file:
        file.write(b"the next step's")


@pytest.mark.parametrize("change", [shutil.rmtree, rewrite, lambda path: write(path / "late shard", "x")])
def test_a_checkpoint_that_changes_during_its_upload_is_never_published(run, gate, start, minio, bucket, change):
    collector = start(run.task("collect"), **gate.env)
    until(gate.holding.is_set, "the upload to be half done")
    change(run.checkpoints / "step-2")
    gate.opened.set()

    assert collector.wait() == 0
    found = collector.result()["value"]
    assert found["checkpoint"].endswith("/step-1")
    assert found["skipped"] == ["step-2: it was rewritten or removed during its upload"]
    assert minio.keys(bucket, f"{RUN}/checkpoints/step-2") == []
    assert open_uploads(minio, bucket) == []


@pytest.fixture
def killed(run, gate, start, minio, bucket):
    uploader = start(run.task("upload"), **gate.env)
    until(gate.holding.is_set, "the upload to be half done")
    [upload] = open_uploads(minio, bucket)
    where = {"Bucket": bucket, "Key": upload["Key"], "UploadId": upload["UploadId"]}
    until(lambda: minio.client.list_parts(**where).get("Parts"), "a part to be stored")
    uploader.kill()
    uploader.wait()


@pytest.mark.usefixtures("killed")
def test_an_upload_continues_after_a_kill(run, start, minio, bucket):
    assert f"{RUN}/checkpoints/step-1/.mpiflow/manifest.json" in minio.keys(bucket)
    counter = Gate(minio.endpoint, float("inf"))

    assert start(run.task("collect"), **counter.env).wait() == 0

    counter.close()
    assert counter.passed < len(WEIGHTS) - 7 * MIB
    shutil.rmtree(run.run)
    assert run.do("restore") == {"checkpoint": "step-2"}
    assert (run.checkpoints / "step-2" / "weights").read_bytes() == WEIGHTS


@pytest.mark.usefixtures("killed")
def test_an_upload_that_can_never_be_finished_is_cleaned_up(run, minio, bucket):
    shutil.rmtree(run.checkpoints / "step-2")

    assert run.do("collect")["checkpoint"].endswith("/step-1")
    assert minio.keys(bucket, f"{RUN}/checkpoints/step-2") == []
    assert open_uploads(minio, bucket) == []
