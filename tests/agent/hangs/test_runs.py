"""Real ranks that hang, and real ranks that are only quiet."""

import os
import sys
import textwrap

import pytest

from mpiflow import Client, JobFailed
from support.local_runs import python_job
from support.side_by_side import side_by_side, started  # noqa: F401

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="hangs are found through /proc")

AT_ONCE = 9
BEGIN = """\
import os, signal, socket, subprocess, sys, threading, time
from mpi4py import MPI
comm = MPI.COMM_WORLD
comm.Barrier()
end = time.monotonic() + 7  # Had the ranks only waited, they would be killed by then.
print("quiet from here")
"""
LINE = len(BEGIN.splitlines()) + 1

HANGS = {
    "sleep": ("if comm.rank: time.sleep(600)\ncomm.allreduce(1)", 1, "idle"),
    "deadlock": ("comm.recv(source=1 - comm.rank)", None, "waiting for other ranks"),
    "stopped": ("if comm.rank: os.kill(os.getpid(), signal.SIGSTOP)\ncomm.Barrier()", 1, "stopped"),
    "blocked read": ("if comm.rank: os.read(os.pipe()[0], 1)\ncomm.Barrier()", 1, "idle"),
}
QUIET = {
    "computes": "while comm.rank and time.monotonic() < end: pass\ncomm.Barrier()",
    "loop of collectives": """
        import numpy
        going = numpy.ones(2_000_000)
        while going[0]:
            going[0] = time.monotonic() < end
            comm.Allreduce(MPI.IN_PLACE, going, op=MPI.MIN)
        """,
    "a child compiles": """
        if comm.rank: subprocess.run(["timeout", "7", "sh", "-c", "while :; do :; done"])
        comm.Barrier()
        """,
    "loads slowly": """
        ours, theirs = socket.socketpair()
        def serve():
            while time.monotonic() < end: time.sleep(0.05); theirs.send(b".")
            theirs.close()
        if comm.rank: threading.Thread(target=serve).start(); ours.makefile("rb").read()
        comm.Barrier()
        """,
    "saves slowly while the other is in MPI_Finalize": """
        with open(os.devnull, "wb", buffering=0) as file:
            while comm.rank == 0 and time.monotonic() < end: file.write(b"."); time.sleep(0.2)
        """,
    "only makes files": """
        while time.monotonic() < end: os.mknod(f"{os.environ['MPIFLOW_OUTPUT']}/{time.time_ns()}"); time.sleep(0.2)
        """,
}
both_ways = pytest.mark.parametrize("ptrace", ["allowed", "refused"])


@pytest.fixture(scope="module")
def submit(tmp_path_factory):
    """py-spy fails on the ranks of a job with PTRACE=refused. It is looked for beside the interpreter first."""
    folder, programs = tmp_path_factory.mktemp("hangs"), os.path.dirname(sys.executable)
    scripts = {
        "python": f'exec {sys.executable} "$@"',
        "py-spy": f'for pid; do :; done; ! grep -q PTRACE=refused /proc/$pid/environ && exec {programs}/py-spy "$@"',
    }
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPIFLOW_HOME", str(folder / "home"))
        patch.setenv("PATH", programs, prepend=os.pathsep)
        patch.setattr(sys, "executable", str(folder / "python"))
        client = Client.local()

        def submit(program, ptrace="allowed", **fields):
            fields = {"hang_timeout": "2s", "max_restarts": 0, "env": {"PTRACE": ptrace}, "timeout": "3m"} | fields
            return client.submit(python_job(BEGIN + textwrap.dedent(program), **fields))

        yield submit
        for status in client.list():
            client.get(status.run).cancel()


def diagnosis_of(run):
    with pytest.raises(JobFailed) as caught:
        run.wait()
    return caught.value.diagnosis


def log_of(run):
    return "\n".join(line.text for line in run.logs())


@both_ways
@pytest.mark.parametrize("name", HANGS)
@side_by_side
def test_a_hang_is_ended_with_its_rank_and_its_line(submit, name, ptrace):
    program, rank, state = HANGS[name]
    run = submit(program, ptrace)

    found = diagnosis_of(run)

    assert (found.kind, found.rank, found.worth_retrying) == ("hang", rank, True)
    assert state in found.summary
    assert (f"at <string>:{LINE} in <module>" in found.summary) != ((name, ptrace) == ("stopped", "refused"))
    assert "\n    <string>:" in log_of(run)
    assert ptrace == "allowed" or "(libmpi" not in log_of(run)


@pytest.mark.parametrize(
    ("ptrace", "limits"), [("allowed", {}), ("refused", {"hang_timeout": "off", "stall_timeout": "15s"})]
)
@side_by_side
def test_a_rank_that_leaves_while_the_others_wait_is_an_early_exit(submit, ptrace, limits):
    run = submit("if comm.rank: sys.exit(0)\ncomm.allreduce(1)", ptrace, max_restarts=3, **limits)

    found = diagnosis_of(run)

    assert (found.kind, found.rank, run.status().restarts) == ("early-exit", 1, 0)


@both_ways
@pytest.mark.parametrize("name", QUIET)
@side_by_side
def test_a_quiet_job_that_works_is_left_alone(submit, name, ptrace):
    run = submit(QUIET[name], ptrace)

    assert run.wait().phase == "Succeeded"


@both_ways
@side_by_side
def test_one_long_call_gets_a_warning_with_the_stacks_and_goes_on(submit, ptrace):
    run = submit("if comm.rank: import numpy; numpy.broadcast_to(1.0, 10**15).sum()\ncomm.Barrier()", ptrace)

    warning = next(line.text for line in run.logs(follow=True) if line.text.startswith("[mpiflow] warning"))
    log = log_of(run)
    run.cancel()

    assert f"rank 1 is running at <string>:{LINE} in <module>" in warning
    assert "\n    numpy/" in log
    assert "[mpiflow] fault" not in log_of(run)


@side_by_side
def test_a_hung_job_is_restarted_and_finishes(submit, tmp_path):
    once = tmp_path / "hung"
    run = submit(
        f"if comm.rank and not os.path.exists('{once}'): os.mknod('{once}'); time.sleep(600)\ncomm.Barrier()",
        max_restarts=1,
    )

    assert run.wait().restarts == 1
    assert "kind=hang rank=1" in log_of(run)


@side_by_side
def test_no_stack_is_written_to_a_file_that_took_the_number_of_ours(submit, tmp_path):
    program = f"""
        [ours] = (n for n in range(3, 256) if os.path.realpath(f"/proc/self/fd/{{n}}").endswith(".stack"))
        os.dup2(os.open("{tmp_path}/data", os.O_WRONLY | os.O_CREAT), ours)
        time.sleep(600)
        """

    assert diagnosis_of(submit(program, "refused")).kind == "hang"
    assert (tmp_path / "data").read_text() == ""
