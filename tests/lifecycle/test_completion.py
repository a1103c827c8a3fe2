"""What a run says, and keeps safe, when its store fails or its script saves nothing that can be used."""

import os
import signal
from contextlib import closing
from pathlib import Path

import pytest

from initializers.checkpoints.gate import Gate
from mpiflow import JobFailed, MPIJob, Phase
from support.local_runs import mpiflow, mpiflow_json
from support.waiting import until

SAVE = 'save() { mkdir "$MPIFLOW_CHECKPOINTS/step-$1"; cd "$MPIFLOW_CHECKPOINTS/step-$1"; echo w > w; touch _SUCCESS; }'


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def submit(client, tmp_path, store):
    """`cue NAME` in the script waits for that file in the test's folder."""

    def submit(script, **fields):
        cue = f'cue() {{ until [ -e "{tmp_path}/$1" ]; do sleep 0.1; done; }}'
        command = ["sh", "-c", f"{SAVE}\n{cue}\n{script}"]
        job = {"name": "test", "command": command, "checkpoints": str(store), "grace_period": "1s", **fields}
        return client.submit(MPIJob.from_dict(job))

    return submit


def is_stored(store, step):
    return list(store.glob(f"*/checkpoints/step-{step}/.mpiflow/manifest.json"))


def break_store(store):
    """A file in a folder's place fails every write, for root too."""
    store.rename(store.with_name("away"))
    store.touch()


def test_failing_uploads_show_while_they_fail_and_a_dead_uploader_comes_back(submit, client, store, tmp_path):
    run = submit('save 1; cue two; save 2; cue three; save 3; cue end; echo m > "$MPIFLOW_OUTPUT/m"')
    until(lambda: is_stored(store, 1), "the first upload")
    break_store(store)
    (tmp_path / "two").touch()

    [warning] = until(lambda: run.status().warnings, "a warning")
    assert warning.startswith("Uploads to the store are failing")
    assert str(store) in warning
    assert any(warning in line.text for line in run.logs())
    assert any(warning in line for line in run.poll().lines)

    output = client.backend.home / f"runs/{run.id}/tasks/{run.id}-1-follow/output"
    until(lambda: output.read_text().count("tried again") > 1, "another try")
    store.unlink()
    until(lambda: is_stored(store, 2) and not run.status().warnings, "the uploads to work again")
    os.killpg(int(output.with_name("group").read_text()), signal.SIGKILL)
    (tmp_path / "three").touch()
    until(lambda: is_stored(store, 3), "another uploader")
    (tmp_path / "end").touch()
    assert run.wait().checkpoint.endswith("step-3")
    assert [note.text for note in run.record().notes] == [f"warning: {warning}", "Uploads to the store work again."]


def test_an_outage_at_the_end_is_sat_out(submit, minio, bucket, s3_env, monkeypatch, tmp_path):
    with closing(Gate(minio.endpoint, float("inf"))) as gate:
        monkeypatch.setenv("AWS_ENDPOINT_URL", gate.env["AWS_ENDPOINT_URL"])
        run = submit('cue end; echo m > "$MPIFLOW_OUTPUT/m"', checkpoints=f"s3://{bucket}")
        until(lambda: run.status().phase == Phase.RUNNING, "the start")
    (tmp_path / "end").touch()

    until(lambda: "the store is failing" in run.status().detail, "the collection to wait")
    with closing(Gate(minio.endpoint, float("inf"), port=gate.port)):
        status = run.wait()

    assert (status.model, status.warnings) == (f"s3://{bucket}/{run.id}/model", ())


def test_a_failed_collection_names_the_command_that_finishes_it_and_blocks_delete(submit, store, tmp_path):
    run = submit('save 1; cue end; echo m > "$MPIFLOW_OUTPUT/m"')
    until(lambda: is_stored(store, 1), "the first upload")
    break_store(store)
    (tmp_path / "end").touch()
    with pytest.raises(JobFailed) as caught:
        run.wait()
    command = f"collect {run.id} --local"

    assert f"`mpiflow {command}`" in caught.value.diagnosis.next_step
    assert "only copy" in mpiflow("delete", run.id, code=1).stderr
    store.unlink()
    status = mpiflow_json(*command.split())
    assert (status["phase"], Path(status["model"], "m").read_text()) == ("Succeeded", "m\n")
    mpiflow("delete", run.id)


def test_delete_keeps_what_a_live_run_could_not_upload_unless_forced(submit, client, store, tmp_path):
    run = submit("save 1; cue two; save 2; cue never")
    until(lambda: is_stored(store, 1), "the first upload")
    break_store(store)
    (tmp_path / "two").touch()
    second = client.backend.home / f"workspace/runs/{run.id}/checkpoints/step-2/_SUCCESS"
    until(second.exists, "the second save")

    assert "--force" in mpiflow("delete", run.id, code=1).stderr
    assert (run.status().phase, second.exists()) == (Phase.CANCELLED, True)
    mpiflow("delete", run.id, "--force")
    assert not second.exists()


def test_a_restart_from_nothing_and_a_success_with_no_model_say_so(submit):
    first = "echo 1 > progress.xyz; echo '{\"accuracy\": 0.99}'; kill -9 $$"
    status = submit(f'cd "$MPIFLOW_CHECKPOINTS"; [ -e progress.xyz ] || {{ {first}; }}; echo \'{{"loss": 2}}\'').wait()

    restart, model = status.warnings
    assert "no checkpoint to resume from" in restart
    assert "progress.xyz" in restart
    assert model.startswith("The run left no model")
    assert status.metrics == {"loss": 2}


def test_a_killed_rank_restarts_in_place_and_its_unsaved_work_is_redone(submit):
    first = "save 1; sleep 0.5; kill -9 $$"
    run = submit(f'[ -e "$MPIFLOW_CHECKPOINTS/step-1" ] || {{ {first}; }}; sleep 0.2')
    printed = []
    status = run.wait(on_log=printed.append)

    assert (status.restarts, status.attempt) == (1, 1)
    assert [(each.kind, each.rank) for each in status.recent_restarts] == [("killed", 0)]
    view = run.view(ranks=True)
    assert [change.phase for change in view.history] == ["Starting", "Running", "Restarting", "Running", "Succeeded"]
    assert any("Restarting" in line and "(killed); restart 1 of 3" in line for line in printed)
    assert view.attempts[0].resumed_from == "step-1"
    split = status.time_split
    assert min(split.training, split.starting, split.restarting, split.redone) > 0
    assert (split.queued, split.hung) == (0, 0)
    assert status.goodput == pytest.approx(split.training / sum(dict(split).values()), abs=0.01)
    assert mpiflow_json("status", run.id)["goodput"] == status.goodput


def test_a_cancelled_run_keeps_only_the_work_before_its_last_checkpoint(submit, store, tmp_path):
    run = submit("cue go; save 1; cue never")
    until(lambda: (split := run.status().time_split) and split.training > 0.1, "some training")
    (tmp_path / "go").touch()
    until(lambda: is_stored(store, 1), "the first upload")
    run.cancel()
    with pytest.raises(JobFailed) as caught:
        run.wait()

    assert min(caught.value.status.time_split.training, caught.value.status.time_split.redone) > 0
