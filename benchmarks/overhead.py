"""Time a compute-bound local job under mpiflow, beside bare mpirun. Prints Markdown."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from tables import machine, row, table, verdict

from mpiflow.backends.local.environment import MPI_DEFAULTS
from support.minio import running_minio

BIN = Path(sys.executable).parent
RANKS = 2
TRAINING = """
import hashlib, os, pathlib, sys
from mpi4py import MPI

steps, block = int(sys.argv[1]), bytes(1 << 20)
for step in range(1, steps + 1):
    for _ in range(250):
        digest = hashlib.sha256(block).digest()
    MPI.COMM_WORLD.allreduce(digest[0])
    if MPI.COMM_WORLD.rank == 0:
        print('{"step": %d}' % step)
        if step % (steps // 4) == 0:
            folder = pathlib.Path(os.environ["MPIFLOW_CHECKPOINTS"], f"step-{step}")
            folder.mkdir()
            (folder / "weights.bin").write_bytes(block * 64)
            (folder / "_SUCCESS").touch()
"""


def timed(command, env):
    began = time.perf_counter()
    subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def once(way, steps, minio):
    with tempfile.TemporaryDirectory(prefix="mpiflow-bench-") as folder:
        command = [str(BIN / "python"), "-c", TRAINING, str(steps)]
        env = os.environ | minio.env | {"MPIFLOW_HOME": folder}
        if way == "bare":
            mpirun = [BIN / "mpirun", "-np", str(RANKS), "--bind-to", "none", *command]
            return timed(mpirun, env | MPI_DEFAULTS | {"MPIFLOW_CHECKPOINTS": folder})
        job, bucket = {"name": "bench", "command": command, "workers": RANKS}, minio.new_bucket()
        (file := Path(folder, "job.json")).write_text(
            json.dumps(job | ({"checkpoints": f"s3://{bucket}"} if way == "on" else {}))
        )
        seconds = timed([BIN / "mpiflow", "run", file, "--local"], env)
        assert sum(key.endswith("weights.bin") for key in minio.keys(bucket)) == (4 if way == "on" else 0)
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=160, help="each hashes 250 MiB on each rank; a multiple of 4")
    parser.add_argument("--repeat", type=int, default=3, help="runs of each way; the median is shown")
    options, ways = parser.parse_args(), ["bare", "off", "on"]
    times = {way: [] for way in ways}
    with tempfile.TemporaryDirectory(prefix="mpiflow-bench-") as store, running_minio(store) as minio:
        machine()
        for turn in range(options.repeat):
            for way in ways[turn % 3 :] + ways[: turn % 3]:
                times[way].append(once(way, options.steps, minio))
    bare = statistics.median(times["bare"])
    limit = 1.03 * bare + 1.5
    table(f"Wall seconds, median of {options.repeat}:", "Checkpoint upload", "mpiflow", "Bare mpirun", "Target")
    for way in ("off", "on"):
        seconds = statistics.median(times[way])
        row(way, f"{seconds:.2f}", f"{bare:.2f}", verdict(seconds <= limit, f"{limit:.2f}"))


if __name__ == "__main__":
    main()
