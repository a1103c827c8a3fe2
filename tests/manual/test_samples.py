"""The manual's commands and Python samples that need no cluster, each page's in order, in a reader's folder."""

import os
from contextlib import closing

import pytest

from manual.samples import REPOSITORY, blocks, commands, newest_run, pages_with_samples, program, run
from mpiflow import MPIJob
from mpiflow.demo import write_demo
from mpiflow_initializers.models.pointer import Pointer
from mpiflow_initializers.models.promotion import Candidate
from mpiflow_initializers.stores import open_store
from mpiflow_initializers.stores.publish import publish
from support.folders import write
from support.hub import Hub
from support.user_manifests import mpi_job

PHASES = {"guides/failed-run": "Failed"}


@pytest.fixture(scope="module")
def buckets(minio):
    for name in ("corpus", "models", "mirror"):
        minio.client.create_bucket(Bucket=name)
    minio.client.put_object(Bucket="corpus", Key="2026-12/words.txt", Body=b"some words")


@pytest.fixture
def hub():
    with closing(Hub()) as hub:
        hub.commit({"config.json": b"{}", "model.safetensors": b"weights"})
        yield hub


@pytest.fixture
def folder(tmp_path, s3_env, buckets):
    """Holds what the pages say that their reader has."""
    folder = tmp_path / "reader"
    job = MPIJob.from_file(write_demo(folder / "mpiflow-demo")).merged({"env.EPOCHS": 2}).to_yaml().encode()
    manifest = MPIJob.from_dict(mpi_job("example/train:1", "pass")).to_yaml().encode()
    checkpoint = {"out/step-1/weights": b"weights", "out/step-1/_SUCCESS": b""}
    (folder / "components").symlink_to(REPOSITORY / "components")
    return write(folder, {"job.yaml": job, "jobs/llama.yaml": job, "mpijob.yaml": manifest} | checkpoint)


def with_three_models(folder):
    for number in (1, 2, 3):
        uri = f"s3://models/digits/run-{number}"
        digest = publish(write(folder / "weights", {"w": b"%d" % number}), open_store(uri)).manifest.digest
        rival = {"against": number - 1 or None, "against_score": number - 1}
        Pointer("s3://models/digits/current").promote(Candidate(f"run-{number}", uri, digest, "m", number, **rival))


def with_the_pages_mirrors_file(folder, hub):
    """Its first mirror, a server that has nothing, is passed over."""
    [text] = (text for text in blocks("storage", "yaml") if "offline" in text)
    (folder / "mirrors.yaml").write_text(text.replace("https://hub.corp.example", f"{hub.url}/empty"))


@pytest.mark.parametrize("page", pages_with_samples("here"))
def test_a_pages_samples_work_as_printed(page, folder, hub, client):
    env = os.environ | {"HF_ENDPOINT": hub.url, "KUBECONFIG": os.devnull}
    words = {
        "hf://sentence-transformers/all-MiniLM-L6-v2": "hf://org/name",
        "hf://org/model": "hf://org/name",
        "hf://datasets/org/corpus": "hf://datasets/org/name",
        "/media/usb/hf": folder / "usb",
    }
    if page == "retraining":
        with_three_models(folder)
    if page == "storage":
        with_the_pages_mirrors_file(folder, hub)

    for command in commands(page, "here"):
        run(command, folder, env, words | newest_run(client))
    if samples := program(page, "here"):
        (folder / "samples.py").write_text(samples)
        run("python samples.py", folder, env)

    assert {status.phase for status in client.list()} <= {PHASES.get(page, "Succeeded")}
