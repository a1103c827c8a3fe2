"""What each release stored opens whole."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from mpiflow import Client, MPIJob
from mpiflow.agent.state import AttemptFiles
from mpiflow.backends.kubernetes import migration
from mpiflow.backends.kubernetes.logs import saved_log
from mpiflow.backends.kubernetes.training_runs import intake
from mpiflow.backends.kubernetes.training_runs.status import is_settled, render_status
from mpiflow_initializers.__main__ import parse_task
from mpiflow_initializers.checkpoints.journal import Journal
from mpiflow_initializers.models.pointer import Pointer
from support.local_runs import mpiflow_json

RELEASES = sorted(Path(__file__).with_name("samples").iterdir())
TRAINING_RUNS = [
    Path(__file__).parents[1] / "backends/kubernetes/samples/training-run-v1alpha1.json",
    *(path for release in RELEASES for path in release.glob("trainingruns/*.json")),
]
SAVED_LOGS = [path for release in RELEASES for path in release.glob("trainingrunlogs/*.json")]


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


@pytest.mark.parametrize("path", TRAINING_RUNS, ids=lambda path: path.stem)
def test_a_training_run(path):
    item = json.loads(path.read_text())

    record = intake.preview(item, datetime.now(UTC))

    assert_holds(record.model_dump(mode="json"), json.loads(item["status"]["record"]))
    assert MPIJob.from_dict(item["spec"]["job"]) == record.job
    assert is_settled(item)
    summary = {key: value for key, value in item["status"].items() if key != "record"}
    assert_holds(render_status(item, record, datetime.now(UTC), settled=True), summary)


def test_a_record_and_a_log_as_config_maps():
    folder = Path(__file__).with_name("samples") / "0.1.0/configmaps"
    record, log = (json.loads((folder / f"sample-kbet5dp3{end}.json").read_text()) for end in ("", "-2-log"))

    assert_holds(migration.parse(record).model_dump(mode="json"), json.loads(record["data"]["record"]))
    [start] = saved_log.decode(log["binaryData"]["log.json.gz"], 2).starts.values()
    assert (0, "weights 2") in [(rank, text) for block in start.blocks for _, rank, text in block.rows()]


@pytest.mark.parametrize("path", SAVED_LOGS, ids=lambda path: path.parents[1].name)
def test_a_saved_log(path):
    [start] = saved_log.decode(json.loads(path.read_text())["data"], 1).starts.values()

    assert (0, "weights 2") in [(rank, text) for block in start.blocks for _, rank, text in block.rows()]


def test_a_local_run(samples):
    [file] = samples.glob("home/runs/*/record.json")
    stored = json.loads(file.read_text())

    run = Client.local(samples / "home").get(file.parent.name)

    assert_holds(run.record().model_dump(mode="json"), stored)
    assert (run.status().phase, run.status().restarts) == ("Succeeded", 1)
    assert (run.status().attempt, "weights 2") in [(line.attempt, line.text) for line in run.logs(rank=0)]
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


def test_an_agents_state():
    """A launcher's replacement reads it, and may be of a later release."""
    folder = Path(__file__).with_name("agent-state-v1")

    state = AttemptFiles(str(folder / "outcome")).state()

    assert_holds(vars(state), json.loads((folder / "state.json").read_text()))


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
