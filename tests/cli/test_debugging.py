"""`mpiflow exec` and `mpiflow stacks` on a local run."""

import json
import signal
import subprocess

import psutil
import pytest

from mpiflow import BadInput, Client, NotRunning
from support.local_runs import MPIFLOW, SLEEPER, alive, mpiflow, mpiflow_json, python_job, rank_processes
from support.terminals import assert_an_interactive_shell
from support.waiting import until

SHOW = "import json, os, sys; print(json.dumps([dict(os.environ), os.getcwd(), sys.argv[1:]]))"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debugging")
    (folder / "code").mkdir()
    (folder / "code/train.py").write_text(f"def train():\n    {SLEEPER}\n\ntrain()\n")
    (folder / "home/secrets/keys").mkdir(parents=True)
    (folder / "home/secrets/keys/TOKEN").write_text("sesame\n")
    env = {"OUT": "$(MPIFLOW_OUTPUT)/rank-$(RANK)", "PATH": "/opt/mine:$PATH"}
    job = python_job("", command=["python", "train.py"], code=str(folder / "code"), env=env, secrets=["keys"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPIFLOW_HOME", str(folder / "home"))
        patch.setenv("HOME", str(folder))  # For a shell with no settings or history of the user's.
        patch.setenv("SUBMITTER", "kept")
        run = Client.local().submit(job)
        patch.setenv("SUBMITTER", "changed")
        try:
            rank_processes(run)
            yield run
        finally:
            run.cancel()


def test_a_command_has_the_environment_and_folder_of_its_workers_rank_and_words_stay_words(run):
    words = ["two words", "$(RANK)", "$HOME", "", "*", "--local", "'\n"]

    shown = mpiflow("exec", run.id, "--worker", 1, "--", "python", "-c", SHOW, *words)

    env, folder, received = json.loads(shown.stdout)
    rank = rank_processes(run)[1]
    same = ("OUT", "MPIFLOW_CODE", "MPIFLOW_CHECKPOINTS", "MPIFLOW_OUTPUT", "MPIFLOW_HOME")
    assert {name: env[name] for name in same} == {name: rank.environ()[name] for name in same}
    assert (env["SUBMITTER"], env["TOKEN"], env["PATH"].split(":")[0]) == ("kept", "sesame", "/opt/mine")
    assert not env.keys() & {"MPIFLOW_ATTEMPT", "MPIFLOW_TASK_ENV", "RANK"}
    assert (folder, received) == (rank.cwd(), words)


def test_input_output_and_the_exit_code_pass_through(run):
    data = bytes(range(256)) * 1000
    command = ["sh", "-c", r"cat; printf 'e\377' >&2; exit 42"]

    in_shell = subprocess.run([MPIFLOW, "exec", run.id, "--", *command], input=data, capture_output=True)

    for done in (in_shell, run.exec(command, input=data)):
        assert (done.returncode, done.stdout, done.stderr) == (42, data, b"e\xff")
    assert run.exec(["sh", "-c", "cat; kill -9 $$"]).returncode == 137
    assert mpiflow("exec", run.id, input="echo $TOKEN").stdout == "sesame\n"


def test_no_command_in_a_terminal_is_an_interactive_shell(run):
    assert_an_interactive_shell([MPIFLOW, "exec", run.id])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_command_and_not_the_ranks(run, number):
    words = [MPIFLOW, "exec", run.id, "--", "sh", "-c", "echo $$; exec sleep 600"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        command = psutil.Process(int(process.stdout.readline()))
        until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING, "mpiflow to wait")
        process.send_signal(number)

    assert process.returncode == 128 + number
    assert not alive(command)
    assert all(map(alive, rank_processes(run)))


def test_stacks_show_where_the_ranks_are_and_name_the_one_that_differs(run):
    alike = until(lambda: (stacks := run.stacks()).groups[0].ranks == (0, 1) and stacks, "both ranks to sleep")
    assert (alike.ranks, alike.odd_rank) == (2, None)
    assert "train.py:2 in train" in alike.groups[0].python[0]

    (stopped := rank_processes(run)[1]).suspend()
    try:
        until(lambda: stopped.status() == psutil.STATUS_STOPPED, "the rank to stop")
        text, document = mpiflow("stacks", run.id).stdout, mpiflow_json("stacks", run.id, "--local")
    finally:
        stopped.resume()

    assert text.startswith("rank 1")
    assert "train.py:2 in train" in text
    assert (document["odd_rank"], document["groups"][0]["state"]) == (1, "stopped")


def test_mistakes_get_the_next_step(run):
    assert "Choose one from 0 to 1" in mpiflow("exec", run.id, "--worker", 2, "--", "true", code=2).stderr
    assert "`sh -c`" in mpiflow("exec", run.id, "--", "ls -l", code=127).stderr
    assert mpiflow("exec", "absent", "--local", "--", "kubectl", "-o", "json", code=2).stdout == ""
    for command, options in (("ls -l", {}), ([], {}), (["a\0"], {}), (["cat"], {"input": b"", "attach": True})):
        with pytest.raises(BadInput):
            run.exec(command, **options)


def test_a_run_that_has_ended_points_to_its_log(client):
    ended = client.submit(python_job("pass", workers=1))
    ended.wait()

    with pytest.raises(NotRunning, match=r"has ended \(Succeeded\).*mpiflow logs"):
        ended.exec(["true"])
    assert mpiflow_json("stacks", ended.id, code=1)["error"]["code"] == "not-running"
