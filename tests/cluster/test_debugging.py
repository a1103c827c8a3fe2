"""`mpiflow exec` and `mpiflow stacks`, in pods under the restricted profile."""

import json
import os
import subprocess
import sys

import pytest

from mpiflow import BadInput, MPIJob, NotRunning, Phase
from support.cluster_runs import (
    FOR_EVER,
    NO_NODE,
    PATIENCE,
    mpiflow,
    pods_of,
    shell_job,
    watch_until,
    watch_until_printed,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.terminals import assert_an_interactive_shell
from support.user_manifests import train_job
from support.waiting import until

RANK_1_SLEEPS = """
import time
from mpi4py import MPI
def load_batch():
    print("ready"); time.sleep(3600)
def synchronise():
    print("ready"); MPI.COMM_WORLD.Barrier()
load_batch() if MPI.COMM_WORLD.rank == 1 else synchronise()
"""
SHOW = "import json, os, socket, sys; print(json.dumps([dict(os.environ), socket.gethostname(), sys.argv[1:]]))"


@pytest.fixture(scope="module")
def debugger(bare):
    """The kubeconfig of a viewer who is also a debugger."""
    kubeconfig = bare.account("mpiflow-viewer")
    account = f"--serviceaccount={bare.namespace}:{kubeconfig.name}"
    bare.kubectl("create", "rolebinding", "debugger", "--clusterrole=mpiflow-debugger", account)
    return kubeconfig


@pytest.fixture(scope="module")
def run(bare, debugger):
    fields = {"name": "stuck", "image": bare.image, "workers": 2, "secrets": [bare.secret], "grace_period": "1s"}
    env = {"OUT": "$(MPIFLOW_OUTPUT)/rank-$(RANK)", "PATH": "/opt/mine:$PATH"}
    run = bare.client().submit(MPIJob.from_dict(fields | {"command": ["python", "-c", RANK_1_SLEEPS], "env": env}))
    watch_until_printed(run, "ready", 2)
    yield bare.client(debugger).get(run.id)
    run.cancel(wait=False)


def exec_line(space, run, *words):
    return [sys.executable, "-m", "mpiflow", "exec", run.id, "-n", space.namespace, *words]


def as_account(kubeconfig):
    return {**os.environ, "KUBECONFIG": str(kubeconfig)}


@side_by_side
def test_a_command_runs_in_the_chosen_worker_with_its_ranks_environment(run):
    words = ["two words", "$(RANK)", "$HOME", "", "a&b=+%20", "'\né"]

    env, host, received = json.loads(run.exec(["python", "-c", SHOW, *words], worker=1).stdout)

    assert (host, received) == (f"{run.id}-1-node-0-1", words)
    assert (env["OUT"], env["PATH"].split(":")[0]) == (f"/mpiflow/runs/{run.id}/output/rank-1", "/opt/mine")
    assert env["AWS_DEFAULT_REGION"] == "us-east-1"


@side_by_side
def test_more_input_than_any_buffer_holds_comes_back_whole_with_stderr_and_the_exit_code(bare, debugger, run):
    data = os.urandom(16 << 20)
    line = exec_line(bare, run, "--", "sh", "-c", r"cat; printf 'e\377' >&2; exit 42")

    done = subprocess.run(line, input=data, capture_output=True, env=as_account(debugger), timeout=PATIENCE)

    assert (done.returncode, done.stderr, done.stdout == data) == (42, b"e\xff", True)


@side_by_side
def test_no_command_in_a_terminal_is_an_interactive_shell(bare, debugger, run):
    assert_an_interactive_shell(exec_line(bare, run), as_account(debugger))


@side_by_side
def test_stacks_name_the_rank_that_sleeps_and_have_native_frames(bare, debugger, run):
    until(lambda: [group.state for group in run.stacks().groups] == ["idle", "communication"], "the ranks to settle")

    stacks = json.loads(mpiflow(bare, "stacks", run.id, "-o", "json", kubeconfig=debugger).stdout)

    sleeping, waiting = stacks["groups"]
    assert (stacks["odd_rank"], sleeping["workers"]) == (1, [1])
    assert "load_batch" in sleeping["python"][0]
    assert "Barrier" in " ".join(waiting["native"])


@side_by_side
def test_a_user_without_the_role_is_told_its_name(bare, run):
    assert "mpiflow-debugger" in mpiflow(bare, "exec", run.id, code=2).stderr
    assert "mpiflow-debugger" in mpiflow(bare, "stacks", run.id, code=2).stderr


@side_by_side
def test_a_run_whose_pods_have_not_started_says_so(bare):
    waiting = bare.client().submit(shell_job(bare, "waiting", "true", scheduling=NO_NODE))
    watch_until(waiting, lambda status: status.phase == Phase.STARTING, "its admission")

    with pytest.raises(NotRunning, match=r"is starting.*mpiflow status --watch"):
        waiting.exec(["true"])
    with pytest.raises(NotRunning, match="is starting"):
        waiting.stacks()
    waiting.cancel(wait=False)


@pytest.mark.thorough
@side_by_side
def test_a_command_that_leaves_its_input_unread_still_gives_its_output(run):
    """Its exit code is not checked, since Kubernetes sometimes reports success for such a command."""
    assert run.exec(["sh", "-c", "head -c 3; sleep 1"], input=b"abc" * (8 << 20)).stdout == b"abc"


@pytest.mark.thorough
@side_by_side
def test_after_pods_are_replaced_the_new_ones_are_used(bare, debugger):
    run = bare.client().submit(shell_job(bare, "replaced", FOR_EVER))
    debugged = bare.client(debugger).get(run.id)
    watch_until_printed(run, "ready")
    debugged.exec(["touch", "/tmp/old"]).check_returncode()

    for starts, role in enumerate(("node", "launcher"), 2):
        bare.kubectl("delete", "pod", pods_of(bare, run, role)[0]["metadata"]["name"], "--wait=false")
        watch_until_printed(run, "ready", starts)

    assert debugged.exec(["test", "-e", "/tmp/old"]).returncode == 1
    assert debugged.stacks().ranks == 1
    run.cancel(wait=False)


@pytest.mark.thorough
@side_by_side
def test_a_manifests_workers_take_commands_but_give_no_stacks(bare, debugger):
    manifest = train_job("import time; print('ready', flush=True); time.sleep(3600)", queue=bare.queue)
    run = bare.client().submit(MPIJob.from_dict(manifest))
    debugged = bare.client(debugger).get(run.id)
    watch_until(run, lambda status: status.phase == Phase.RUNNING, "its start")

    assert debugged.exec(["cat", "/etc/hostname"], worker=1).stdout == f"{run.id}-1-node-0-1\n".encode()
    with pytest.raises(BadInput, match="Choose one of: 0, 1"):
        debugged.exec(["true"], worker=2)
    with pytest.raises(BadInput, match="mpiflow exec"):
        debugged.stacks()
    run.cancel(wait=False)
