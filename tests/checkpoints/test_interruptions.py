"""Uploads to MinIO that are held half way, while something happens to the checkpoint or to the uploader."""

import random
import shutil
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from checkpoints.saves import RUN, Workspace, marked, write
from support.waiting import until

MIB = 1 << 20
WEIGHTS = random.Random(0).randbytes(40 * MIB)


class Gate:
    """A relay on the loopback that holds all requests once `allowed` bytes have passed, until it is opened."""

    def __init__(self, endpoint, allowed):
        self.passed, self.holding, self.opened = 0, threading.Event(), threading.Event()
        self._allowed, self._upstream = allowed, ("127.0.0.1", urlsplit(endpoint).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._listener.getsockname()[1]}"}
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.opened.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._upstream)
                threading.Thread(target=self._relay, args=(client, server, True), daemon=True).start()
                threading.Thread(target=self._relay, args=(server, client, False), daemon=True).start()

    def _relay(self, source, target, counted):
        with source, suppress(OSError):
            while data := source.recv(65536):
                self.passed += len(data) * counted
                if counted and self.passed > self._allowed:
                    self.holding.set()
                    self.opened.wait()
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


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
    follower = start(run.task("follow"), **gate.env)
    until(gate.holding.is_set, "the upload to be half done")
    [upload] = open_uploads(minio, bucket)
    where = {"Bucket": bucket, "Key": upload["Key"], "UploadId": upload["UploadId"]}
    until(lambda: minio.client.list_parts(**where).get("Parts"), "a part to be stored")
    follower.kill()
    follower.wait()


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
