"""On a machine with no MPI, the agent starts the ranks itself."""

import os
import shutil
import sys
import sysconfig
import venv

import pytest

from mpiflow import InvalidJob, MPIJob, Phase
from mpiflow.agent.checks import expects_mpirun
from support.local_runs import SLEEPER, alive, failure_of, printed, python_job, rank_processes


@pytest.fixture(autouse=True)
def python_with_no_mpirun(tmp_path, monkeypatch):
    """An environment with this one's packages, and none of its programs or libraries."""
    venv.create(folder := tmp_path / "venv", symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    monkeypatch.setattr(sys, "executable", str(folder / "bin/python"))
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.delenv("MPIFLOW_MPIRUN", raising=False)
    if shutil.which("mpirun") or expects_mpirun():
        pytest.skip("An MPI is installed for the whole machine.")


def test_ranks_get_their_place_and_meet_at_the_masters_address(client):
    program = """
        import os, socket, time
        env = os.environ
        address = env["MASTER_ADDR"], int(env["MASTER_PORT"])
        if env["RANK"] == "0":
            server = socket.create_server(address)
            peers = [server.accept() for _ in range(3)]
        while env["RANK"] != "0" and socket.socket().connect_ex(address):
            time.sleep(0.05)
        print(*map(env.get, ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "EPOCHS", "OMPI_COMM_WORLD_RANK")))
    """
    run = client.submit(python_job(program, slots_per_worker=2, env={"EPOCHS": 3}))
    run.wait()

    assert sorted(printed(run)) == [f"{rank} {rank} 4 4 3 None" for rank in range(4)]


def test_a_killed_rank_restarts_all_and_a_failing_one_is_blamed_while_its_peers_wait(client, tmp_path):
    program = """
        import os, sys, time
        if os.environ["RANK"] == "2" and os.path.exists(sys.argv[1]):
            raise ValueError("bad batch")
        print("pid", os.getpid())
        time.sleep(600)
    """
    run = client.submit(python_job(program, str(tmp_path / "again"), workers=3))
    ranks = rank_processes(run, 3)
    (tmp_path / "again").touch()
    ranks[1].kill()
    error = failure_of(run)

    assert [(each.kind, each.rank) for each in error.status.recent_restarts] == [("killed", 1)]
    assert (error.diagnosis.kind, error.diagnosis.rank, error.status.attempt) == ("application-error", 2, 1)
    assert "ValueError: bad batch" in error.diagnosis.summary
    assert not any(map(alive, ranks))


def test_cancel_lets_a_rank_save_though_its_peer_dies_at_once(client):
    program = """
        import os, signal, sys, time
        def save(*_):
            time.sleep(3)
            sys.exit(print("saved"))
        if os.environ["RANK"] == "0":
            signal.signal(signal.SIGTERM, save)
        print("pid", os.getpid())
        time.sleep(600)
    """
    run = client.submit(python_job(program, grace_period="5m"))
    rank_processes(run)

    assert run.cancel().phase == Phase.CANCELLED
    assert printed(run, 0)[1:] == ["saved"]


def test_a_rank_that_ignores_sigterm_ends_with_the_grace_period(client):
    run = client.submit(python_job(f"import signal; signal.signal(15, signal.SIG_IGN); {SLEEPER}", grace_period="1s"))
    ranks = rank_processes(run)
    run.cancel()

    assert not any(map(alive, ranks))


def test_flags_for_mpirun_are_refused(client):
    with pytest.raises(InvalidJob, match="No mpirun was found"):
        client.submit(MPIJob(name="test", command="true", mpirun_flags="--bind-to core"))


def test_a_launcher_that_every_rank_starts_is_caught(client, tmp_path):
    (tmp_path / "torchrun").write_text("print('started')")
    command = ["sh", "-c", 'python "$0" fit.py', str(tmp_path / "torchrun")]

    error = failure_of(client.submit(python_job("", command=command)))

    assert (error.diagnosis.kind, error.status.restarts) == ("nested-launcher", 0)


def test_a_horovodrun_line_is_refused_since_each_rank_would_train_alone(client):
    with pytest.raises(InvalidJob, match="No mpirun"):
        client.submit(python_job("", command="horovodrun -np 2 python fit.py"))
