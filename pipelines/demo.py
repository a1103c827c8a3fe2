"""Runs the fine-tune pipeline on this machine with kfp.local. It needs no cluster, account or GPU."""

import io
import logging
import os
import re
import shutil
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path

from finetune import finetune
from kfp import local

from mpiflow import Client
from mpiflow.demo import write_demo

FOLDER = Path(".demo").absolute()
NOISE = re.compile(r"[ -]*$| *\[KFP Executor| *Staged (?!the )| *(Waiting for run|Collected) | *\S+: Starting: ")


class StepsOnly(io.TextIOBase):
    """Prints the steps' output, without kfp.local's separator lines and the detailed progress messages."""

    def __init__(self) -> None:
        self._out = sys.stdout
        self._unfinished = ""

    def write(self, text: str) -> int:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            if not NOISE.match(line):
                self._out.write("  " + line.removeprefix("    ").replace(f"{Path.cwd()}/", "") + "\n")
                self._out.flush()
        return len(text)


def main() -> int:
    os.environ["MPIFLOW_HOME"] = str(FOLDER / "home")
    job_file = write_demo(FOLDER / "digits")
    local.init(runner=local.SubprocessRunner(use_venv=False), pipeline_root=str(FOLDER / "kfp"))
    logging.disable(logging.ERROR)
    warnings.filterwarnings("ignore", ".* non-Python base image")

    print("Training on the UCI handwritten digits (E. Alpaydin, C. Kaynak) with a KFP pipeline and 2 MPI ranks.\n")
    try:
        with redirect_stdout(StepsOnly()):
            outputs = finetune(job=str(job_file), backend="local").outputs
    except RuntimeError:
        print("\nThe pipeline failed; the lines above say why.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130

    record = Client.local().get(outputs["run"]).record()
    places = {
        "Model": record.collection.model,
        "Checkpoint": record.collection.checkpoint,
        "Logs": record.collection.logs,
        "Report": shutil.copy(outputs["report"].path, FOLDER / "report.html"),
        "Job": job_file,
    }
    print(f"\nHeld-out accuracy: {record.metrics['accuracy']:.4f}")
    for label, path in places.items():
        print(f"{label + ':':<19}{os.path.relpath(str(path))}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
