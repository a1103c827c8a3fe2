"""A small local job whose model can be registered."""

from mpiflow import MPIJob
from support.waiting import until

TRAIN = """echo weights > "$MPIFLOW_OUTPUT/model"; echo '{"loss": 0.25}'"""


def job_in(tmp_path):
    return MPIJob(name="sft", command=TRAIN, checkpoints=tmp_path / "store")


def registered(run):
    until(lambda: run.record().idle, "the registration", 300)
    return run.record().status().registration
