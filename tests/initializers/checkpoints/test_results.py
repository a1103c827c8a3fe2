"""What a run that succeeded delivers: its model, with nothing of a failed start in it, and that model's metrics."""

import json
import os
from pathlib import Path

import pytest

from initializers.checkpoints import saves
from initializers.checkpoints.saves import RUN, Workspace, content_for, files_in, stored_contents
from mpiflow_initializers.checkpoints.task_result import fit_result
from mpiflow_initializers.tasks import prune

PRETRAINED = "config.json model.safetensors tokenizer.json training_args.bin"


def model_of(found):
    return found["model"] and {name for name in files_in(Path(found["model"])) if not name.startswith(".mpiflow")}


@pytest.mark.parametrize(
    ("written", "model"),
    [
        (
            f"checkpoint-20/model.pt runs/events.out.tfevents.1 {PRETRAINED} eval_results.json",
            f"{PRETRAINED} eval_results.json",
        ),
        (" ".join(f"final/{name}" for name in PRETRAINED.split()), PRETRAINED),
        (
            "out/checkpoint-5/model.pt out/config.json out/adapter_model.safetensors",
            "config.json adapter_model.safetensors",
        ),
        ("epoch_1.pt best.pt epoch_2.pt model_final.pt samples_epoch_2.txt train.log", "model_final.pt"),
        ("gpt2_init.pt gpt2_100.pt gpt2.pt", "gpt2.pt"),
        ("best.pt last.pt", "best.pt"),
        ("model.pt checkpoint.pt", "model.pt"),
        ("one/final.pt two/epoch_1.pt two/best.pt two/epoch_2.pt", "best.pt"),
        ("frozen/config.json frozen/model.safetensors ckpt_1.pt best_model.pt ckpt_2.pt", "best_model.pt"),
        ("generator_final.pt discriminator_final.pt", "generator_final.pt discriminator_final.pt"),
        ("gpt2_init.pt step-1.pt step-2.pt", None),
        ("last.ckpt", None),
    ],
)
def test_a_final_model_beside_the_checkpoints_is_the_runs_model(run, written, model):
    run.save(written)

    assert model_of(run.do("collect", succeeded=True)) == (model and set(model.split()))


def test_a_deleted_file_that_nfs_still_keeps_is_not_stored(run, store):
    kept = ".nfs000000000002001a00000001"
    run.save(f"step-1/model.pt step-1/{kept} {kept}")
    run.save(f"model.pt .nfs-notes {kept}", into=run.output)

    assert model_of(run.do("collect", succeeded=True)) == {"model.pt", ".nfs-notes"}
    assert not list(store.rglob(kept))


def test_the_output_wins_over_a_model_beside_the_checkpoints_unless_it_holds_no_weights(run):
    run.save("final.pt")
    run.save("metrics.json config.yaml history.pkl", into=run.output)
    other = Workspace(run.root, "job-b")
    other.save("final.pt")
    other.save("weights.txt", into=other.output)

    assert model_of(run.do("collect", succeeded=True)) == {"final.pt", "metrics.json", "config.yaml", "history.pkl"}
    other.do("collect", succeeded=True)
    assert files_in(other.output) == {"weights.txt"}


@pytest.mark.parametrize("gap", ["", "_", "="])
def test_with_no_final_model_the_best_checkpoint_is_delivered_and_named(run, gap):
    run.save(f"epoch1_acc{gap}0.5.pt epoch2_acc{gap}0.9.pt epoch3_acc{gap}0.7.pt")

    found = run.do("collect", succeeded=True, best_metric="acc", best_mode="max")

    assert (model_of(found), found["metrics"]) == ({f"epoch2_acc{gap}0.9.pt"}, {"acc": 0.9})
    assert f"epoch2_acc{gap}0.9.pt" in found["note"]


def test_a_link_may_name_the_best(run):
    run.save("step-1.pt step-2.pt")
    (run.checkpoints / "best.pt").symlink_to("step-1.pt")

    assert model_of(run.do("collect", succeeded=True)) == {"step-1.pt"}


@pytest.mark.parametrize(
    ("saved", "output", "fields", "warning"),
    [
        ("step-1.pt", "metrics.json tokenizer.json", {}, "The run left no model"),
        ("best.pt final.pt!", "", {}, "final.pt: it is cut short"),
        ("epoch=1-val_loss=0.3.ckpt", "model.pt", {"best_metric": "valloss"}, "No checkpoint has the metric valloss"),
    ],
)
def test_a_success_says_what_is_not_as_the_user_expects(run, saved, output, fields, warning):
    run.save(saved)
    run.save(output, into=run.output)

    [message] = run.do("collect", succeeded=True, **fields)["warnings"]
    assert warning in message


def test_a_lost_workspace_gets_back_the_output_of_a_run_that_failed(run):
    run.save("best.pt", into=run.output)
    run.save("step-1.pt")
    run.do("collect")
    run.lose_volume()
    run.restart()

    assert model_of(run.do("collect", succeeded=True)) == {"best.pt"}


# Before the checkpoint (if there is one), after it, after the restart, and the model.
@pytest.mark.parametrize(
    ("before", "checkpoint", "after", "second", "model"),
    [
        ("", "", "model-100.bin metrics.json", "model-200.bin", "model-200.bin"),
        ("", "", "a.txt debug/b.txt", "c.txt", "c.txt"),
        ("", "", "part-1.txt part-2.txt", "part-3.txt", "part-1.txt part-2.txt part-3.txt"),
        ("", "", "model.pt config.json", "report.txt", "model.pt config.json report.txt"),
        ("config.json", "step-50.pt", "model-100.bin metrics.json", "model-200.bin", "config.json model-200.bin"),
        ("epoch-1.pt", "step-1.pt", "epoch-2.pt!", "epoch-3.pt", "epoch-1.pt epoch-3.pt"),
        ("", "step-1.pt", "epoch-1.pt notes.txt best.pt", "epoch-2.pt", "epoch-1.pt epoch-2.pt notes.txt best.pt"),
        ("best.pt metrics.json", "step-9.pt", "", "done.txt", "best.pt metrics.json done.txt"),
    ],
)
def test_the_model_is_what_the_last_start_wrote_or_carried_on_from(
    run, store, before, checkpoint, after, second, model
):
    run.save(before, into=run.output)
    run.save(checkpoint)
    run.save(after, into=run.output)
    run.restart()
    run.save(second, into=run.output)

    found = run.do("collect", succeeded=True)

    assert model_of(found) == set(model.split())
    written = f"{before} {after}".split()
    assert bool(found["warnings"]) == any(name not in model.split() for name in written)
    assert {content_for(name) for name in written if "!" not in name} <= stored_contents(store)


def test_code_that_resumes_from_its_output_keeps_all_of_it(run):
    run.save("state-100.pt vocab.txt", into=run.output)
    run.restart()
    (run.output / "state-100.pt").read_bytes()
    if (run.output / "state-100.pt").stat().st_atime < 10:
        pytest.skip("This file system does not record reads.")
    run.save("state-200.pt", into=run.output)

    assert model_of(run.do("collect", succeeded=True)) == {"state-100.pt", "state-200.pt", "vocab.txt"}


def test_a_failed_starts_results_are_not_the_runs_metrics(run):
    run.put("metrics.json", '{"accuracy": 0.99}', into=run.output)
    run.put("eval_results.json", '{"eval_loss": 0.1}')
    run.clock = 0
    for path in (run.output / "metrics.json", run.checkpoints / "eval_results.json"):
        os.utime(path, (5, 5))
    run.restart()
    run.save("model.pt")

    found = run.do("collect", succeeded=True)

    assert (found["metrics"], model_of(found)) == ({}, {"model.pt"})


def test_trainers_result_files_count_and_metrics_json_wins(run):
    run.save("model.pt", into=run.output)
    run.put("all_results.json", json.dumps({"eval_loss": 0.9, "train_loss": 2, "f1": 0.1}))
    run.put("eval_results.json", json.dumps({"eval_loss": 0.2}))
    run.put("metrics.json", json.dumps({"f1": 0.8}), into=run.output)

    assert run.do("collect", succeeded=True)["metrics"] == {"eval_loss": 0.2, "train_loss": 2, "f1": 0.8}


@pytest.mark.parametrize(("delivered", "metrics"), [("step 10", {"eval_loss": 0.2, "step": 10}), ("step 20", {})])
def test_a_model_that_is_the_best_checkpoint_has_that_checkpoints_metrics(run, delivered, metrics):
    for step, loss in ((10, 0.2), (20, 0.9)):
        state = {"global_step": step, "log_history": [{"step": step, "eval_loss": loss}]}
        run.put(f"checkpoint-{step}/model.safetensors", saves.tensors(f"step {step}"))
        run.put(f"checkpoint-{step}/trainer_state.json", json.dumps(state | {"best_model_checkpoint": "checkpoint-10"}))
    run.put("model.safetensors", saves.tensors(delivered))

    assert run.do("collect", succeeded=True)["metrics"] == metrics


@pytest.mark.parametrize(
    "name", ["checkpoints/notes.txt", "checkpoints/step-9.pt", "checkpoints/a/b/c.xyz", "output/x"]
)
def test_prune_keeps_a_run_while_any_file_of_it_is_in_no_store(run, name):
    def pruned():
        arguments = {"expired": {RUN: ["", 1]}}
        return prune.run_task(run.task("call", arguments=arguments))["gone"] == "1"

    run.save("step-1.pt step-2.pt step-3.pt! train.log")
    run.do("collect", keep=1)
    run.put(name, into=run.run)
    assert not pruned()
    assert (run.run / name).exists()

    run.do("collect", keep=1)
    assert pruned()


@pytest.mark.parametrize("letter", ["x", '"', "\N{CYRILLIC SMALL LETTER ZHE}", "\N{GRINNING FACE}", "\udcff"])
def test_long_messages_in_any_script_fit_the_termination_message_beside_the_metrics(run, letter):
    run.save("step-1.pt")
    run.put("metrics.json", '{"loss": 0.5}', into=run.output)
    text = "Why: " + letter * 2000
    wordy = {"error": text, "unsaved": text, "note": text, "warnings": [text] * 5, "skipped": [text] * 9}

    found = fit_result(run.do("collect", succeeded=True) | wordy)

    assert len(json.dumps({"value": found, "error": None, "bad_input": False})) <= 4096
    assert [line[:5] for line in (found["error"], found["unsaved"], found["note"], *found["warnings"])] == ["Why: "] * 6
    assert (found["metrics"], found["checkpoint"].endswith("step-1.pt")) == ({"loss": 0.5}, True)
