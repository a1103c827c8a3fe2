"""A run keeps its promises when its driver is killed, its disk is full or its job is large."""

import json
import os
import stat
import subprocess
import sys
import textwrap
from datetime import timedelta

import psutil
import pytest

from mpiflow import JobFailed, MPIJob, Phase
from mpiflow.errors import InvalidJob
from mpiflow.lifecycle import submission
from mpiflow.lifecycle.reconcile import Reconciler
from mpiflow.model.requests import Request
from support.local_runs import MPIFLOW, SLEEPER, alive, kill_driver, mpiflow, printed, python_job, rank_processes
from support.small_disk import with_small_disk
from support.waiting import until


def test_a_crash_behind_tee_fails_the_run_and_publishes_no_model(client, tmp_path):
    program = "import os; open(os.environ['OUT'] + '/config', 'w').close(); raise ValueError('no label')"
    command = f'python -c "{program}" 2>&1 | tee {tmp_path}/log\necho done'
    job = MPIJob(name="a", command=command, env={"OUT": "$MPIFLOW_OUTPUT"}, checkpoints=tmp_path / "store")
    with pytest.raises(JobFailed, match="ValueError: no label") as failure:
        client.submit(job).wait()

    assert failure.value.status.model is None
    assert not list(tmp_path.glob("store/*/model"))


def test_limits_hold_with_no_driver_and_no_client(client):
    def submitted(lease=None, **limit):
        prepared = client.backend.prepare(python_job(SLEEPER, workers=1, max_restarts=0, **limit))
        record = submission.submit(client.backend, prepared, None, Request(lease=lease))
        Reconciler(client.backend, record.id).reconcile()
        return client.get(record.id)

    def has_ended(run):
        return any(line.text.startswith("[mpiflow] end") for line, _ in client.backend.logs(run.record()))

    runs = {
        "timeout": submitted(timeout="1s"),
        "stall": submitted(stall_timeout="1s"),
        "abandoned": submitted(timedelta(seconds=5)),
    }
    until(lambda: all(map(has_ended, runs.values())), "the ranks to end")

    for kind, run in runs.items():
        with pytest.raises(JobFailed) as failure:
            run.wait()
        assert failure.value.diagnosis.kind == kind


def test_a_new_attempt_has_the_submitters_environment_which_only_its_owner_can_read(client, monkeypatch):
    program = """
        import os, time
        print("pid", os.getpid(), os.environ.get("RATE", "")[::-1], os.environ.get("VIEWER"))
        if not os.path.exists(mark := os.environ["MPIFLOW_OUTPUT"] + "/../mark"):
            open(mark, "w").close()
            print("marked")
            time.sleep(600)
    """

    def holders():
        files = (file for file in client.backend.home.rglob("*") if file.is_file())
        return [stat.S_IMODE(file.stat().st_mode) for file in files if b"hunter2" in file.read_bytes()]

    with monkeypatch.context() as submitter:
        submitter.setenv("RATE", "hunter2")
        run = client.submit(python_job(program, workers=1))
        [rank] = rank_processes(run, 1)
        until(lambda: "marked" in printed(run), "the mark")
    kill_driver(run)
    assert holders() == [0o600]
    next(parent for parent in rank.parents() if parent.cmdline()[-1].endswith("local.supervisor")).kill()

    mpiflow("status", run.id, "--local", "--watch", env={**os.environ, "VIEWER": "1"})

    assert [line.split()[2:] for line in printed(run) if line.startswith("pid")] == [["2retnuh", "None"]] * 2
    until(lambda: holders() == [], "the environment to be removed")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lets a process adopt orphans.")
def test_a_daemon_with_a_session_and_an_environment_of_its_own_ends_with_the_run(client):
    program = """
        import subprocess
        print(subprocess.Popen(["/bin/sleep", "600"], env={}, start_new_session=True).pid)
    """
    run = client.submit(python_job(program, workers=1))
    run.wait()

    pid = int(*printed(run))
    assert not psutil.pid_exists(pid) or not alive(psutil.Process(pid))


def test_a_job_and_a_task_may_be_larger_than_one_argument(client, tmp_path):
    env = {f"V{index}": "x" * 1000 for index in range(150)}
    job = MPIJob(name="a", command="echo 1 > $MPIFLOW_OUTPUT/model", env=env, checkpoints=tmp_path / "store")
    expired = {f"a-{index:08}": ("series", 1) for index in range(10_000)}

    assert client.submit(job).wait().model
    assert client.call("prune", {"expired": expired, "dry_run": True})["gone"] == "1" * len(expired)


def test_more_ranks_than_one_machine_can_start_are_refused(client):
    with pytest.raises(InvalidJob, match="9,000 ranks"):
        client.submit(python_job("pass", workers=9000))


def test_on_a_full_disk_runs_are_explained_cancelled_deleted_and_pruned(tmp_path):
    script = f"""
        import json, os, subprocess, time
        from mpiflow import Client, MPIJob
        def cli(*words):
            return subprocess.run([{MPIFLOW!r}, *words, "--local"], capture_output=True, text=True, check=True).stdout
        def fill():
            subprocess.run("cat /dev/zero >> disk/other", shell=True, capture_output=True)
        client = Client.local()
        talker = client.submit(MPIJob(name="talker", command="while :; do seq 100; sleep 0.1; done"))
        try:
            next(line for line in talker.logs(follow=True) if line.rank == 0)
            filler = client.submit(MPIJob(name="filler", command="cat /dev/zero 2>&- > $MPIFLOW_CHECKPOINTS/step-1"))
            kind = [update.status for update in filler.follow()][-1].diagnosis.kind
            fill()
            said = [kind, talker.status().phase, cli("status", filler.id), cli("list")]
            cli("cancel", talker.id)
            fill()
            said.append(talker.status().phase)
            cli("delete", talker.id)
            fill()
            cli("prune", "--older-than", "0s", "--uncollected")
            print(json.dumps([*said, [status.run for status in client.list()]]))
        finally:
            os.remove("disk/other")
            for status in client.list():
                client.get(status.run).cancel()
    """
    env = {**os.environ, "MPIFLOW_HOME": str(tmp_path / "disk/home")}
    command = with_small_disk(tmp_path, sys.executable, "-c", textwrap.dedent(script))

    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)

    assert done.returncode == 0, done.stderr
    kind, other, status, listed, cancelled, left = json.loads(done.stdout)
    assert (kind, other, cancelled, left) == ("disk-full", Phase.RUNNING, Phase.CANCELLED, [])
    assert "disk-full" in status
    assert "disk" in listed
