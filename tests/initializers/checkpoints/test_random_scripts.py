"""Random scripts, killed at random points, with uploads at random points too.

MPIFLOW_TEST_SCRIPTS sets how many there are; each one's number is its seed.
"""

import json
import os
import random
import shutil

import pytest

from initializers.checkpoints.saves import Workspace, stored_contents, zipped

PLACES = ["", "", "ckpt/", "out/run_3/", "lightning_logs/version_0/checkpoints/", "exp/2026-12-01/models/"]
STEMS = ["", "model", "gpt2", "resnet50", "llama3-8b", "my.net", "unet_v2"]
COUNTERS = [
    "step-{step}",
    "{step:06}",
    "iter{step}",
    "epoch={epoch}-step={inner}",
    "ep{epoch}_ba{step}",
    "checkpoint-{step}",
]
SUFFIXES = [".pt", ".pth", ".ckpt", ".pth.tar"]
SIDE_FILES = ["eval_step_{step}.json", "samples_iter_{step}.txt", "samples/{step}.png", "preds_epoch{step}.npy"]


class Script:
    """How one script names the files of a save. It loads the first of them, or that one's folder."""

    def __init__(self, rng, ranks):
        self.place, suffix, stem = rng.choice(PLACES), rng.choice(SUFFIXES), rng.choice(STEMS)
        name = "_".join(filter(None, (stem, counter := rng.choice(COUNTERS))))
        shards = [f"rank{rank}" for rank in range(ranks)]
        self.kind = rng.choice(["file", "files", "ranks", "folder", "marked", "renamed", "rolling", "rolling pair"])
        self.names = {
            "file": [name + rng.choice(["", "-loss={loss:.2e}", "-{loss:.3f}"]) + suffix],
            "files": [name + suffix, *(f"optim_{counter}_{shard}.pt" for shard in shards), f"meta_{counter}.json"],
            "ranks": [f"{name}-{shard}{suffix}" for shard in shards],
            "folder": [f"{name}/model{suffix}", *(f"{name}/optimizer_{shard}.pt" for shard in shards)],
            "marked": [f"{name}/weights", f"{name}/more/state", f"{name}/_SUCCESS"],
            "renamed": [name + suffix],
            "rolling": [rng.choice(["last", "checkpoint", "latest", "resnet50_last"]) + suffix],
            "rolling pair": ["model.pt", "optimizer.pt"],
        }[self.kind]
        self.order = list(range(len(self.names)))
        if self.kind != "marked":
            rng.shuffle(self.order)
        self.stride = rng.choice([9, 50, 1000])
        self.best = rng.choice([None, "best.pt", "model_best.pth.tar", "best_epoch{epoch}.pt"])
        self.side_files = rng.sample(SIDE_FILES, rng.randrange(3))
        self.rotate = rng.choice([None, 1, 2])

    def files(self, number, names=None):
        values = {"step": number * self.stride, "epoch": (number + 1) // 2, "inner": 10 + 90 * ((number + 1) % 2)}
        names = [self.place + name.format(**values, loss=1 / number) for name in names or self.names]
        return {name: self.content(name, number) for name in names}

    @staticmethod
    def content(name, number):
        return json.dumps({name: number}).encode() if name.endswith(".json") else zipped(name=name, number=number)

    def loads(self, number):
        first = next(iter(self.files(number)))
        return first.rpartition("/")[0] if self.kind in ("folder", "marked") else first

    def train(self, run, rng, number):
        """Yields wherever it may be killed, with the number of its last finished save."""
        while True:
            number += 1
            run.clock += 20 * 10**9
            files = list(self.files(number).items())
            for name, content in (files[index] for index in self.order):
                draft = f"{name}.tmp" if self.kind == "renamed" else name
                if not name.endswith("_SUCCESS"):
                    run.put(draft, content[: rng.randrange(len(content))])
                    yield number - 1
                run.put(draft, content).rename(run.checkpoints / name)
                yield number if name == files[self.order[-1]][0] else number - 1
            extras = [*self.side_files, *([self.best] if self.best and rng.random() < 0.5 else [])]
            for name, content in self.files(number, extras).items() if extras else ():
                run.put(name, content)
                yield number
            if self.rotate and number > self.rotate and "rolling" not in self.kind:
                old = run.checkpoints / self.loads(number - self.rotate)
                shutil.rmtree(old, ignore_errors=True)
                for name in self.files(number - self.rotate):
                    (run.checkpoints / name).unlink(missing_ok=True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MPIFLOW_TEST_SCRIPTS", "60"))))
def test_what_was_finished_is_stored_or_given_up_and_the_newest_whole_save_is_resumed(tmp_path, seed):
    rng = random.Random(seed)
    ranks, keep, store = rng.choice([1, 2, 3]), rng.choice([None, 1, 2]), tmp_path / "store"
    script, run = Script(rng, ranks), Workspace(tmp_path / "volume", to=str(store), world_size=ranks, keep=keep)
    seen, number = set(), 0

    def upload(finished):
        run.do("collect")
        seen.add(finished)
        stored = stored_contents(store)
        for each in (each for each in seen if not keep or each > finished - keep):
            assert set(script.files(each).values()) <= stored, f"save {each} of {script.names} is not in the store"
        for path in run.checkpoints.rglob("*"):
            if path.suffix in (".png", ".txt", ".npy") or "eval" in path.name:
                assert path.read_bytes() in stored

    assert run.restart() == ""
    for _ in range(3):
        points = rng.randrange(1, 25)
        for finished in script.train(run, rng, number):
            if finished == 0:  # Nothing can tell a first save that has stopped between two files from a whole one.
                continue
            if (
                (finished != number and not seen)
                or rng.random() < 0.3
                or ("rolling" in script.kind and finished not in seen)
            ):
                upload(finished)
            if (points := points - 1) == 0:
                break
        if rng.random() < 0.5:
            upload(finished)
            run.lose_volume()

        assert run.restart() == script.loads(finished)
        assert {name: (run.checkpoints / name).read_bytes() for name in script.files(finished)} == script.files(
            finished
        )
        number = finished
