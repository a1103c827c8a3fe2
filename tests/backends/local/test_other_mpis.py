"""MPICH and Intel MPI, each from its makers' wheel, in an environment of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from mpiflow import JobFailed
from support.local_runs import SLEEPER, alive, printed, python_job, rank_processes

UV = Path(__file__).parents[3] / ".venvs/uv/bin/uv"
PACKAGES = {"MPICH": "mpich>=4.3", "Intel(R) MPI": "impi-rt>=2021.15"}


@pytest.fixture(scope="module", params=PACKAGES)
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpi")
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, folder], check=True)
    subprocess.run([UV, "pip", "install", "--quiet", "--python", folder, PACKAGES[request.param], "mpi4py"], check=True)
    return request.param, folder / "bin"


@pytest.fixture
def submit(client, installed, monkeypatch):
    monkeypatch.setenv("MPIFLOW_MPIRUN", str(installed[1] / "mpirun"))

    def submit(program, **fields):
        job = python_job(program, **fields)
        return client.submit(job.merged({"command": [installed[1] / "python", *job.command[1:]]}))

    return submit


def test_ranks_form_one_world_and_are_not_pinned(submit, installed):
    program = """
        import os
        from mpi4py import MPI
        print(MPI.Get_library_version()[:30].split("\\n")[0])
        print(MPI.COMM_WORLD.allreduce(1), *map(os.environ.get, ("RANK", "LOCAL_RANK", "WORLD_SIZE", "EPOCHS")))
        print(len(os.sched_getaffinity(0)))
    """
    run = submit(program, workers=3, env={"EPOCHS": 7})
    run.wait()

    for rank in range(3):
        library, world, cores = printed(run, rank)
        assert library.startswith(installed[0])
        assert world == f"3 {rank} {rank} 3 7"
        assert int(cores) == len(os.sched_getaffinity(0))


RAISES = """
    from mpi4py import MPI
    if MPI.COMM_WORLD.rank == 1:
        raise ValueError("bad batch")
    MPI.COMM_WORLD.barrier()
"""
# Hydra kills this rank before it can exit.
FAILS_IN_MPI = """
    from mpi4py import MPI
    MPI.COMM_WORLD.Set_errhandler(MPI.ERRORS_ARE_FATAL)
    if MPI.COMM_WORLD.rank == 1:
        MPI.COMM_WORLD.Send(b"lost", dest=9)
    MPI.COMM_WORLD.barrier()
"""


@pytest.mark.parametrize(
    ("program", "error"), [(RAISES, "ValueError: bad batch"), (FAILS_IN_MPI, "Invalid rank")], ids=["raises", "in-mpi"]
)
def test_a_rank_that_fails_while_its_peer_waits_is_named(submit, program, error):
    with pytest.raises(JobFailed) as raised:
        submit(program).wait()

    assert (raised.value.diagnosis.kind, raised.value.diagnosis.rank) == ("application-error", 1)
    assert error in raised.value.diagnosis.summary


def test_cancel_lets_the_ranks_save_and_leaves_none_behind(submit):
    run = submit("import signal, sys; signal.signal(15, lambda *_: sys.exit(print('saved')))\n" + SLEEPER)
    ranks = rank_processes(run)

    run.cancel()

    assert printed(run).count("saved") == 2
    assert not any(map(alive, ranks))
