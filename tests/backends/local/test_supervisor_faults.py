"""A run ends, and leaves no process behind, when it is stopped between two starts or its own supervisor is hit."""

import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from mpiflow import MPIJob, Phase
from support.local_runs import alive, events, failure_of, processes_of, rank_processes
from support.waiting import until

SLEEPS = 'echo "pid $$"; exec sleep 600'


@pytest.fixture
def inject(tmp_path, monkeypatch):
    """Runs code at the start of each process that is `python -m MODULE`."""

    def inject(module, code):
        (folder := tmp_path / "injected").mkdir()
        program = f"import sys\nif {module!r} in sys.orig_argv:\n    exec({textwrap.dedent(code)!r})"
        (folder / "sitecustomize.py").write_text(program)
        monkeypatch.setenv("PYTHONPATH", str(folder))

    return inject


def test_a_cancel_ends_the_wait_before_a_restart_which_then_does_not_count(client, inject):
    code = """
        from mpiflow.diagnosis import recovery
        recovery._FIRST_DELAY["local"] *= 3600
    """
    inject("mpiflow.backends.recovery", code)
    run = client.submit(MPIJob(name="test", command="kill -9 $$"))
    until(lambda: any(event.number("wait") == 3600 for _, event in events(run, "restart")), "the wait")

    status = run.cancel()

    assert (status.phase, status.restarts, len(events(run, "launch"))) == (Phase.CANCELLED, 1, 2)
    until(lambda: not processes_of(run), "its processes to end")


def test_a_cancel_does_not_wait_for_a_checkpoint_to_be_chosen(client, inject, tmp_path):
    inject("mpiflow.backends.recovery", f"import os, time; os.mkdir('{tmp_path}/choosing'); time.sleep(3600)")
    run = client.submit(MPIJob(name="test", command="true", checkpoints=tmp_path / "store"))
    until((tmp_path / "choosing").exists, "the choice to begin")

    assert run.cancel().phase == Phase.CANCELLED
    assert events(run, "launch") == []
    until(lambda: not processes_of(run), "its processes to end")


def test_an_error_in_one_of_the_agents_tasks_fails_the_run(client, inject):
    code = """
        from mpiflow.agent.pipes import Lines
        Lines.feed = lambda self, data, feed=Lines.feed: 1 / 0 if b"boom" in data else feed(self, data)
    """
    inject("mpiflow.backends.local.supervisor", code)
    run = client.submit(MPIJob(name="test", command="echo boom; exec sleep 600", max_restarts=0))
    error = failure_of(run)

    assert error.diagnosis.kind == "launcher-lost"
    assert "ZeroDivisionError" in str(error)
    until(lambda: not processes_of(run), "its processes to end")


def test_an_error_in_the_watch_for_hangs_is_a_warning_and_training_goes_on(client, inject):
    code = """
        from mpiflow.agent.hangs.watch import Watch
        Watch.run = lambda self: 1 / 0
    """
    inject("mpiflow.backends.local.supervisor", code)
    run = client.submit(MPIJob(name="test", command=SLEEPS))
    ranks = rank_processes(run, 1)

    until(lambda: any("Hangs are not detected" in warning for warning in run.status().warnings), "the warning")

    assert all(map(alive, ranks))


def test_a_disk_that_is_full_when_the_ranks_should_start_is_named(client, inject):
    code = """
        import errno, os
        def mkfifo(path):
            raise OSError(errno.ENOSPC, "No space left on device")
        os.mkfifo = mkfifo
    """
    inject("mpiflow.backends.local.supervisor", code)
    error = failure_of(client.submit(MPIJob(name="test", command="true")))

    assert (error.diagnosis.kind, error.status.restarts) == ("disk-full", 0)


def test_with_the_home_deleted_the_ranks_and_the_uploader_end(client, tmp_path):
    saves = 'cd "$MPIFLOW_CHECKPOINTS"; mkdir step-1; echo 1 > step-1/weights; touch step-1/_SUCCESS'
    run = client.submit(MPIJob(name="test", command=f"{saves}; {SLEEPS}", checkpoints=tmp_path / "store"))
    ranks = rank_processes(run, 1)
    until(lambda: list(tmp_path.glob("store/*/checkpoints/step-1/.mpiflow/manifest.json")), "the upload")
    processes = [*ranks, *processes_of(run)]
    assert any("mpiflow_initializers" in process.cmdline() for process in processes)

    shutil.rmtree(client.backend.home.rename(tmp_path / "deleted"), ignore_errors=True)

    until(lambda: not any(map(alive, processes)), "its processes to end")


def test_what_a_killed_mpirun_with_the_same_pid_left_stops_no_run_and_a_run_leaves_no_such_thing(
    client, tmp_path, monkeypatch
):
    (temporary := tmp_path / "tmp").mkdir()
    (mpirun := tmp_path / "mpirun").write_text(f"""#!/bin/sh
        mkdir "$TMPDIR/ompi.$$" && echo stale > "$TMPDIR/ompi.$$/pmix.$(hostname -s).tool.$$"
        exec {sys.prefix}/bin/mpirun "$@"
    """)
    mpirun.chmod(0o755)
    monkeypatch.setenv("MPIFLOW_MPIRUN", str(mpirun))
    monkeypatch.setenv("TMPDIR", str(temporary))

    run = client.submit(MPIJob(name="test", command='echo "$PMIX_SERVER_TMPDIR"', max_restarts=0))

    assert run.wait(timeout=60).phase == Phase.SUCCEEDED
    [session] = [line.text for line in run.logs(rank=0) if line.text.startswith(str(temporary))]
    assert not Path(session).parent.exists()
