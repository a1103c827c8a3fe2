"""Trains a small digit classifier. Each rank takes a share of every batch, and an allreduce sums the gradients.

It imports nothing of mpiflow: the folders come from the environment, and metrics are JSON lines.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI
from score import Weights, accuracy, forward

EPOCHS = int(os.environ.get("EPOCHS", "30"))
EPOCH_SECONDS = float(os.environ.get("EPOCH_SECONDS", "0"))  # A pause in each epoch, for trying out cancel and resume.
LEARNING_RATE = float(os.environ.get("LEARNING_RATE", "0.3"))
BATCH = 64
SAVE_EVERY = 5

world = MPI.COMM_WORLD
dataset = Path(os.environ["MPIFLOW_DATASET"])


def gradients(weights: Weights, images: np.ndarray, labels: np.ndarray) -> Weights:
    """Summed over the images, with the loss under the name `loss`."""
    hidden, error = forward(weights, images)
    rows = np.arange(len(labels))
    loss = -np.log(error[rows, labels]).sum(keepdims=True)
    error[rows, labels] -= 1
    back = (error @ weights["w2"].T) * (hidden > 0)
    return {"w1": images.T @ back, "b1": back.sum(0), "w2": hidden.T @ error, "b2": error.sum(0), "loss": loss}


def train_epoch(weights: Weights, images: np.ndarray, labels: np.ndarray, epoch: int) -> float:
    """The order depends on the epoch alone, so neither a restart nor the number of ranks changes the result."""
    order = np.random.RandomState(epoch).permutation(len(labels))
    loss = 0.0
    for start in range(0, len(order), BATCH):
        batch = order[start : start + BATCH]
        share = batch[world.rank :: world.size]
        sums = gradients(weights, images[share], labels[share])
        for values in sums.values():
            world.Allreduce(MPI.IN_PLACE, values)
        for name in weights:
            weights[name] -= LEARNING_RATE * sums[name] / len(batch)
        loss += sums["loss"].item()
    return loss / len(labels)


def save_weights(weights: Weights, folder: Path) -> None:
    np.savez(folder / "model.npz", w1=weights["w1"], b1=weights["b1"], w2=weights["w2"], b2=weights["b2"])


def save_checkpoint(weights: Weights, metrics: dict[str, float]) -> None:
    """A checkpoint counts once it has its final name and holds _SUCCESS."""
    final = Path(os.environ["MPIFLOW_CHECKPOINTS"], f"step-{metrics['step']}")
    draft = final.with_suffix(".tmp")
    draft.mkdir(exist_ok=True)
    save_weights(weights, draft)
    (draft / "_SUCCESS").write_text(json.dumps(metrics))
    draft.rename(final)


def main() -> None:
    stop: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stop.append(number))

    resume = os.environ.get("MPIFLOW_RESUME_FROM")
    weights = dict(np.load(Path(resume or os.environ["MPIFLOW_MODEL"], "model.npz")))
    done = json.loads(Path(resume, "_SUCCESS").read_text())["step"] if resume else 0
    data = dict(np.load(dataset / "train.npz"))

    for epoch in range(done + 1, EPOCHS + 1):
        metrics = {"step": epoch, "loss": round(train_epoch(weights, data["images"], data["labels"], epoch), 5)}
        time.sleep(EPOCH_SECONDS)
        stopping = world.allreduce(len(stop)) > 0
        if world.rank == 0 and (epoch % SAVE_EVERY == 0 or epoch == EPOCHS or stopping):
            save_checkpoint(weights, metrics)
            print(json.dumps(metrics))
        if stopping:
            world.Barrier()
            sys.exit(128 + signal.SIGTERM)

    if world.rank == 0:
        output = Path(os.environ["MPIFLOW_OUTPUT"])
        save_weights(weights, output)
        (output / "metrics.json").write_text(json.dumps({"accuracy": accuracy(weights, dataset)}))


if __name__ == "__main__":
    main()
