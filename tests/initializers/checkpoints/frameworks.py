"""Recognition against checkpoints that the real libraries write. `make test-frameworks` runs it; CI does not."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from initializers.checkpoints.saves import Workspace, cut, flip


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [os.environ["MPIFLOW_TEST_TORCH_PYTHON"], "-m", "torch.distributed.run", "--nproc-per-node=2"]
    script = Path(__file__).with_name("real_saves.py")
    command = [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}", script, folder]
    on_cpu = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu", "JAX_PLATFORMS": "cpu"}
    path = f"{Path(torchrun[0]).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, check=True, env={**os.environ, **on_cpu, "PATH": path})
    return folder


def run_with(real, name, tmp_path):
    run = Workspace(tmp_path)
    shutil.copytree(real / name, run.checkpoints, dirs_exist_ok=True)
    return run


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("hf", [10, 9, 6, 3]),
        ("hf-model-only", [10, 9, 6, 3]),
        ("dcp", [10, 9]),
        ("dcp-threads", [10]),
        ("dcp-async", [10]),
        ("lightning", [12, 9, 6, 3]),
        ("lightning-last", [12, 12, 6]),
        ("zero-0", [2, 1]),
        ("zero-2", [2, 1]),
        ("zero-3", [2, 1]),
        ("orbax", [10, 9, 3]),
    ],
)
def test_real_checkpoints_are_complete_and_ordered(real, tmp_path, name, steps):
    run = run_with(real, name, tmp_path)
    found = run.do("collect")

    assert [checkpoint["step"] for checkpoint in found["checkpoints"]] == steps
    assert found["skipped"] == []
    assert run.resume() == found["checkpoints"][0]["name"]


def cut_one_byte(path):
    os.truncate(path, path.stat().st_size - 1)


@pytest.mark.parametrize(
    ("name", "file", "fault", "fallback"),
    [
        ("hf", "checkpoint-10/trainer_state.json", cut, "checkpoint-9"),
        ("hf", "checkpoint-10/rng_state_1.pth", Path.unlink, "checkpoint-9"),
        ("hf", "checkpoint-10/model.safetensors", cut_one_byte, "checkpoint-9"),
        ("hf", "checkpoint-10/optimizer.pt", cut_one_byte, "checkpoint-9"),
        ("dcp", "step-10/.metadata", Path.unlink, "step-9"),
        ("dcp", "step-10/.metadata", cut_one_byte, "step-9"),
        ("dcp", "step-10/__1_0.distcp", Path.unlink, "step-9"),
        ("dcp", "step-10/__1_0.distcp", cut_one_byte, "step-9"),
        ("dcp-threads", "step-10/__0_2.distcp", cut_one_byte, ""),
        ("lightning", "epoch=3-step=12.ckpt", cut_one_byte, "epoch=2-step=9.ckpt"),
        ("lightning", "epoch=3-step=12.ckpt", lambda path: flip(path, 400), "epoch=2-step=9.ckpt"),
        ("zero-0", "global_step2/mp_rank_00_model_states.pt", cut_one_byte, "global_step1"),
        ("zero-2", "global_step2/zero_pp_rank_1_mp_rank_00_optim_states.pt", Path.unlink, "global_step1"),
        ("zero-3", "global_step2/zero_pp_rank_1_mp_rank_00_model_states.pt", Path.unlink, "global_step1"),
        ("orbax", "10/commit_success.txt", Path.unlink, "9"),
    ],
)
def test_a_real_checkpoint_with_a_fault_is_passed_over(real, tmp_path, name, file, fault, fallback):
    run = run_with(real, name, tmp_path)
    fault(run.checkpoints / file)

    assert run.resume() == fallback


def test_every_shard_in_a_real_index_is_needed(real, tmp_path):
    run = run_with(real, "hf", tmp_path)
    newest = run.checkpoints / "checkpoint-10"
    (newest / "model.safetensors").unlink()
    shutil.copytree(real / "hf-shards", newest, dirs_exist_ok=True)
    assert run.do("collect")["skipped"] == []

    next(newest.glob("model-00002-*")).unlink()
    assert run.resume() == "checkpoint-9"


@pytest.mark.parametrize("name", ["hf", "orbax"])
def test_the_best_is_found_by_the_librarys_own_record_of_metrics(real, tmp_path, name):
    run = run_with(real, name, tmp_path)
    found = run.do("collect", to=str(tmp_path / "store"), keep=1, best_metric="eval_loss", best_mode="max")

    assert [checkpoint["step"] for checkpoint in found["checkpoints"]] == [10, 3]
