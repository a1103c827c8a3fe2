"""A compute-bound job that saves checkpoints, with and without their upload."""

import statistics
import subprocess
import time

import ways
from tables import row, table, verdict

from support.minio import running_minio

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


def measure(options):
    uploads = ["bare", "off", "on"]
    times = {upload: [] for upload in uploads}
    with ways.scratch() as store, running_minio(str(store)) as minio:
        for turn in range(options.repeat):
            for upload in uploads[turn % 3 :] + uploads[: turn % 3]:
                times[upload].append(_once(upload, options.steps, minio))
    bare = statistics.median(times["bare"])
    limit = 1.03 * bare + 1
    table(f"Wall seconds, median of {options.repeat}:", "Checkpoint upload", "mpiflow", "Bare mpirun", "Target")
    for upload in ("off", "on"):
        seconds = statistics.median(times[upload])
        row(upload, f"{seconds:.2f}", f"{bare:.2f}", verdict(seconds <= limit, f"{limit:.2f}"))


def _once(upload, steps, minio):
    with ways.scratch() as folder:
        way, bucket = ways.bare if upload == "bare" else ways.mpiflow, minio.new_bucket()
        fields = {"checkpoints": f"s3://{bucket}"} if upload == "on" else {}
        command, env = way(folder, [str(ways.BIN / "python"), "-c", TRAINING, str(steps)], RANKS, **fields)
        began = time.perf_counter()
        subprocess.run(command, env=env | minio.env, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - began
        assert sum(key.endswith("weights.bin") for key in minio.keys(bucket)) == (4 if upload == "on" else 0)
        return seconds
