import json
import os
import subprocess
import sys
import time

import pytest

from initializers.checkpoints import saves
from initializers.checkpoints.saves import Workspace, flip, marked, write
from mpiflow import Client, JobFailed, MPIJob
from mpiflow_initializers.tasks import prune
from support.waiting import until


@pytest.fixture
def mpiflow(tmp_path):
    def mpiflow(*arguments, status=0):
        command = [sys.executable, "-m", "mpiflow", *map(str, arguments), "-o", "json"]
        env = os.environ | {"MPIFLOW_HOME": str(tmp_path / "home")}
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if status else json.loads(done.stdout)

    return mpiflow


def test_collect_list_and_restore(mpiflow, tmp_path, bucket, s3_env):
    for step in (8, 9, 10, 11):
        newest = saves.hugging_face(tmp_path / "out", step)
    (newest / "trainer_state.json").unlink()
    uri = f"s3://{bucket}/my run"

    assert mpiflow("checkpoints", "collect", "out", uri, "--keep", 2)["skipped"] == [
        "checkpoint-11: trainer_state.json is missing"
    ]
    listed = mpiflow("checkpoints", "list", f"{uri}/")
    assert [(each["name"], each["step"], each["uri"]) for each in listed] == [
        ("checkpoint-10", 10, f"{uri}/checkpoint-10"),
        ("checkpoint-9", 9, f"{uri}/checkpoint-9"),
    ]
    assert mpiflow("checkpoints", "restore", uri, "back")["path"] == str(tmp_path / "back" / "checkpoint-10")
    assert mpiflow("checkpoints", "restore", listed[1]["uri"], "back")["step"] == 9
    assert sorted(os.listdir(tmp_path / "back" / "checkpoint-9")) == sorted(os.listdir(tmp_path / "out/checkpoint-9"))
    assert mpiflow("stage", listed[0]["uri"], "as a model")["bytes"] == listed[0]["bytes"]


def test_restore_passes_over_damage_and_loses_nothing_that_was_in_the_way(mpiflow, tmp_path):
    marked(tmp_path / "out", 1), marked(tmp_path / "out", 2)
    mpiflow("checkpoints", "collect", "out", "store")
    flip(tmp_path / "store/step-2/weights")
    marked(tmp_path / "back", 1, "something else")

    done = mpiflow("checkpoints", "restore", "store", "back")

    assert (done["name"], len(done["skipped"])) == ("step-1", 1)
    assert {path.read_text() for path in (tmp_path / "back").rglob("weights")} == {
        "weights of step 1",
        "something else",
    }
    assert "damaged" in mpiflow("checkpoints", "restore", "store/step-2", "back", status=1)
    assert [each["name"] for each in mpiflow("checkpoints", "list", "store")] == ["step-1"]

    assert mpiflow("checkpoints", "collect", "out", "store", "--keep", 1)["uploaded"] == ["step-2"]
    assert mpiflow("checkpoints", "restore", "store", "again")["step"] == 2


def test_a_mistyped_metric_removes_no_checkpoint(mpiflow, tmp_path):
    for step, loss in enumerate((0.1, 0.3, 0.2), 1):
        (marked(tmp_path / "out", step) / "_SUCCESS").write_text(json.dumps({"eval_loss": loss}))
    mpiflow("checkpoints", "collect", "out", "store", "--keep", 1, "--best", "eval_loss")

    done = mpiflow("checkpoints", "collect", "out", "store", "--keep", 1, "--best", "evalloss")

    assert done["removed"] == []
    assert "they have: eval_loss" in done["skipped"][0]


def test_a_jobs_store_lists_every_run_and_restores_only_from_one(mpiflow, tmp_path):
    for name in ("job-a", "job-b"):
        run = Workspace(tmp_path / "volume", name, to=str(tmp_path / "store"))
        marked(run.checkpoints, 1)
        run.do("collect")

    assert [each["run"] for each in mpiflow("checkpoints", "list", "store")] == ["job-a", "job-b"]
    assert "several runs" in mpiflow("checkpoints", "restore", "store", "back", status=2)
    assert mpiflow("checkpoints", "restore", "store/job-b", "back")["name"] == "step-1"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("checkpoints collect nowhere store", 2, "is not a folder"),
        ("checkpoints collect out out", 2, "Give another place"),
        ("checkpoints collect out/step-1 store", 2, "is itself a checkpoint"),
        ("checkpoints collect unfinished store", 1, "step-1.pt: it is cut short"),
        ("checkpoints restore store back", 1, "There is no checkpoint"),
        ("prune --local --older-than soon", 2, "is not a duration"),
        ("prune --local --older-than 3", 2, "Write it like 3d"),
    ],
)
def test_a_mistake_is_explained(mpiflow, tmp_path, arguments, status, message):
    marked(tmp_path / "out", 1)
    saves.cut(saves.archive(tmp_path / "unfinished/step-1.pt"))

    assert message in mpiflow(*arguments.split(), status=status)


TRAIN = """
cd "$MPIFLOW_CHECKPOINTS"
for step in 1 2 3; do mkdir step-$step; echo $step > step-$step/weights; touch step-$step/_SUCCESS; done
echo model > "$MPIFLOW_OUTPUT/model"
while [ -n "$WAIT" ]; do sleep 1; done
exit $STATUS
"""


def test_prune_frees_what_is_safe_elsewhere_and_nothing_that_a_live_run_uses(mpiflow, tmp_path):
    client, volume = Client.local(tmp_path / "home"), tmp_path / "volume"

    def submit(name, status=0, wait="", **fields):
        dataset = write(tmp_path / "data" / name / "rows", name).parent
        job = {"name": name, "command": ["sh", "-c", TRAIN], "workspace": str(volume), "dataset": str(dataset)}
        return client.submit(MPIJob.from_dict(job | {"env": {"STATUS": status, "WAIT": wait}} | fields))

    def checkpoints(run):
        return sorted(os.listdir(volume / "runs" / run.id / "checkpoints"))

    def datasets():
        return {path.read_text() for path in volume.glob("inputs/*/rows")}

    store = {"to": str(tmp_path / "store"), "keep": 2}
    collected, emptied = submit("collected", checkpoints=store), submit("emptied", checkpoints=store)
    only_here, failed = submit("only-here"), submit("failed", status=1, checkpoints=store)
    continued = submit("continued")
    for run in (collected, emptied, only_here, continued):
        run.wait()
    with pytest.raises(JobFailed):
        failed.wait()
    live = submit("live", wait="yes", checkpoints=store, resume_from=continued.id)
    try:
        until(lambda: (volume / "runs" / live.id / "output" / "model").exists(), "the live run's output")
        for file in (tmp_path / "store" / emptied.id).glob("checkpoints/*/weights"):
            file.unlink()
        for path in volume.glob("inputs/*/.mpiflow/**/*"):
            os.utime(path, (1, 1)), os.utime(path.parent, (1, 1))

        planned = mpiflow("prune", "--local", "--dry-run")
        assert len(checkpoints(collected)) == 3
        assert mpiflow("prune", "--local") == planned
        assert [len(checkpoints(run)) for run in (collected, failed, emptied, only_here, live)] == [0, 0, 3, 3, 3]
        assert datasets() == {"failed", "live"}

        done = mpiflow("prune", "--local", "--older-than", "0")
        assert set(done["runs"]) == {collected.id, failed.id}
        assert len(done["notes"]) == 2
        assert datasets() == {"live"}

        mpiflow("prune", "--local", "--older-than", "0", "--uncollected")
        assert {status.run for status in client.list()} == set(os.listdir(volume / "runs")) == {live.id, continued.id}
        assert len(mpiflow("checkpoints", "list", tmp_path / "store" / collected.id)) == 2
    finally:
        live.cancel()


def test_prune_removes_the_folder_of_a_forgotten_run_only_once_it_is_long_unchanged(mpiflow, tmp_path):
    runs = tmp_path / "volume" / "runs"
    for name in (
        "old-aaaaaaaa/attempts/first/1/resume",
        "by-hand/attempts/20260301T030000.000000/1/resume",
        f"only-staged/inputs/sha256-{'0' * 64}",
        "tensorboard/events",
        "experiment/inputs/table.csv",
        "experiment/attempts/1/notes.txt",
    ):
        write(runs / name)
    long_ago = time.time() - 2 * 24 * 3600
    for path in runs.rglob("*"):
        os.utime(path, (long_ago, long_ago))
    write(runs / "new-aaaaaaaa/attempts/first/1/resume")

    mpiflow("prune", "--local", "--workspace", "volume", "--older-than", "0")

    assert sorted(os.listdir(runs)) == ["experiment", "new-aaaaaaaa", "tensorboard"]


def test_prune_leaves_a_run_that_was_started_again_after_the_records_were_read(tmp_path):
    run = Workspace(tmp_path / "volume", to=str(tmp_path / "store"), incarnation="first")
    marked(run.checkpoints, 1)
    run.do("collect")
    run.do("restore", attempt=2)

    def pruned(last_attempt):
        return prune.run_task(run.task("call", arguments={"expired": {saves.RUN: ["first", last_attempt]}}))["gone"]

    assert (pruned(1), run.checkpoints.exists()) == ("0", True)
    assert (pruned(2), run.checkpoints.exists()) == ("1", False)
