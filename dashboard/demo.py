"""Opens the dashboard on real runs of the demo: two that succeed, one that fails, and one that goes on.

They have a home of their own, which is removed at the end. Arguments are those of `mpiflow ui`.
"""

import os
import signal
import sys
import tempfile
from pathlib import Path

from mpiflow import Client, MPIJob
from mpiflow.cli import main
from mpiflow.demo import write_demo

WITH_A_BAD_SHARD = """\
import numpy as np
import train

train_epoch = train.train_epoch


def train_epoch_with_shard(weights, images, labels, epoch):
    if epoch == 23 and train.world.rank == 1:
        images = images + np.zeros((len(images), 63))
    return train_epoch(weights, images, labels, epoch)


train.train_epoch = train_epoch_with_shard
train.main()
"""
RUNS = (
    {"env.EPOCHS": 60},
    {"name": "digits-low-rate", "env.EPOCHS": 60, "env.LEARNING_RATE": 0.03},
    {"name": "digits-bad-shard", "command": ["python", "with_a_bad_shard.py"]},
    {"name": "digits-long", "env": {"EPOCHS": 3000, "EPOCH_SECONDS": 0.5, "LEARNING_RATE": 0.01}, "timeout": "2h"},
)

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory(prefix="mpiflow-ui-", ignore_cleanup_errors=True) as folder:
        os.environ["MPIFLOW_HOME"] = f"{folder}/home"
        job, client = MPIJob.from_file(write_demo(folder)), Client.local()
        Path(folder, "code/with_a_bad_shard.py").write_text(WITH_A_BAD_SHARD)
        try:
            for changes in RUNS:
                client.submit(job.merged(changes))
            print("The demo's own runs are temporary, and end with it.", file=sys.stderr)
            sys.argv[1:] = ["ui", "--local", *sys.argv[1:]]
            main()
        finally:
            print("Cancelling and removing the demo's runs ...", file=sys.stderr)
            for status in client.list():
                client.get(status.run).cancel()
