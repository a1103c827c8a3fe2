import json
import os
import shutil

import pytest

from initializers.checkpoints import saves
from initializers.checkpoints.saves import RUN, Workspace, archive, flip, marked, write
from mpiflow_initializers.errors import BadInput, MpiflowError
from support.waiting import until

MANIFEST = ".mpiflow/manifest.json"


class Folder:
    def __init__(self, root):
        self.root, self.uri = root, str(root)

    def names(self):
        return {str(path.relative_to(self.root)) for path in self.root.rglob("*") if path.is_file()}

    def get(self, key):
        return (self.root / key).read_bytes()

    def put(self, key, content):
        write(self.root / key, content)

    def delete(self, key):
        (self.root / key).unlink()


class Bucket:
    def __init__(self, minio, name):
        self.minio, self.name, self.uri = minio, name, f"s3://{name}"

    def names(self):
        return set(self.minio.keys(self.name))

    def get(self, key):
        return self.minio.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def put(self, key, content):
        self.minio.client.put_object(Bucket=self.name, Key=key, Body=content)

    def delete(self, key):
        self.minio.client.delete_object(Bucket=self.name, Key=key)


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    if request.param == "folder":
        return Folder(tmp_path / "store")
    request.getfixturevalue("s3_env")
    return Bucket(request.getfixturevalue("minio"), request.getfixturevalue("bucket"))


@pytest.fixture
def run(tmp_path, store):
    return Workspace(tmp_path / "volume", to=store.uri)


def published(store, run=RUN):
    prefix = f"{run}/checkpoints/"
    return {key.split("/")[2] for key in store.names() if key.startswith(prefix) and key.endswith(MANIFEST)}


def contents(path):
    return {str(file.relative_to(path)): file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file()}


@pytest.mark.parametrize("save", [saves.hugging_face, saves.dcp, saves.deepspeed, saves.lightning, saves.megatron])
def test_an_empty_volume_gets_back_exactly_what_was_saved(run, store, tmp_path, save):
    save(run.checkpoints, 9)
    newest = save(run.checkpoints, 10)
    assert run.do("collect")["checkpoint"] == f"{store.uri}/{RUN}/checkpoints/{newest.name}"

    fresh = Workspace(tmp_path / "another volume", to=store.uri, world_size=8)
    assert fresh.do("restore") == {"checkpoint": newest.name}
    assert fresh.resume() == newest.name
    assert contents(fresh.checkpoints) == {
        name: data for name, data in contents(run.checkpoints).items() if "9" not in name.split("/")[0]
    }


def test_retention_keeps_the_newest_and_the_best_and_all_that_is_not_ours(run, store):
    marked(run.checkpoints, 1, loss=0.9)
    run.do("collect")
    theirs = {f"{RUN}/checkpoints/step-1/notes.txt", f"{RUN}/checkpoints/step-0/weights"}
    for key in theirs:
        store.put(key, b"theirs")
    for step, loss in [(2, 0.1), (3, float("nan")), (9, 0.5), (10, 0.4)]:
        marked(run.checkpoints, step, loss=loss)

    found = run.do("collect", keep=2, best_metric="loss")

    assert [checkpoint["step"] for checkpoint in found["checkpoints"]] == [10, 9, 2]
    assert published(store) == {"step-10", "step-9", "step-2"}
    assert theirs <= store.names()
    assert f"{RUN}/checkpoints/step-1/weights" not in store.names()


def test_a_damaged_checkpoint_does_not_push_the_good_one_out(run, store):
    saves.hugging_face(run.checkpoints, 1)
    flip(saves.hugging_face(run.checkpoints, 2) / "optimizer.pt")

    found = run.do("collect", keep=1)

    assert published(store) == {"checkpoint-1"}
    assert found["skipped"] == ["checkpoint-2: optimizer.pt fails its own checksum"]


def test_retention_does_not_count_a_checkpoint_that_has_lost_a_file_in_the_store(run, store):
    marked(run.checkpoints, 1), marked(run.checkpoints, 2)
    run.do("collect")
    shutil.rmtree(run.checkpoints)
    store.delete(f"{RUN}/checkpoints/step-2/weights")

    assert [found["name"] for found in run.do("collect", keep=1)["checkpoints"]] == ["step-1"]


def test_a_name_that_is_saved_again_never_overwrites_what_was_published(run, store):
    first = archive(run.checkpoints / "last.ckpt", global_step=1).read_bytes()
    run.do("collect")
    os.utime(archive(run.checkpoints / "last.ckpt", global_step=2), (1, 1))

    found = run.do("collect")

    assert found["checkpoint"].endswith("/last.ckpt.v2")
    assert [checkpoint["step"] for checkpoint in found["checkpoints"]] == [2, 1]
    assert store.get(f"{RUN}/checkpoints/last.ckpt/last.ckpt") == first


def test_collecting_again_publishes_nothing_new_even_with_its_journal_lost(run, store):
    marked(run.checkpoints, 1)
    write(run.run / "output" / "model.bin", "weights")
    first, keys = run.do("collect", succeeded=True), store.names()
    shutil.rmtree(run.run / "state")

    assert run.do("collect", succeeded=True) == first
    assert store.names() == keys


def test_silent_damage_on_the_volume_is_repaired_from_the_store(run):
    marked(run.checkpoints, 1)
    weights = marked(run.checkpoints, 2) / "weights"
    run.do("collect")
    before = weights.stat()
    flip(weights)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))

    restored = run.do("restore", attempt=2)

    assert restored == {"checkpoint": "step-2", "damaged": ["step-2 on the volume: weights: content differs"]}
    assert weights.read_text() == "weights of step 2"


def test_restoring_falls_back_past_damage_in_the_store_and_the_step_can_be_saved_anew(run, store):
    marked(run.checkpoints, 1), marked(run.checkpoints, 2)
    run.do("collect")
    shutil.rmtree(run.run)
    store.put(f"{RUN}/checkpoints/step-2/weights", b"WEIGHTS of step 2")

    restored = run.do("restore")
    assert restored["checkpoint"] == "step-1"
    assert [why.partition(": ")[0].endswith("/step-2") for why in restored["damaged"]] == [True]
    assert [path.name for path in run.checkpoints.iterdir()] == ["step-1"]
    assert run.do("collect", keep=1)["checkpoint"].endswith("/step-1")

    marked(run.checkpoints, 2)
    assert run.do("collect", keep=1)["checkpoint"].endswith("/step-2.v2")


def test_resume_from_continues_another_run_until_this_one_has_its_own(run, store, tmp_path):
    marked(run.checkpoints, 5), marked(run.checkpoints, 7)
    uri = run.do("collect")["checkpoints"][1]["uri"]

    by_name = Workspace(tmp_path / "b", "job-b", to=store.uri, resume_from=RUN)
    by_uri = Workspace(tmp_path / "c", "job-c", resume_from=uri)
    on_volume = Workspace(run.root, "job-d", resume_from=RUN)
    by_path = Workspace(run.root, "job-e", resume_from=str(run.checkpoints / "step-5"))
    restored = [other.do("restore")["checkpoint"] for other in (by_name, by_uri, on_volume, by_path)]
    assert restored == ["step-7", "step-5", "step-7", "step-5"]
    assert (on_volume.checkpoints / "step-7" / "weights").read_text() == "weights of step 7"

    marked(by_uri.checkpoints, 6)
    assert by_uri.do("restore") == {"checkpoint": "step-6"}


def test_resume_from_takes_a_checkpoint_that_another_tool_uploaded(run, store, tmp_path):
    original = saves.deepspeed(tmp_path / "elsewhere", 40)
    for name, data in contents(original).items():
        store.put(f"old/{original.name}/{name}", data)

    run.do("restore", resume_from=f"{store.uri}/old/{original.name}")

    assert run.resume() == original.name
    assert contents(run.checkpoints) == contents(original.parent)


def test_resume_from_that_names_nothing_is_refused_rather_than_starting_afresh(run, store):
    for origin in ("job-typo", f"{store.uri}/nothing/step-1"):
        with pytest.raises(BadInput, match="resume_from: there is no good checkpoint in"):
            run.do("restore", resume_from=origin)


def test_the_model_is_plain_files_with_a_record_of_where_it_came_from(run, store):
    write(run.run / "output" / "config.json", "{}")
    write(run.run / "output" / "metrics.json", '{"accuracy": 0.5}')
    write(run.run / "logs" / "1.log", "attempt one")
    assert run.do("collect")["model"] is None

    write(run.run / "logs" / "2.log", "attempt two")
    found = run.do("collect", succeeded=True, provenance={"submitted_by": "someone"})

    assert (found["model"], found["logs"]) == (f"{store.uri}/{RUN}/model", f"{store.uri}/{RUN}/logs")
    assert store.get(f"{RUN}/model/config.json") == b"{}"
    assert store.get(f"{RUN}/logs/2.log") == b"attempt two"
    assert json.loads(store.get(f"{RUN}/model/.mpiflow/provenance.json")) == {
        "version": 1,
        "run": RUN,
        "submitted_by": "someone",
        "digest": found["model_digest"],
        "metrics": {"accuracy": 0.5},
    }


def test_any_metrics_file_gives_a_result_that_fits_a_termination_message(tmp_path):
    run = Workspace(tmp_path, best_metric="deep.down.score")
    for step in range(40):
        marked(run.checkpoints, step)
        write(run.checkpoints / f"step-{step + 100}" / "weights", "unfinished")
    odd = {"loss": float("nan"), "huge": 10**400, "name": "text", "done": True, "curve": [1], "é" * 5000: 1}
    many = {"class": {f"number {n}": n for n in range(5000)}}
    write(run.run / "output" / "metrics.json", json.dumps(many | odd | {"deep": {"down": {"score": 3}}, "f1": 0.5}))

    found = run.do("collect", succeeded=True)

    assert len(json.dumps({"value": found, "error": None, "bad_input": False}, allow_nan=False)) <= 4096
    assert found["checkpoint"].endswith("step-39")
    assert found["metrics"].items() >= {"deep.down.score": 3, "loss": None, "huge": None, "f1": 0.5}.items()
    assert not {"name", "done", "curve"} & found["metrics"].keys()
    assert "metrics did not fit" in found["skipped"][-1]


def test_an_unreachable_store_does_not_stop_a_run_whose_volume_has_its_checkpoint(tmp_path, s3_env):
    run = Workspace(tmp_path, to="s3://no-such-bucket/x")
    with pytest.raises(MpiflowError, match="no-such-bucket"):
        run.do("restore")

    marked(run.checkpoints, 1)
    assert run.do("restore") == {"checkpoint": "step-1"}


def test_the_uploader_uploads_during_training_and_once_more_at_the_end_beside_a_collector(run, store, start):
    uploader = start(run.task("upload", keep=2, provenance={"known": "at the start"}))
    marked(run.checkpoints, 1)
    until(lambda: published(store) == {"step-1"}, "the first upload")

    marked(run.checkpoints, 2), marked(run.checkpoints, 3)
    write(run.run / "output" / "model.bin", "weights")
    collector = start(run.task("collect", keep=2, succeeded=True, provenance={"known": "at the end"}))
    write(run.outcome_file, "succeeded\n")

    assert (uploader.wait(), collector.wait()) == (0, 0)
    assert uploader.result() == collector.result()
    assert published(store) == {"step-2", "step-3"}
    assert json.loads(store.get(f"{RUN}/model/.mpiflow/provenance.json"))["known"] == "at the end"


def test_a_second_model_under_the_same_run_name_leaves_the_first_as_it_is(run, store):
    for weights in ("first", "second try"):
        write(run.run / "output" / "model.bin", weights)
        found = run.do("collect", succeeded=True)

    assert found["model"] == f"{store.uri}/{RUN}/model.v2"
    assert store.get(f"{RUN}/model/model.bin") == b"first"


def test_the_logs_of_a_lost_workspace_stay_in_the_store(run, store):
    for attempt in (1, 2):
        write(run.run / "logs" / f"{attempt}.log", f"attempt {attempt}")
        run.do("collect")
        run.lose_volume()

    assert [store.get(f"{RUN}/logs/{attempt}.log") for attempt in (1, 2)] == [b"attempt 1", b"attempt 2"]
