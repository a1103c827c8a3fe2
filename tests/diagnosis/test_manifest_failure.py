"""Logs that no wrapper has marked. tests/cluster/test_user_manifests.py provokes Open MPI's banners for real."""

import pytest

from mpiflow import MPIJob
from mpiflow.diagnosis import diagnose
from mpiflow.model.status import Fact
from support.user_manifests import train_job

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in main\n'
SSH_OF_A_RESTART = "Failed to add the host to the list of known hosts (/root/.ssh/known_hosts)."


def exited(worker=None):
    return Fact(
        source="pod", reason="Error", message="The container node exited with code 1.", subject="p", worker=worker
    )


@pytest.mark.parametrize(
    ("text", "facts", "kind", "words"),
    [
        (TRACEBACK + "torch.OutOfMemoryError: CUDA out of memory.", [exited()], "gpu-oom", "the program"),
        (TRACEBACK + "KeyError: 'label'", [exited(0)], "application-error", "KeyError: 'label'"),
        (f"invalid shard\n{SSH_OF_A_RESTART}", [exited()], "application-error", "invalid shard"),
        ("step 10", [exited(1)], "application-error", "worker 1 exited with code 1"),
        ("ssh: Could not resolve hostname w-0", [exited()], "ssh-failed", "resolve"),
        ("step 10", [Fact(source="pod", reason="OOMKilled", worker=1), exited()], "host-oom", "worker 1"),
        ("step 10", [], "unknown", "unknown"),
    ],
)
def test_no_rank_is_blamed_unless_mpirun_names_one(record, log, text, facts, kind, words):
    run = record(*facts).changed(job=MPIJob.from_dict(train_job("pass")))

    diagnosis = diagnose(run, log(text, started=False))

    assert (diagnosis.kind, diagnosis.rank) == (kind, None)
    assert words in diagnosis.summary


@pytest.mark.parametrize(
    "later", ["[w-0:00000] *** An error occurred in Socket closed\n*** MPI_ERRORS_ARE_FATAL", "bye"]
)
def test_what_other_ranks_print_afterwards_does_not_hide_the_traceback_of_the_one_that_aborted(record, log, later):
    run = record(exited()).changed(job=MPIJob.from_dict(train_job("pass")))
    banner = "\n".join(
        ["-" * 74, "MPI_ABORT was invoked on rank 1 in communicator MPI_COMM_WORLD", "Errorcode: 1", "-" * 74]
    )

    diagnosis = diagnose(run, log(TRACEBACK + "ValueError: bad batch", 3, banner, later, started=False))

    assert diagnosis.summary == "rank 1 on worker 1 raised ValueError: bad batch"
