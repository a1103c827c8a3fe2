"""A run that goes wrong ends, says who failed, and leaves no rank behind."""

import signal
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from mpiflow import JobCancelled, Phase, WaitTimeout
from support.local_runs import SLEEPER, alive, failure_of, printed, python_job, rank_processes
from support.waiting import until


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("raise ValueError('bad batch')", "ValueError: bad batch"),
        ("sys.exit('no such column')", "no such column"),
        ("raise SystemExit(7)", "7"),
    ],
)
def test_a_failing_rank_is_named_while_its_peers_wait_in_a_collective(client, statement, words):
    program = f"""
        import os, sys
        from mpi4py import MPI
        notes = open(os.environ["MPIFLOW_OUTPUT"] + "/notes" + os.environ["RANK"], "w")
        notes.write("unflushed")
        if MPI.COMM_WORLD.rank == 1:
            {statement}
        MPI.COMM_WORLD.Barrier()
    """
    run = client.submit(python_job(program, workers=3))
    error = failure_of(run)

    assert (error.diagnosis.kind, error.diagnosis.rank, error.status.restarts) == ("application-error", 1, 0)
    assert words in str(error).replace(run.id, "")
    assert next(client.backend.home.rglob("notes1")).read_text() == "unflushed"


def test_a_caught_exit_and_a_clean_one_are_no_failure(client):
    program = """
        import sys
        from mpi4py import MPI
        try:
            sys.exit(3)
        except SystemExit as error:
            print(error.code)
        sys.exit(0)
    """
    assert client.submit(python_job(program)).wait().phase == Phase.SUCCEEDED


def use_mpirun(monkeypatch, tmp_path, script):
    (tmp_path / "mpirun").write_text(f"#!/bin/sh\nreal={Path(sys.executable).with_name('mpirun')}\n{script}\n")
    (tmp_path / "mpirun").chmod(0o755)
    monkeypatch.setenv("MPIFLOW_MPIRUN", str(tmp_path / "mpirun"))


@pytest.mark.parametrize("script", ['shift 4; exec $real -np 1 "$@"', "exit 0"])
def test_an_mpirun_that_starts_too_few_ranks_and_exits_0_is_a_failure(client, tmp_path, monkeypatch, script):
    use_mpirun(monkeypatch, tmp_path, script)
    assert failure_of(client.submit(python_job("pass"))).diagnosis.kind == "wrong-world-size"


def test_ranks_that_each_form_a_world_of_their_own_are_a_failure(client):
    program = """
        import os
        for name in [name for name in os.environ if name.startswith("PMIX_") or name.startswith("OMPI_COMM")]:
            del os.environ[name]
        from mpi4py import MPI
        print("trained alone")
    """
    run = client.submit(python_job(program))

    assert failure_of(run).diagnosis.kind == "wrong-world-size"
    assert "trained alone" not in printed(run)


def test_cancel_lets_a_rank_save_though_its_peer_dies_at_once(client, tmp_path):
    program = """
        import os, signal, sys, time
        from mpi4py import MPI
        def save(*_):
            time.sleep(3)
            os.mkdir(folder := os.environ["MPIFLOW_CHECKPOINTS"] + "/step-7")
            open(folder + "/weights", "w").write("1")
            open(folder + "/_SUCCESS", "w").close()
            sys.exit(0)
        if MPI.COMM_WORLD.rank == 0:
            signal.signal(signal.SIGTERM, save)
        print("pid", os.getpid())
        time.sleep(600)
    """
    run = client.submit(python_job(program, checkpoints={"to": str(tmp_path / "store")}, grace_period="2m"))
    ranks = rank_processes(run)
    status = run.cancel()

    assert status.phase == Phase.CANCELLED
    assert Path(status.checkpoint, "weights").read_text() == "1"
    assert not any(map(alive, ranks))
    assert run.cancel() == status
    assert isinstance(failure_of(run), JobCancelled)


def test_cancel_ends_ranks_that_ignore_sigterm_and_the_daemons_that_they_started(client):
    program = """
        import os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.environ["RANK"] == "0" or (os.fork() == 0 and not os.setsid()):
            print("pid", os.getpid())
        time.sleep(600)
    """
    run = client.submit(python_job(program, grace_period="1s"))
    processes = rank_processes(run)
    run.cancel()

    assert not any(map(alive, processes))


def test_a_timeout_holds_with_nobody_waiting(client):
    run = client.submit(python_job(SLEEPER, timeout="10s"))
    ranks = rank_processes(run)
    until(lambda: run.record().phase.final, "the timeout")

    assert not any(map(alive, ranks))
    assert run.status().diagnosis.kind == "timeout"
    assert any("80%" in warning for warning in run.status().warnings)


def test_a_run_whose_lease_nobody_renews_is_abandoned(client):
    run = client.submit(python_job(SLEEPER), lease=timedelta(seconds=8))
    ranks = rank_processes(run)  # Reading the log through this handle renews the lease.
    until(lambda: run.record().phase.final, "the lease to run out")

    assert run.record().diagnosis.kind == "abandoned"
    assert not any(map(alive, ranks))


def test_a_waiter_that_gives_up_leaves_the_run_going(client):
    run = client.submit(python_job(SLEEPER))
    ranks = rank_processes(run)
    with pytest.raises(WaitTimeout, match="goes on"):
        run.wait(timeout=0.1)

    assert all(map(alive, ranks))


@pytest.mark.parametrize("victim", ["mpirun", "supervisor"])
def test_ranks_do_not_outlive_a_killed_launcher(client, victim):
    run = client.submit(python_job(SLEEPER, max_restarts=0))
    ranks = rank_processes(run)
    parents = ranks[0].parents()
    supervisor = next(i for i, p in enumerate(parents) if p.cmdline()[-1].endswith("local.supervisor"))
    parents[supervisor - (victim == "mpirun")].send_signal(signal.SIGKILL)

    assert failure_of(run).diagnosis.kind == "launcher-lost"
    assert not any(map(alive, ranks))


def test_a_missing_input_fails_before_any_rank_starts(client, tmp_path):
    run = client.submit(python_job("print('started')", dataset=str(tmp_path / "absent")))
    error = failure_of(run)

    assert error.diagnosis.kind == "staging-failed"
    assert str(tmp_path / "absent") in str(error)
    assert printed(run) == []
