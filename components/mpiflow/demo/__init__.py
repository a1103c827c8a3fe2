"""A small real job to start from: a digit classifier, trained data-parallel over MPI."""

import os
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from mpiflow.errors import BadInput

CREDIT = """\
Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (1998).
UCI Machine Learning Repository, https://doi.org/10.24432/C50P49, licensed CC BY 4.0.
These are the 1,797 images that scikit-learn ships, scaled to 0..1, shuffled, and split into train and holdout.
"""
HOLDOUT_IMAGES = 360
HIDDEN_UNITS = 64

_FILES = {"job.yaml": "job.yaml", "code/train.py": "train.py", "code/score.py": "score.py"}


def write_demo(folder: str | os.PathLike[str]) -> Path:
    """Writes the job, its code, data and starting model, and returns the job file's path. Existing files are kept."""
    if missing := [name for name in ("mpi4py", "numpy", "sklearn") if find_spec(name) is None]:
        raise BadInput(f"The demo needs {', '.join(missing)}. Install mpiflow with its `local` extra.")
    root = Path(folder).absolute()
    try:
        for name in ("code", "dataset", "model"):
            (root / name).mkdir(parents=True, exist_ok=True)
        for name, template in _FILES.items():
            if not (root / name).exists():
                (root / name).write_text((files("mpiflow.demo") / "files" / template).read_text())
        if not (root / "dataset/CREDIT.txt").exists():
            _write_dataset(root / "dataset")
        if not (root / "model/model.npz").exists():
            _write_model(root / "model/model.npz")
    except OSError as error:
        raise BadInput(
            f"Cannot write {error.filename}: {error.strerror}. Choose a folder that you can write."
        ) from None
    return root / "job.yaml"


def _write_dataset(folder: Path) -> None:
    import numpy as np
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    order = np.random.RandomState(0).permutation(len(labels))
    for name, chosen in (("holdout", order[:HOLDOUT_IMAGES]), ("train", order[HOLDOUT_IMAGES:])):
        np.savez_compressed(folder / f"{name}.npz", images=images[chosen] / 16, labels=labels[chosen])
    (folder / "CREDIT.txt").write_text(CREDIT)


def _write_model(path: Path) -> None:
    import numpy as np

    random = np.random.RandomState(0)
    w1, w2 = random.normal(0, 0.18, (64, HIDDEN_UNITS)), random.normal(0, 0.18, (HIDDEN_UNITS, 10))
    np.savez(path, w1=w1, b1=np.zeros(HIDDEN_UNITS), w2=w2, b2=np.zeros(10))
