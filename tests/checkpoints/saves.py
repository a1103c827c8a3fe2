"""Small checkpoints in each framework's layout. `frameworks.py` holds some of them against the real thing."""

import json
import pickle
import zipfile

from mpiflow_initializers import workspace
from mpiflow_initializers.checkpoints import run_task
from mpiflow_initializers.tasks import Task

RUN = "job-abc"


def write(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def archive(path, **state):
    """Like torch.save: a zip that holds a pickle and raw data."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("archive/data.pkl", pickle.dumps(state, protocol=2))
        file.writestr("archive/data/0", bytes(2000))
    return path


def safetensors(path):
    header = json.dumps({"w": {"dtype": "U8", "shape": [2000], "data_offsets": [0, 2000]}}).encode()
    return write(path, len(header).to_bytes(8, "little") + header + bytes(2000))


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])


def flip(path, offset=None):
    data = bytearray(path.read_bytes())
    data[offset or len(data) // 2] ^= 1
    path.write_bytes(data)


def marked(folder, step, weights=None, **metrics):
    path = folder / f"step-{step}"
    write(path / "weights", weights or f"weights of step {step}")
    write(path / "_SUCCESS", json.dumps(metrics) if metrics else "")
    return path


def hugging_face(folder, step, ranks=2, **metrics):
    path = folder / f"checkpoint-{step}"
    shards = [safetensors(path / f"model-0000{n}-of-00002.safetensors").name for n in (1, 2)]
    write(path / "model.safetensors.index.json", json.dumps({"weight_map": dict(zip("ab", shards, strict=True))}))
    for name in ("training_args.bin", "optimizer.pt", *(f"rng_state_{rank}.pth" for rank in range(ranks))):
        archive(path / name)
    write(path / "trainer_state.json", json.dumps({"global_step": step, "log_history": [{"step": step, **metrics}]}))
    return path


def dcp(folder, step, name="step-{}"):
    path = folder / name.format(step)
    shards = [write(path / f"__{rank}_0.distcp", bytes(300)).name for rank in range(2)]
    index = [{"relative_path": shard, "offset": offset, "length": 150} for shard in shards for offset in (0, 150)]
    write(path / ".metadata", pickle.dumps(index))
    return path


def deepspeed(folder, step):
    path = folder / f"global_step{step}"
    archive(path / "mp_rank_00_model_states.pt")
    for rank in range(2):
        archive(path / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt")
    write(folder / "latest", path.name)
    return path


def hugging_face_with_deepspeed(folder, step):
    path = hugging_face(folder, step)
    deepspeed(path, step)
    return path


def lightning(folder, step):
    return archive(folder / f"epoch=1-step={step}.ckpt", epoch=1, global_step=step)


def lightning_sharded(folder, step):
    return archive(dcp(folder, step, "epoch=1-step={}.ckpt") / "meta.pt", global_step=step).parent


def megatron(folder, step):
    path = folder / f"iter_{step:07}"
    for rank in range(2):
        archive(path / f"mp_rank_0{rank}" / "model_optim_rng.pt")
    write(folder / "latest_checkpointed_iteration.txt", str(step))
    return path


def megatron_distributed(folder, step):
    path = dcp(folder, step, "iter_{:07}")
    write(path / "metadata.json", '{"sharded_backend": "torch_dist"}')
    write(folder / "latest_checkpointed_iteration.txt", str(step))
    return path


def orbax(folder, step):
    path = folder / str(step)
    for name in ("_CHECKPOINT_METADATA", "default/manifest.ocdbt", "commit_success.txt"):
        write(path / name, "{}")
    return path


class Workspace:
    """A run's folders, and its tasks as a backend would start them."""

    def __init__(self, root, run=RUN, **fields):
        self.root = root
        self.run = root / "runs" / run
        self.checkpoints = self.run / "checkpoints"
        self.outcome_file = root / workspace.outcome_file(run, 1)
        self.checkpoints.mkdir(parents=True)
        self.fields = {"run": run, "attempt": 1, "workspace": str(root), "world_size": 2, **fields}

    def task(self, kind, **fields):
        return Task(kind=kind, **self.fields | fields)

    def do(self, kind, **fields):
        return run_task(self.task(kind, **fields))

    def resume(self, **fields):
        self.do("resume", **fields)
        return (self.root / workspace.resume_file(self.run.name, 1)).read_text().splitlines()[0]
