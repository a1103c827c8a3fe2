"""The same probe under the real launchers and under mpiflow. `make test-launchers` installs them, for the CPU."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from mpiflow import MPIJob
from support.local_runs import failure_of, printed

BIN = Path(os.environ["MPIFLOW_TEST_TORCH_PYTHON"]).parent
PROBE = """
import json, os, sys
with open(f"{os.environ['OUT']}/{os.environ.get('RANK', 0)}", "w") as file:
    json.dump({"argv": sys.argv[1:], "module": __spec__ and __spec__.name, "env": dict(os.environ)}, file)
"""
COMPARED = re.compile(
    r"(ACCELERATE|FSDP|PARALLELISM|ROLE|GROUP|CROSS|LOCAL)_\w+|RANK|WORLD_SIZE|TORCH_NCCL_\w+|MINE"
    r"|TORCHELASTIC_(RESTART_COUNT|MAX_RESTARTS)"
)
CONFIG = "compute_environment: LOCAL_MACHINE\nnum_machines: 1\nnum_processes: 2\nmachine_rank: 0\nuse_cpu: false\n"
FILES = {
    "probe.py": PROBE,
    "hosts": "localhost slots=3\n",
    "fsdp.yaml": f"""{CONFIG}distributed_type: FSDP
mixed_precision: fp16
downcast_bf16: 'no'
debug: true
dynamo_config: {{dynamo_backend: inductor, dynamo_use_dynamic: true}}
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_transformer_layer_cls_to_wrap: Block,Head
  fsdp_offload_params: true
  fsdp_reshard_after_forward: false
  fsdp_state_dict_type: SHARDED_STATE_DICT
parallelism_config: {{parallelism_config_dp_shard_size: 2}}
""",
    "zero.yaml": f"""{CONFIG}distributed_type: DEEPSPEED
mixed_precision: fp16
deepspeed_config:
  zero_stage: 3
  gradient_accumulation_steps: 4
  gradient_clipping: 0.5
  offload_optimizer_device: cpu
  offload_param_device: none
  zero3_init_flag: true
  zero3_save_16bit_model: false
""",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def submit(client, command, env=None, **fields):
    env = {"PATH": f"{BIN}:$PATH", **(env or {})}
    return client.submit(MPIJob.from_dict({"name": "real", "command": command, "env": env, **fields}))


def ranks(out):
    found = [json.loads(file.read_text()) for file in sorted(out.iterdir())]
    for rank in found:
        rank["env"] = {name: value for name, value in rank["env"].items() if COMPARED.fullmatch(name)}
    return found


LOOPBACK = "--master_addr 127.0.0.1"
ACCELERATE = "accelerate launch --main_process_ip 127.0.0.1"


@pytest.mark.parametrize(
    "line",
    [
        f"MINE='a b' torchrun {LOOPBACK} --nproc_per_node 2 probe.py --lr 3e-4 'c d' --nnodes 5",
        f"torchrun {LOOPBACK} --nnodes=1 --nproc-per-node=2 --role rank --tee 3 -m probe -m x",
        f"torchrun {LOOPBACK} --nproc_per_node 2 --no-python python probe.py x",
        f"python -m torch.distributed.launch {LOOPBACK} --nproc_per_node 2 probe.py x",
        f"python -m torch.distributed.launch {LOOPBACK} --use-env --nproc_per_node 2 probe.py x",
        f"{ACCELERATE} --multi_gpu --num_processes 2 --mixed_precision fp16 -m probe x",
        f"{ACCELERATE} --config_file fsdp.yaml --fsdp_min_num_params 5 probe.py x",
        f"{ACCELERATE} --use_fsdp --num_processes 2 --fsdp_sharding_strategy SHARD_GRAD_OP probe.py",
        f"{ACCELERATE} --config_file zero.yaml probe.py",
        f"{ACCELERATE} --use_deepspeed --num_processes 2 --zero_stage 2 --deepspeed_config_file ds.json probe.py",
        f"deepspeed {LOOPBACK} --num_gpus 2 probe.py --deepspeed ds.json",
        f"deepspeed {LOOPBACK} -H hosts --no_ssh_check --include localhost:0,2 --no_local_rank --module probe x",
    ],
)
def test_a_rank_gets_what_its_launcher_gives(client, tmp_path, line):
    (theirs := tmp_path / "theirs").mkdir()
    (ours := tmp_path / "ours").mkdir()
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "OUT": str(theirs)}
    done = subprocess.run(line, shell=True, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    submit(client, line, {"OUT": str(ours)}).wait(timeout=300)

    expected = ranks(theirs)
    for rank in expected:
        rank["env"].setdefault("LOCAL_WORLD_SIZE", "2")  # DeepSpeed has only LOCAL_SIZE.
    assert len(expected) == 2
    assert ranks(ours) == expected


@pytest.mark.parametrize(
    ("line", "program"),
    [
        (
            "torchrun --standalone --nproc_per_node 2",
            "import torch, torch.distributed as d; d.init_process_group('gloo'); d.all_reduce(t := torch.ones(1))",
        ),
        (
            "accelerate launch --cpu --num_processes 2",
            "import accelerate, torch; t = accelerate.Accelerator().reduce(torch.ones(1), 'sum')",
        ),
    ],
)
def test_the_ranks_meet(client, tmp_path, line, program):
    (tmp_path / "meet.py").write_text(f"{program}\nprint('sum', int(t))")

    (run := submit(client, f"{line} meet.py")).wait(timeout=300)

    assert [text for text in printed(run) if text.startswith("sum")] == ["sum 2"] * 2


@pytest.mark.parametrize(
    "launcher", ["torchrun", "python -m torch.distributed.launch", "accelerate launch", "deepspeed"]
)
def test_a_real_launcher_in_a_script_file_is_caught(client, tmp_path, launcher):
    (tmp_path / "train.sh").write_text(f"{launcher} probe.py\n")

    error = failure_of(submit(client, "bash train.sh", workers=2))

    assert (error.diagnosis.kind, error.status.restarts) == ("nested-launcher", 0)
