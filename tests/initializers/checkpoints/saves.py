"""Small checkpoints in each framework's layout. `frameworks.py` runs the same checks on real ones."""

import io
import json
import os
import pickle
import shutil
import time
import zipfile

from mpiflow_initializers import workspace
from mpiflow_initializers.tasks.checkpoints import run_task
from mpiflow_initializers.tasks.spec import Task

RUN = "job-abc"


def write(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def zipped(**state):
    """Like torch.save: a zip that holds a pickle and raw data."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        file.writestr(zipfile.ZipInfo("archive/data.pkl"), pickle.dumps(state, protocol=2))
        file.writestr(zipfile.ZipInfo("archive/data/0"), bytes(2000))
    return data.getvalue()


def archive(path, **state):
    return write(path, zipped(**state))


def tensors(word):
    header = json.dumps({"w": {"dtype": "U8", "shape": [len(word)], "data_offsets": [0, len(word)]}}).encode()
    return len(header).to_bytes(8, "little") + header + word.encode()


def content_for(name):
    """A whole file of the format that its name suggests, which no other name has."""
    if name.endswith(".safetensors"):
        return tensors(name)
    if name.endswith(".json"):
        return json.dumps({"name": name}).encode()
    if name.endswith((".pt", ".pth", ".ckpt", ".tar", ".bin", ".npz", ".zip")):
        return zipped(name=name, **({"param_groups": []} if "optim" in name else {}))
    return name.encode().ljust(2000, b".")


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
        self.output = self.run / "output"
        self.clock = 0
        self.fields = {"run": run, "attempt": 1, "workspace": str(root), "world_size": 2, **fields}

    def task(self, kind, **fields):
        return Task(kind=kind, **self.fields | fields)

    def do(self, kind, **fields):
        return run_task(self.task(kind, **fields))

    def resume(self, **fields):
        self.do("resume", **fields)
        return (self.root / workspace.resume_file(self.run.name, 1)).read_text().splitlines()[0]

    def put(self, name, content=None, *, into=None, after=0.01):
        """Write a file later than all before it, whatever the resolution of the file system's clock."""
        path = write((into or self.checkpoints) / name, content_for(name) if content is None else content)
        self.clock = max(self.clock + int(after * 1e9), time.time_ns())
        os.utime(path, ns=(self.clock, self.clock))
        return path

    def save(self, names, into=None):
        """Each name in turn. One that ends in `!` is cut short."""
        for name in names.split():
            content = content_for(name.rstrip("!"))
            self.put(name.rstrip("!"), content[: len(content) // 2] if name.endswith("!") else content, into=into)

    def lose_volume(self):
        shutil.rmtree(self.run)

    def restart(self, **fields):
        """What the next start resumes from, after a restore."""
        self.do("restore", **fields)
        return self.resume(**fields)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def stored_contents(store):
    return {path.read_bytes() for path in store.rglob("*") if path.is_file()}
