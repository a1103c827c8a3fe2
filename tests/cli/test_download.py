"""`mpiflow download` and `last`, on local runs."""

import json
import os
import shutil
from pathlib import Path

import pytest

from mpiflow import BadInput, Client, MpiflowError, RunNotFound
from mpiflow_initializers import manifest
from support.downloads import TRAIN, content
from support.local_runs import failure_of, mpiflow, mpiflow_json, python_job
from support.waiting import until


def job(then="", **fields):
    return python_job("", command=["sh", "-c", TRAIN + then], workers=1, **fields)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPIFLOW_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("KUBECONFIG", "/nonexistent")
        yield Client.local()


@pytest.fixture(scope="module")
def runs(home):
    """One that failed, and then one that succeeded. Neither has a store."""
    failed, succeeded = home.submit(job("exit 3")), home.submit(job())
    failure_of(failed)
    succeeded.wait(timeout=120)
    return failed, succeeded


def test_the_last_runs_model_comes_from_the_workspace_with_the_digest_that_the_run_recorded(runs, tmp_path):
    run, dest = runs[1], tmp_path / "my model"
    dest.mkdir()
    (dest / "notes.txt").write_text("mine")

    done = mpiflow("download", "last", dest, "-o", "json")

    result = json.loads(done.stdout)
    assert f"`last` is {run.id}, on this machine" in done.stderr
    assert (result["run"], result["digest"]) == (run.id, run.record().collection.model_digest)
    assert content(dest) == content(Path(run.status().model)) | {"notes.txt": b"mine"}
    assert os.access(dest / "bin/serve", os.X_OK)
    assert manifest.verify(dest) == []
    assert run.download(dest).bytes_transferred == 0


@pytest.mark.parametrize(("name", "step"), [("latest", 2), ("step-1", 1), ("step-1/", 1), ("1", 1)])
def test_a_failed_runs_checkpoint_is_chosen_by_name_or_step(runs, tmp_path, name, step):
    assert runs[0].download(tmp_path, checkpoint=name).checkpoint == f"step-{step}"
    assert content(tmp_path) == {"state.bin": b"step %d\n" % step, "_SUCCESS": b""}


def test_what_a_run_lacks_is_refused_with_what_it_has_and_no_folder_is_made(runs, tmp_path):
    dest = tmp_path / "dest"

    no_model = mpiflow("download", runs[0].id, dest, code=2).stderr
    with pytest.raises(BadInput, match=r"has no checkpoint '\.\./output'. It has: step-2, step-1\.$"):
        runs[0].download(dest, checkpoint="../output")
    with pytest.raises(BadInput, match="a checkpoint or for the logs"):
        runs[0].download(dest, checkpoint="latest", logs=True)
    with pytest.raises(BadInput, match="inside the run's own folder"):
        runs[1].download(runs[1].status().model)

    assert "ended as Failed. Choose a checkpoint with --checkpoint: step-2, step-1." in no_model
    assert not dest.exists()


def test_nothing_in_the_folder_is_lost_unless_that_is_asked_for(runs, tmp_path):
    run = runs[1]
    (tmp_path / "weights.bin").write_text("my own")
    with pytest.raises(BadInput, match=r"weights\.bin is in the way"):
        run.download(tmp_path, replace=True)
    (tmp_path / "weights.bin").rename(tmp_path / "mine.bin")

    run.download(tmp_path)
    with pytest.raises(BadInput, match=f"already holds the model of {run.id}"):
        run.download(tmp_path, logs=True)
    (tmp_path / "bin/serve").write_text("edited")
    with pytest.raises(BadInput, match="bin/serve changed after the last download"):
        run.download(tmp_path)
    assert (tmp_path / "bin/serve").read_text() == "edited"

    run.download(tmp_path, replace=True)
    assert manifest.verify(tmp_path) == []
    run.download(tmp_path, logs=True, replace=True)
    assert {"mine.bin", "attempt-1.log"} <= content(tmp_path).keys()
    assert not (tmp_path / "weights.bin").exists()


@pytest.mark.parametrize("keeps_its_time", [True, False])
def test_a_model_that_was_damaged_on_the_volume_is_not_handed_out(runs, tmp_path, keeps_its_time):
    weights = Path(runs[1].status().model, "weights.bin")
    before, good = weights.stat(), weights.read_bytes()
    times = before.st_atime_ns, before.st_mtime_ns
    try:
        weights.write_bytes(good[::-1])
        if keeps_its_time:
            os.utime(weights, ns=times)
        with pytest.raises(MpiflowError, match=r"weights\.bin does not match|changed since the run ended: weights"):
            runs[1].download(tmp_path)
    finally:
        weights.write_bytes(good)
        os.utime(weights, ns=times)
    assert content(tmp_path) == {}


def test_a_store_is_read_with_the_jobs_secret_and_the_workspace_stands_in_for_a_damaged_one(client, minio, tmp_path):
    (secret := client.backend.home / "secrets/store").mkdir(parents=True)
    for key, value in minio.env.items():
        (secret / key).write_text(value)
    bucket = minio.new_bucket()
    run = client.submit(job(checkpoints={"to": f"s3://{bucket}/out/"}, secret="store"))
    run.wait(timeout=120)
    stored, own = f"s3://{bucket}/out/{run.id}", client.backend.home / "workspace/runs" / run.id

    model = run.download(tmp_path / "model")
    checkpoint = run.download(tmp_path / "checkpoint", checkpoint="latest")
    assert (model.source, checkpoint.source) == (f"{stored}/model", f"{stored}/checkpoints/step-2")
    assert run.download(tmp_path / "logs", logs=True).source == f"{stored}/logs"
    assert content(tmp_path / "model") == content(own / "output")
    assert content(tmp_path / "checkpoint") == content(own / "checkpoints/step-2")

    size = (own / "output/weights.bin").stat().st_size
    minio.client.put_object(Bucket=bucket, Key=f"out/{run.id}/model/weights.bin", Body=bytes(size))
    again = run.download(tmp_path / "again")
    assert (again.source, again.digest) == (str(own / "output"), model.digest)

    shutil.rmtree(own)
    with pytest.raises(MpiflowError, match=r"weights\.bin does not match its checksum"):
        run.download(tmp_path / "third")


def test_a_live_run_gives_its_growing_log_and_a_save_of_several_files(client, tmp_path):
    script = """
        cd "$MPIFLOW_CHECKPOINTS"; mkdir nested
        for step in 10 20; do for part in model optimizer; do echo $step > nested/$part-step-$step.bin; done; done
        while :; do echo tick; sleep 0.01; done
    """
    run = client.submit(python_job("", command=["sh", "-c", script], workers=1))
    until(lambda: len(run.status().checkpoints) == 2, "the checkpoints")

    run.download(tmp_path / "save", checkpoint="10")
    first = run.download(tmp_path / "logs", logs=True)

    assert content(tmp_path / "save") == {"model-step-10.bin": b"10\n", "optimizer-step-10.bin": b"10\n"}
    until(lambda: run.download(tmp_path / "logs", logs=True).bytes > first.bytes, "more of the log")
    with pytest.raises(BadInput, match="is still Running, so it has no model yet"):
        run.download(tmp_path / "model")


def test_last_is_the_callers_own_and_a_deletion_names_it(client, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/nonexistent")
    monkeypatch.setenv("LOGNAME", "first")
    own = client.submit(job())
    monkeypatch.setenv("LOGNAME", "second")
    with pytest.raises(RunNotFound, match="other users'"):
        client.last()
    other = client.submit(job())
    monkeypatch.setenv("LOGNAME", "first")

    assert mpiflow_json("status", "last", "--local")["run"] == own.id
    assert f"`last` is {own.id}" in mpiflow("delete", "last").stderr
    assert [status.run for status in client.list()] == [other.id]
    assert "You have no run on this machine" in mpiflow("cancel", "last", code=2).stderr


def test_commands_that_take_a_uri_take_a_runs_name(client, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/nonexistent")
    run = client.submit(job(checkpoints={"to": str(tmp_path / "store")}))
    run.wait(timeout=120)
    (tmp_path / "next.yaml").write_text(python_job("import os; print(os.environ['MPIFLOW_RESUME_FROM'])").to_yaml())

    assert mpiflow_json("checkpoints", "list", "last") == mpiflow_json(
        "checkpoints", "list", tmp_path / "store" / run.id
    )
    assert mpiflow_json("checkpoints", "restore", run.id, tmp_path / "restored")["name"] == "step-2"
    assert mpiflow_json("stage", "last", tmp_path / "model")["digest"] == run.record().collection.model_digest
    for _ in range(2):
        done = mpiflow("run", tmp_path / "next.yaml", "--local", "--key", "k", "--set", "resume_from=last")
        assert f"`last` is {run.id}" in done.stderr
        assert "checkpoints/step-2" in done.stdout
