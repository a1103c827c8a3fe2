"""Scripts that were not written for mpiflow: whatever they save is stored, and the right save is resumed from."""

import io
import json
import os
import pickle
import tarfile

import numpy
import pytest

from initializers.checkpoints import saves
from initializers.checkpoints.saves import RUN, Workspace, content_for, files_in, flip, stored_contents, write, zipped
from support.waiting import until

ACCELERATE = "{0}/model.safetensors {0}/optimizer.bin {0}/random_states_0.pkl {0}/random_states_1.pkl"
ORBAX = "{0}/default/_METADATA {0}/default/d/0a1b {0}/_CHECKPOINT_METADATA"
TENSORFLOW = "ckpt-{0}.data-00000-of-00001 ckpt-{0}.index"
BY_RANK = "model_{0}.pt optim_{0}_rank0.pt optim_{0}_rank1.pt"
WITH_ARGUMENTS = "checkpoint-{0}/model.pt checkpoint-{0}/training_args.bin"
LIGHTNING = "lightning_logs/version_{}/checkpoints/epoch={}-step={}.ckpt"

# What was written, in order, and what to resume from. A `!` marks a file that the kill cut short.
SCRIPTS = [
    ("step-500.pt eval_step_600.json samples_iter_700.txt", "step-500.pt"),
    ("step-500.pt predictions_step_600.npy eval/step_700.pt", "step-500.pt"),
    ("step-400.pt eval_step_400.json step-500.pt", "step-500.pt"),
    ("step-1.json step-2.json step-3.json!", "step-2.json"),
    ("eval_step_600.json train.log", ""),
    ("model_best.pth.tar checkpoint.pth.tar", "checkpoint.pth.tar"),
    ("checkpoint.pth.tar model_best.pth.tar", "checkpoint.pth.tar"),
    ("best_epoch3.pt last.pt", "last.pt"),
    ("latest.pt val_best.pt", "latest.pt"),
    ("epoch_5.pt best_epoch_7.pt", "best_epoch_7.pt"),
    ("epoch_3.pt best_epoch_3.pt epoch_4.pt", "epoch_4.pt"),
    ("best-0.91.pt best-0.93.pt", "best-0.93.pt"),
    ("train/weights/best.pt train/weights/last.pt train/results.csv", "train/weights/last.pt"),
    ("gpt2_init.pt gpt2_1000.pt gpt2_2000.pt", "gpt2_2000.pt"),
    ("resnet50_best.pth resnet50_epoch9.pth resnet50_epoch10.pth", "resnet50_epoch10.pth"),
    ("image_encoder_step10.pt image_encoder_step20.pt", "image_encoder_step20.pt"),
    ("opt-125m_step10.pt", "opt-125m_step10.pt"),
    ("init.pt state_100.dat", "state_100.dat"),
    ("step-1.pt attention_step1.npy step-2.pt mesh_step3.ply", "step-2.pt"),
    ("model_rank0.pt", "model_rank0.pt"),
    ("state_1.data documents.index", "state_1.data"),
    ("netG90.pth netG100.pth", "netG100.pth"),
    ("rl_model_900_steps.zip rl_model_1000_steps.zip", "rl_model_1000_steps.zip"),
    ("epoch-1-step-900.pt epoch-2-step-100.pt", "epoch-2-step-100.pt"),
    ("stage1_step900.pt stage2_step100.pt", "stage2_step100.pt"),
    ("pre_step100.pt pre_step200.pt pre_step900.pt fine_step100.pt", "fine_step100.pt"),
    ("checkpoint-100.pth.tar checkpoint-200.pth.tar!", "checkpoint-100.pth.tar"),
    ("state_100.dat state_200.dat!", "state_100.dat"),
    ("step-100-rank0.pt step-100-rank1.pt step-200-rank0.pt", "step-100-rank0.pt"),
    ("step-100-rank0.pt step-100-rank1.pt step-200-rank0.pt step-300-rank0.pt", "step-100-rank0.pt"),
    ("step-100-rank0.pt", ""),
    ("ep1-ba100-rank0.pt ep2-ba200-rank0.pt", "ep2-ba200-rank0.pt"),
    ("ckpt_100_0.pt ckpt_100_1.pt ckpt_200_1.pt", "ckpt_100_0.pt"),
    ("rank0/step-1.pt rank1/step-1.pt rank1/step-2.pt", "rank0/step-1.pt"),
    ("model_step100.pt optimizer_step100.pt", "model_step100.pt"),
    ("model_100.pt meta_100.json model_200.pt", "model_100.pt"),
    ("model/100.pt optim/100.pt model/200.pt", "model/100.pt"),
    ("G_100.pth D_100.pth G_200.pth D_200.pth G_300.pth", "D_200.pth"),
    ("model_100.pt model_200.pt ema_200.pt model_300.pt", "model_300.pt"),
    ("model.pt optimizer.pt", "model.pt"),
    ("model.pt model.onnx!", "model.pt"),
    (f"{TENSORFLOW.format(1)} {TENSORFLOW.format(2)} ckpt-3.data-00000-of-00001", "ckpt-2"),
    (f"{ORBAX.format(100)} {ORBAX.format(200)} {ORBAX.format('300.orbax-checkpoint-tmp')}", "200"),
    (f"{LIGHTNING.format(0, 1, 600)} {LIGHTNING.format(1, 2, 900)}", LIGHTNING.format(1, 2, 900)),
    (f"{ACCELERATE.format('all/checkpoint_0')} all/checkpoint_1/model.safetensors", "all/checkpoint_0"),
    (ACCELERATE.format("."), "."),
    ("step-1/model.pt step-1/optim.pt step-2/model.pt step-2/optim.pt step-3/model.pt", "step-2"),
    ("epoch_1/weights epoch_2/weights epoch_3/weights!", "epoch_2"),
    ("step-1/weights", "step-1"),
    ("epoch_1/model.pt epoch_2/config.json", "epoch_1"),
    ("exp/2026-12-01/checkpoint-10/model.pt exp/2026-12-01/log.txt", "exp/2026-12-01/checkpoint-10"),
    ("last/model.pt last/optimizer.pt best/model.pt", "last"),
    (f"{WITH_ARGUMENTS.format(1)} {WITH_ARGUMENTS.format(2)}", "checkpoint-2"),
    ("checkpoint-5/model.pt checkpoint-5/optimizer.pt config.json model.safetensors", "checkpoint-5"),
]


def kept(store):
    folder = store / RUN / "checkpoints"
    return {str(path.parent.parent.relative_to(folder)) for path in folder.rglob("manifest.json")}


@pytest.mark.parametrize(("written", "expected"), SCRIPTS)
def test_the_same_save_is_resumed_from_the_volume_and_from_the_store(run, store, written, expected):
    run.save(written)
    run.do("collect")
    assert {content_for(name) for name in written.split() if "!" not in name} <= stored_contents(store)

    assert run.resume() == expected
    run.lose_volume()
    assert run.restart() == expected


@pytest.mark.parametrize(
    ("written", "gone"),
    [
        ("step-1.pt step-2.pt samples_iter_3.txt samples_iter_4.txt", "step-1.pt"),
        (f"{BY_RANK.format(10)} {BY_RANK.format(20)}", BY_RANK.format(10)),
        ("model_10.pt optim_10.pt model_20.pt optim_20.pt model_30.pt", "model_10.pt optim_10.pt"),
        ("resnet50_epoch1.pth resnet50_best.pth resnet50_epoch90.pth", "resnet50_epoch1.pth"),
        ("resnet18_final.pth resnet50_final.pth", ""),
        ("epoch-1-step-900.pt epoch-2-step-100.pt", "epoch-1-step-900.pt"),
        ("fold_0/step-9.pt fold_1/step-5.pt seed1_step9.pt seed2_step5.pt", ""),
        ("layer_0.pt layer_1.pt layer_2.pt features/1.npy features/2.npy tokens_5.bin tokens_6.bin", ""),
        ("model_5.pt model_10.pt ema_10.pt model_20.pt model_30.pt", "model_5.pt model_20.pt"),
        ("step-1.pt attention_step1.npy step-2.pt attention_step2.npy", "step-1.pt"),
        ("step-300.pt step-10.pt step-20.pt", "step-10.pt"),
        (f"{TENSORFLOW.format(1)} {TENSORFLOW.format(2)}", TENSORFLOW.format(1)),
    ],
)
def test_keep_gives_up_only_older_saves_of_a_series(run, store, written, gone):
    for name in written.split():
        run.save(name)
        run.do("collect", keep=1)

    assert {name for name in written.split() if content_for(name) not in stored_contents(store)} == set(gone.split())


def test_a_counter_that_starts_again_is_named_in_a_warning(run):
    run.save("step-300.pt step-10.pt")

    [warning] = run.do("collect", keep=1)["warnings"]
    assert warning.startswith("step-10.pt was written after step-300.pt")


@pytest.mark.parametrize("losses", [("2.50e-02", "8.00e-04", "3.00e-03"), ("0.0002", "9e-05", "0.0001")])
def test_the_best_is_read_from_a_name_in_any_notation(run, store, losses):
    names = [f"epoch={epoch}-val_loss={loss}.ckpt" for epoch, loss in enumerate(losses)]
    run.save(" ".join(names))
    run.do("collect", keep=1, best_metric="val_loss")

    assert kept(store) == set(names[1:])


def in_a_tar():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        (member := tarfile.TarInfo("weights")).size = 30_000
        archive.addfile(member, io.BytesIO(b"w" * member.size))
    return data.getvalue()


def an_array():
    numpy.save(data := io.BytesIO(), numpy.ones((30, 30)))
    return data.getvalue()


HDF5 = (b"\x89HDF\r\n\x1a\n" + bytes([0, 0, 0, 0, 0, 8, 8]).ljust(32, b"\0") + (900).to_bytes(8, "little")).ljust(900)


@pytest.mark.parametrize(
    ("suffix", "content"),
    [(".h5", lambda: HDF5), (".tar", in_a_tar), (".npy", an_array), (".pt", lambda: pickle.dumps(bytes(900), 4))],
)
def test_a_first_save_is_judged_by_its_format(run, suffix, content):
    run.put(f"step-1{suffix}", content())
    assert run.resume() == f"step-1{suffix}"

    run.put(f"step-1{suffix}", content()[:-300])
    assert run.resume() == ""


def test_megatrons_dcp_formats_need_no_metadata_json(run):
    for step in (100, 200):
        saves.dcp(run.checkpoints, step, "iter_{:07}")
        pointer = write(run.checkpoints / "latest_checkpointed_iteration.txt", str(step))

    assert (run.resume(), pointer.read_text()) == ("iter_0000200", "200")


@pytest.mark.parametrize("task", ["restore", "resume"])
def test_a_torn_last_is_replaced_by_the_stores_copy(run, task):
    run.save("best.pt last.pt")
    run.do("collect")
    run.save("last.pt!")

    assert run.do(task)["checkpoint"] == "last.pt"
    assert (run.checkpoints / "last.pt").read_bytes() == content_for("last.pt")


@pytest.mark.parametrize("folder", ["", "last/"])
def test_files_that_are_saved_over_are_never_resumed_from_two_different_saves(run, folder):
    for epoch in (1, 2):
        for name in ("model.pt", "optimizer.pt"):
            run.put(folder + name, zipped(name=name, epoch=epoch))
        run.do("collect", keep=1)
    model = run.put(f"{folder}model.pt", zipped(name="model.pt", epoch=3))
    assert len(run.do("collect", keep=1)["checkpoints"]) == 1

    run.restart()
    assert model.read_bytes() == zipped(name="model.pt", epoch=2)


def trainer(run, step, best, **metrics):
    path = saves.hugging_face(run.checkpoints, step, **metrics)
    state = json.loads((path / "trainer_state.json").read_text())
    run.put(f"{path.name}/model.safetensors", saves.tensors(f"step {step}"))
    state["best_model_checkpoint"] = str(run.checkpoints / f"checkpoint-{best}")
    run.put(f"{path.name}/trainer_state.json", json.dumps(state))


def test_trainers_best_outlives_keep_and_comes_along_to_wherever_it_resumes(run, store, tmp_path):
    for step in (10, 20, 30):
        trainer(run, step, best=10)
        uri = run.do("collect", keep=1)["checkpoint"]
    assert kept(store) == {"checkpoint-10", "checkpoint-30"}
    by_path = Workspace(tmp_path / "b", "job-b", resume_from=str(run.checkpoints / "checkpoint-30"))
    by_path.do("restore")
    run.lose_volume()

    others = [Workspace(tmp_path / "c", f"job-{n}", to=str(store), resume_from=at) for n, at in enumerate((RUN, uri))]
    for each in (run, by_path, *others):
        assert each.restart() == "checkpoint-30"
        assert sorted(os.listdir(each.checkpoints)) == ["checkpoint-10", "checkpoint-30"]
        state = json.loads((each.checkpoints / "checkpoint-30/trainer_state.json").read_text())
        assert state["best_model_checkpoint"] == str(each.checkpoints / "checkpoint-10")


def test_a_restore_puts_back_pointers_links_and_side_files(run):
    run.save("step-1.pt step-2.pt step-3.pt best.pt config.yaml logs/train.log")
    (run.checkpoints / "latest.pt").symlink_to("step-4.pt")
    (run.checkpoints / "best").symlink_to(run.checkpoints / "step-1.pt")
    run.put("last_checkpoint", "step-4.pt")
    run.put("empty.txt", "")
    run.do("collect", keep=1)
    run.lose_volume()

    assert run.restart() == "step-3.pt"
    assert files_in(run.checkpoints) == {
        *("step-1.pt", "step-3.pt", "best.pt", "best", "latest.pt", "last_checkpoint"),
        *("config.yaml", "logs/train.log", "empty.txt"),
    }
    assert (
        os.readlink(run.checkpoints / "latest.pt") == (run.checkpoints / "last_checkpoint").read_text() == "step-3.pt"
    )


def test_a_restored_save_that_replaces_a_link_is_not_taken_for_a_pointer(run):
    run.save("step-1.pt last.pt step-2.pt")
    run.do("collect")
    for name in ("last.pt", "step-2.pt"):
        (run.checkpoints / name).unlink()
    (run.checkpoints / "last.pt").symlink_to("step-1.pt")

    assert run.restart() == "step-2.pt"
    assert (run.checkpoints / "last.pt").read_bytes() == content_for("last.pt")


def test_damage_is_reported_under_its_own_name_and_fits_a_termination_message(run, store):
    folder = "\N{GRINNING FACE}" * 60 + "/" + "\N{GRINNING FACE}" * 60
    run.save(" ".join(f"{folder}/step-{step}.pt" for step in range(1, 7)))
    run.do("collect")
    run.lose_volume()
    for stored in store.glob("**/step-[2-6].pt/*.pt"):
        flip(stored)

    restored = run.do("restore")

    assert len(json.dumps({"value": restored, "error": None, "bad_input": False})) <= 4096
    assert (restored["checkpoint"], restored["damaged"][3]) == (f"{folder}/step-1.pt", "and 2 more")
    assert "\N{GRINNING FACE}" in restored["damaged"][0]


def test_a_run_that_continues_another_and_counts_from_zero_keeps_and_resumes_its_own(run, store, tmp_path):
    run.save("step-4000.pt")
    run.do("collect")
    second = Workspace(tmp_path / "b", "job-b", to=str(store), resume_from=RUN, keep=1)
    assert second.restart() == "step-4000.pt"
    second.do("collect")
    second.save("step-100.pt step-200.pt")

    assert [found["name"] for found in second.do("collect")["checkpoints"]] == ["step-200.pt"]
    assert (second.restart(), "step-4000.pt" in files_in(second.checkpoints)) == ("step-200.pt", False)
    second.lose_volume()
    assert second.restart() == "step-200.pt"


def test_the_uri_of_one_part_brings_the_rest_of_its_save(run, store, tmp_path):
    run.save("model_10.pt optim_10.pt model_20.pt optim_20.pt")
    older = run.do("collect")["checkpoints"][1]["uri"]

    for name, origin in (("job-b", older), ("job-c", str(run.checkpoints / "model_10.pt"))):
        other = Workspace(tmp_path / "other", name, resume_from=origin)
        assert (other.restart(), files_in(other.checkpoints)) == ("model_10.pt", {"model_10.pt", "optim_10.pt"})


def test_a_checkpoint_that_was_never_uploaded_is_checked_against_its_digests(tmp_path, start):
    run = Workspace(tmp_path)
    run.save("step-1.safetensors step-2.safetensors")
    uploader = start(run.task("upload"))
    until(lambda: len(list(run.run.glob("state/journal/*.json"))) == 2, "the digests")
    uploader.kill()
    flip(newest := run.checkpoints / "step-2.safetensors", offset=-1)
    os.utime(newest, ns=(run.clock, run.clock))

    assert run.resume() == "step-1.safetensors"


def test_a_name_that_s3_cannot_hold_blocks_nothing_and_is_stored_escaped(tmp_path, minio, bucket, s3_env):
    run = Workspace(tmp_path, to=f"s3://{bucket}")
    saves.marked(run.checkpoints, 1)
    write(saves.marked(run.checkpoints, 2) / os.fsdecode(b"caf\xe9"), "x")
    write(run.run / "logs/1.log", "a line")

    found = run.do("collect")

    assert (found["checkpoint"], found["logs"]) == tuple(
        f"s3://{bucket}/{RUN}/{n}" for n in ("checkpoints/step-1", "logs")
    )
    assert "not valid UTF-8" in found["skipped"][0]
    assert f"{RUN}/checkpoints/.mpiflow/leftovers/checkpoints/step-2/caf\\xe9" in minio.keys(bucket)


def test_a_restore_does_not_bring_back_what_the_script_had_deleted(run):
    run.save("warmup.pt notes.txt step-1.pt")
    run.do("collect")
    for name in ("warmup.pt", "notes.txt"):
        (run.checkpoints / name).unlink()
    run.do("collect")
    run.lose_volume()

    assert (run.restart(), files_in(run.checkpoints)) == ("step-1.pt", {"step-1.pt"})


def test_a_best_that_the_kill_tore_is_replaced_too(run):
    run.save("ckpt_1.pt best.pt")
    run.do("collect")
    run.save("ckpt_2.pt best.pt!")

    assert run.restart() == "ckpt_2.pt"
    assert (run.checkpoints / "best.pt").read_bytes() == content_for("best.pt")


def test_slots_that_are_used_in_turn_are_ordered_by_what_they_hold(run):
    for epoch in range(5):
        run.put(f"ckpt_{epoch % 3}.pt", zipped(epoch=epoch))
        run.do("collect", keep=1)

    assert run.resume() == "ckpt_1.pt"
    run.lose_volume()
    assert run.restart() == "ckpt_1.pt"


@pytest.mark.parametrize("name", ["ba{}-rank0.pt", "step-{}/random_states_0.pkl", "last/random_states_0.pkl"])
def test_a_script_whose_saves_all_lack_the_same_is_resumed_though_it_keeps_only_one(tmp_path, start, name):
    run = Workspace(tmp_path)
    start(run.task("upload"))
    first = run.put(name.format(1))
    until(lambda: list(run.run.glob("state/journal/*.json")), "the first save to be journaled")
    first.unlink()
    if first.parent.name == "step-1":
        first.parent.rmdir()
    run.put(name.format(2))

    assert run.resume() == name.format(2).partition("/")[0]
