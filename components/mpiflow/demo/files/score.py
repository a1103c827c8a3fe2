"""The network, and its accuracy on the held-out images. Run as a program, it scores $MPIFLOW_MODEL."""

import json
import os
from pathlib import Path

import numpy as np

Weights = dict[str, np.ndarray]


def forward(weights: Weights, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hidden layer, and each digit's probability."""
    hidden = np.maximum(images @ weights["w1"] + weights["b1"], 0)
    scores = hidden @ weights["w2"] + weights["b2"]
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def accuracy(weights: Weights, dataset: Path) -> float:
    holdout = np.load(dataset / "holdout.npz")
    _, probabilities = forward(weights, holdout["images"])
    return round(float(np.mean(probabilities.argmax(axis=1) == holdout["labels"])), 4)


if __name__ == "__main__" and os.environ.get("RANK", "0") == "0":
    model = dict(np.load(Path(os.environ["MPIFLOW_MODEL"], "model.npz")))
    metrics = json.dumps({"accuracy": accuracy(model, Path(os.environ["MPIFLOW_DATASET"]))})
    Path(os.environ["MPIFLOW_OUTPUT"], "metrics.json").write_text(metrics)
    print(metrics)
