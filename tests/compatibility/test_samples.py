"""What each release stored opens whole."""

import json
import shutil
from pathlib import Path

import pytest

from mpiflow import Client, MPIJob
from mpiflow.backends.kubernetes.logs import saved_log
from mpiflow.model.record import Record
from mpiflow_initializers.__main__ import parse_task
from mpiflow_initializers.checkpoints.journal import Journal
from mpiflow_initializers.models.pointer import Pointer
from support.local_runs import mpiflow_json

RELEASES = sorted(Path(__file__).with_name("samples").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def samples(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "samples")


def assert_holds(opened, stored, where="the document"):
    """A later release may add fields, and loses none."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"version"}:
            assert key in opened, f"{where} has lost {key}"
            assert_holds(opened[key], stored[key], f"{where}.{key}")
    elif isinstance(stored, list):
        for index, pair in enumerate(zip(opened, stored, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert opened == stored, where


def test_a_job_file(samples):
    job = MPIJob.from_file(samples / "job.yaml")

    assert (job.workers, job.env, job.checkpoints.keep, job.dataset.include) == (2, {"EPOCHS": "2"}, 3, ("*.txt",))


def test_a_record_and_a_log_in_the_cluster(samples):
    [run] = (folder.name for folder in samples.glob("store/*"))
    record, log = (json.loads((samples / f"configmaps/{run}{end}.json").read_text()) for end in ("", "-2-log"))

    assert_holds(
        Record.parse(record["data"]["record"], run, "").model_dump(mode="json"), json.loads(record["data"]["record"])
    )
    [start] = saved_log.decode(log["binaryData"]["log.json.gz"], 2).starts.values()
    assert (0, "weights 2") in [(rank, text) for block in start.blocks for _, rank, text in block.rows()]


def test_a_local_run(samples):
    [file] = samples.glob("home/runs/*/record.json")
    stored = json.loads(file.read_text())

    run = Client.local(samples / "home").get(file.parent.name)

    assert_holds(run.record().model_dump(mode="json"), stored)
    assert (run.status().phase, run.status().restarts) == ("Succeeded", 1)
    assert (2, "weights 2") in [(line.attempt, line.text) for line in run.logs(rank=0)]
    assert "accuracy" in run.report_markdown()


def test_manifests_verify_and_a_checkpoint_restores(samples, tmp_path):
    [run], [staged] = samples.glob("store/*"), samples.glob("workspace/inputs/sha256-*")

    assert mpiflow_json("verify", staged, "--digest", staged.name.replace("-", ":"))["ok"]
    assert mpiflow_json("stage", run / "model", tmp_path / "model")["files"] == 2
    mpiflow_json("checkpoints", "restore", run, tmp_path / "out")
    assert (tmp_path / "out/step-2/weights").read_text() == "weights 2\n"


def test_upload_state(samples):
    [folder] = samples.glob("workspace/runs/*/checkpoints")
    journal = Journal(folder)

    assert journal.entries()["step-2"].published.endswith("step-2")
    assert (journal.model().stats.keys(), journal.start().world_size) == ({"metrics.json", "model.txt"}, 2)


def test_a_model_pointer(samples):
    state = Pointer(str(samples / "pointer")).read()

    assert (state.current.score, [event.action for event in state.events]) == (0.75, ["promoted", "not-promoted"])


def test_tasks(samples):
    texts = {path.stem: path.read_text() for path in samples.glob("tasks/*.json")}

    assert texts.keys() - {"follow", "upload"} == {"stage", "restore", "collect"}
    assert len(texts) == 4
    for text in texts.values():
        stored = json.loads(text)
        if stored["version"] == 1:
            kind = {"follow": "upload"}.get(stored["kind"], stored["kind"])
            stored |= {"version": 2, "kind": kind, "incarnation": stored.pop("series")}
        assert_holds(vars(parse_task(text)), stored)


def test_a_kfp_artifact(samples):
    from kfp import dsl

    from mpiflow.kfp.artifacts import data_uri

    stored = json.loads((samples / "kfp-artifact.json").read_text())

    assert data_uri(dsl.Model(uri="minio://artifacts/model", metadata=stored)) == stored["uri"]
