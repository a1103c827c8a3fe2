"""Failures that really happen, under real mpirun, each read as a user would read it."""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from mpiflow import Client, JobFailed, MPIJob

PRELUDE = """\
import ctypes, os, pickle, signal, sys, time, traceback
from mpi4py import MPI
world = MPI.COMM_WORLD
world.Barrier()
if world.rank == 1:
    {}
world.Barrier()
"""


class Case(NamedTuple):
    kind: str
    says: str
    job: dict
    ranks: tuple = (1,)


def rank_1(statement, **fields):
    """Rank 1 runs the statement while rank 0 waits in a collective."""
    return {"command": [sys.executable, "-c", PRELUDE.format(statement)], **fields}


def shell(script, **fields):
    return {"command": ["sh", "-c", f'[ "$RANK" = 1 ] || exec sleep 600; {script}'], **fields}


CAUGHT = """try: raise RuntimeError("CUDA out of memory")
    except RuntimeError: traceback.print_exc()
    print('{"step": 1}')
    """
EITHER = (0, 1)
CASES = {
    "exception": Case("application-error", "raised ValueError: bad row", rank_1("raise ValueError('bad row')")),
    "sys.exit": Case("application-error", "exited with code 3", rank_1("sys.exit(3)")),
    "sys.exit with text": Case("application-error", "code 1: no shards", rank_1(CAUGHT + "sys.exit('no shards')")),
    "MPI_Abort": Case("application-error", "called MPI_Abort with code 7", rank_1("world.Abort(7)")),
    "MPI error": Case(
        "application-error",
        "failed in MPI_Send with MPI_ERR_RANK: invalid rank (",
        rank_1("world.Set_errhandler(MPI.ERRORS_ARE_FATAL); world.send(1, dest=9)"),
    ),
    "key": Case("application-error", "raised KeyError: 'label'", rank_1("{}[os.environ.get('SPLIT', 'label')]")),
    "variable": Case("application-error", "Add NO_SUCH_TOKEN to `env`", rank_1("os.environ['NO_SUCH_TOKEN']")),
    "syntax": Case("application-error", "SyntaxError", rank_1("def"), EITHER),
    "segfault": Case("crashed", "at <string>:6", rank_1("ctypes.string_at(0)")),
    "SIGKILL": Case("killed", "killed by SIGKILL", rank_1(CAUGHT + "os.kill(os.getpid(), signal.SIGKILL)")),
    "SIGTERM": Case("killed", "SIGTERM", shell("kill $$")),
    "no finalize": Case("early-exit", "MPI_Finalize", rank_1("os._exit(0)")),
    "memory": Case("host-oom", "MemoryError", rank_1("bytearray(1 << 60)")),
    "full disk": Case(
        "disk-full", "No space left on device", rank_1("os.write(os.open('/dev/full', os.O_WRONLY), b'x')")
    ),
    "checkpoint": Case("bad-checkpoint", "EOFError", rank_1("def resume(): pickle.loads(b'')\n    resume()")),
    "module": Case("module-missing", "could not load no_such_module", rank_1("import no_such_module")),
    "program": Case("program-missing", "or run no-such-program", {"command": ["no-such-program"]}, EITHER),
    "program in a script": Case("program-missing", "or run no-such-tool", shell("no-such-tool")),
    "script": Case("program-missing", "nowhere.py", {"command": [sys.executable, "nowhere.py"]}, EITHER),
    "input": Case("staging-failed", "/no/such/folder", {"command": ["true"], "dataset": "/no/such/folder"}, (None,)),
    "store": Case(
        "collect-failed",
        "still in the workspace",
        {"command": ["sh", "-c", "echo 1 > $MPIFLOW_OUTPUT/model"], "checkpoints": {"to": f"{__file__}/store"}},
        (None,),
    ),
    "mpirun killed": Case(
        "launcher-lost", "mpirun", shell("kill -9 $(cut -d ' ' -f 4 /proc/$PPID/stat); exec sleep 600"), (None,)
    ),
    "stall": Case("stall", "stall_timeout of 2s", shell("exec sleep 600", stall_timeout="2s"), (None,)),
    "timeout": Case("timeout", "time limit of 2s", shell("exec sleep 600", timeout="2s"), (None,)),
}


@pytest.fixture(scope="module")
def failures(request, tmp_path_factory):
    """Runs the selected cases a few at a time."""
    client = Client.local(home=tmp_path_factory.mktemp("home"))

    def provoke(name):
        job = MPIJob.from_dict({"name": "fail", "workers": 2, "max_restarts": 0, **CASES[name].job})
        run = client.submit(job)
        try:
            with pytest.raises(JobFailed) as caught:
                run.wait(timeout=120)
        finally:
            run.cancel()
        return caught.value

    selected = [item.callspec.params["name"] for item in request.session.items if "failures" in item.fixturenames]
    with ThreadPoolExecutor(3) as pool:
        yield {name: pool.submit(provoke, name) for name in selected}


@pytest.mark.parametrize("name", CASES)
def test_a_real_failure_is_reported_with_its_kind_rank_and_message(failures, name):
    case, error = CASES[name], failures[name].result()
    print(error)

    assert error.diagnosis.kind == case.kind
    assert error.diagnosis.rank in case.ranks
    assert error.diagnosis.worker == error.diagnosis.rank
    assert error.diagnosis.worth_retrying == (case.kind in ("killed", "stall", "launcher-lost"))
    assert case.says in str(error)
    assert ("checkpoint" in error.diagnosis.next_step) == (case.kind != "staging-failed")
