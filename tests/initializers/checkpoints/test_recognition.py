import os
import pickle
import shutil

import pytest

from initializers.checkpoints import saves
from initializers.checkpoints.saves import Workspace, archive, cut, flip, write


def remove(name):
    return lambda path: (path / name).unlink()


def shorten(name):
    return lambda path: cut(path / name)


def holding(name, content=""):
    return lambda path: write(path / name, content)


def before_the_zero_shards(path):
    write(path.parent / "latest", "global_step9")
    for shard in path.glob("*optim_states.pt"):
        shard.unlink()


ZERO_1 = "bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt"
FAULTS = [
    (saves.hugging_face, remove("trainer_state.json"), "trainer_state.json is missing"),
    (saves.hugging_face, shorten("trainer_state.json"), "trainer_state.json does not parse"),
    (saves.hugging_face, remove("rng_state_1.pth"), "1 ranks out of 2"),
    (saves.hugging_face, shorten("rng_state_1.pth"), "rng_state_1.pth is cut short"),
    (saves.hugging_face, remove("model-00001-of-00002.safetensors"), "model-00001-of-00002.safetensors is missing"),
    (saves.hugging_face, shorten("model-00002-of-00002.safetensors"), "its header promises"),
    (saves.hugging_face, holding("checkpoint-is-incomplete.txt"), "checkpoint-is-incomplete.txt"),
    (saves.hugging_face_with_deepspeed, remove(f"global_step10/{ZERO_1}"), "1 ranks out of 2"),
    (saves.dcp, remove(".metadata"), ".metadata is missing"),
    (saves.dcp, shorten(".metadata"), ".metadata is damaged"),
    (saves.dcp, remove("__1_0.distcp"), "__1_0.distcp is missing"),
    (saves.dcp, holding("__1_0.distcp"), "has 0 bytes where .metadata promises 300"),
    (saves.deepspeed, remove(ZERO_1), "1 ranks out of 2"),
    (saves.deepspeed, shorten(ZERO_1), "is cut short"),
    (saves.deepspeed, before_the_zero_shards, "`latest` beside it has not reached it"),
    (saves.lightning, cut, "it is cut short"),
    (saves.lightning_sharded, remove("meta.pt"), "meta.pt is missing"),
    (saves.lightning_sharded, shorten("__0_0.distcp"), ".metadata promises"),
    (saves.megatron, holding("../latest_checkpointed_iteration.txt", "9"), "has not reached it"),
    (saves.megatron, remove("mp_rank_01/model_optim_rng.pt"), "mp_rank_01/model_optim_rng.pt is missing"),
    (saves.megatron_distributed, remove("metadata.json"), "metadata.json is missing"),
    (saves.megatron_distributed, remove("__1_0.distcp"), "__1_0.distcp is missing"),
    (saves.orbax, remove("commit_success.txt"), "commit_success.txt is missing"),
    (saves.orbax, lambda path: path.rename(f"{path}.orbax-checkpoint-tmp-7"), "temporary name"),
    (saves.marked, remove("_SUCCESS"), "no _SUCCESS"),
    (saves.marked, lambda path: path.rename(f"{path}.tmp"), "temporary name"),
]


@pytest.fixture
def run(tmp_path):
    return Workspace(tmp_path)


@pytest.mark.parametrize("save", dict.fromkeys(save for save, _, _ in FAULTS))
def test_the_highest_step_wins_over_text_and_time(run, save):
    older, newer = save(run.checkpoints, 9), save(run.checkpoints, 10)
    for path in (newer, *newer.rglob("*")):
        os.utime(path, (1, 1))

    assert [(found["name"], found["step"]) for found in run.do("collect")["checkpoints"]] == [
        (newer.name, 10),
        (older.name, 9),
    ]
    assert run.resume() == newer.name


@pytest.mark.parametrize(("save", "fault", "reason"), FAULTS)
def test_an_unfinished_checkpoint_is_skipped_with_its_reason_and_set_aside(run, save, fault, reason):
    older, newer = save(run.checkpoints, 9), save(run.checkpoints, 10)
    fault(newer)

    [skipped] = run.do("collect")["skipped"]
    assert skipped.startswith(newer.name)
    assert reason in skipped
    assert run.resume() == older.name
    assert not list(run.checkpoints.glob(f"{newer.name}*"))
    assert len(list(run.run.glob(f"state/set-aside/{newer.name}*"))) == 1


def test_a_flipped_bit_in_an_archive_is_found_before_resuming(run):
    saves.hugging_face(run.checkpoints, 1)
    flip(saves.hugging_face(run.checkpoints, 2) / "optimizer.pt")

    assert run.resume() == "checkpoint-1"


@pytest.mark.parametrize(
    ("save", "file", "pointer", "text"),
    [
        (saves.deepspeed, ZERO_1, "latest", "global_step9"),
        (saves.megatron, "mp_rank_00/model_optim_rng.pt", "latest_checkpointed_iteration.txt", "9"),
    ],
)
def test_a_frameworks_own_pointer_follows_the_fallback(run, save, file, pointer, text):
    older = save(run.checkpoints, 9)
    cut(save(run.checkpoints, 10) / file)

    run.resume()
    assert (run.checkpoints / pointer).read_text() == text

    cut(older / file)
    assert run.resume() == ""
    assert not (run.checkpoints / pointer).exists()


def test_a_checkpoint_of_fewer_ranks_still_counts_after_the_job_has_grown(run):
    run.resume()
    saves.hugging_face(run.checkpoints, 5, ranks=2)

    assert run.resume(world_size=4) == "checkpoint-5"
    saves.hugging_face(run.checkpoints, 6, ranks=2)
    assert run.resume(world_size=4) == "checkpoint-5"


def test_lightnings_step_is_read_from_a_file_whose_name_has_none(run):
    saves.lightning(run.checkpoints, 20)
    archive(run.checkpoints / "hpc_ckpt_99.ckpt", global_step=25)
    archive(run.checkpoints / "last.ckpt", global_step=30)
    archive(run.checkpoints / "last-v1.ckpt", global_step=40)

    assert [found["step"] for found in run.do("collect")["checkpoints"]] == [40, 30, 25, 20]
    assert run.resume() == "last-v1.ckpt"


def test_no_pickle_is_ever_loaded(run, tmp_path):
    class Tripwire:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "loaded"),)

    write(saves.dcp(run.checkpoints, 2) / ".metadata", pickle.dumps(Tripwire()))
    archive(run.checkpoints / "last.ckpt", tripwire=Tripwire(), global_step=3)

    assert run.resume() == "last.ckpt"
    assert not (tmp_path / "loaded").exists()


def test_a_single_file_is_complete_once_it_has_its_final_name(run):
    write(run.checkpoints / "step-1.pkl", pickle.dumps({"weights": [1, 2, 3]}))
    partial = write(run.checkpoints / "step-2.pkl.tmp", pickle.dumps({"weights": [4, 5, 6]}))
    assert run.do("collect")["checkpoints"][0]["name"] == "step-1.pkl"

    partial.rename(run.checkpoints / "step-2.pkl")
    assert run.resume() == "step-2.pkl"


def test_renamed_folders_need_no_marker_once_the_job_has_said_that_it_renames(run):
    write(run.checkpoints / "_RENAMED")
    write(run.checkpoints / "step-1" / "weights", "1")
    write(run.checkpoints / "tmp-step-2" / "weights", "2")

    assert run.resume() == "step-1"


def test_what_is_not_ours_to_judge_stays_where_it_is(run):
    saves.marked(run.checkpoints, 1)
    theirs = ["runs/events.out.tfevents.1", "samples-step-7/0.png", "train.log", "step-7.log"]
    for name in theirs:
        write(run.checkpoints / name, "x")
    (run.checkpoints / "latest").symlink_to("step-1")

    assert run.resume() == "step-1"
    assert all((run.checkpoints / name).exists() for name in theirs)
    assert {path.name for path in run.checkpoints.iterdir()} == {"step-1", "latest", *(n.split("/")[0] for n in theirs)}


def test_a_folder_that_is_saved_over_is_unusable_until_its_new_commit(run):
    saves.dcp(run.checkpoints, 1)
    reused = saves.dcp(run.checkpoints, 2)
    assert run.resume() == "step-2"

    os.utime(write(reused / "__0_0.distcp", b"n" * 300), (1, 1))
    assert run.do("collect")["skipped"] == ["step-2: __0_0.distcp changed after the checkpoint was complete"]

    os.utime(reused / ".metadata", (2, 2))
    assert run.resume() == "step-2"


def test_a_first_start_has_nothing_to_resume_from(run):
    shutil.rmtree(run.run)

    assert run.resume() == ""
