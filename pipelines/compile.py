"""Compiles the pipelines, ready to upload, into the given folder (default: compiled/)."""

import sys
from pathlib import Path

from finetune import finetune
from kfp import compiler
from retrain import retrain
from seed_mirror import seed_mirror
from sweep import sweep

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "compiled"
    folder.mkdir(exist_ok=True)
    for name, pipeline in {
        "finetune": finetune,
        "retrain": retrain,
        "seed_mirror": seed_mirror,
        "sweep": sweep,
    }.items():
        compiler.Compiler().compile(pipeline, str(folder / f"{name}.yaml"))
