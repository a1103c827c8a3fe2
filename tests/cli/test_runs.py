"""The commands for runs, as a shell sees them."""

import json
import signal
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from mpiflow import MPIJob
from support.local_runs import MPIFLOW, SLEEPER, alive, mpiflow, mpiflow_json, python_job, rank_processes
from support.waiting import until


@pytest.fixture
def job_file(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def write(program, **fields):
        (tmp_path / "job.yaml").write_text(python_job(program, **fields).to_yaml())
        return "job.yaml"

    return write


def test_a_run_from_start_to_deletion(job_file, tmp_path):
    done = mpiflow("run", job_file("""print('{"loss": 0.5}')"""), "--local", "--set", "workers=3", "-o", "json")
    result = json.loads(done.stdout)
    run = result["run"]

    assert (result["phase"], result["restarts"], result["metrics"]) == ("Succeeded", 0, {"loss": 0.5})
    assert '[rank 2] {"loss": 0.5}' in done.stderr
    assert mpiflow_json("status", run) == result
    assert mpiflow("list").stdout.splitlines()[1].split()[:2] == [run, "Succeeded"]
    assert mpiflow("logs", run, "--worker", 1).stdout == '[rank 1] {"loss": 0.5}\n'
    assert run in (tmp_path / mpiflow_json("report", run)["html"]).read_text()
    mpiflow("delete", run)
    assert "mpiflow list" in mpiflow("status", run, code=2).stderr


def test_a_failed_run_exits_1_with_its_diagnosis(job_file):
    done = mpiflow("run", job_file("exit(3)", workers=1), "--local", "-o", "json", code=1)
    result = json.loads(done.stdout)

    assert {"kind", "rank", "summary", "evidence", "next_step"} <= result["diagnosis"].keys()
    assert "application-error" in done.stderr
    assert "application-error" in mpiflow("status", result["run"], "--watch", code=1).stdout


def test_a_detached_run_outlasts_its_submitter_and_can_be_cancelled(client, job_file):
    run = client.get(mpiflow_json("run", job_file(SLEEPER), "--local", "--detach")["run"])
    until(lambda: run.record().phase == "Running", "the run to start by itself")
    ranks = rank_processes(run)

    assert mpiflow_json("cancel", run.id)["phase"] == "Cancelled"
    assert not any(map(alive, ranks))


def test_ctrl_c_cancels_the_run(client, job_file):
    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    saves = "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit('saved')); "
    command = [MPIFLOW, "run", job_file(saves + SLEEPER), "--local", "--key", "k"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal) as process:
        ranks = rank_processes(until(lambda: client.find("test", "k"), "the run"))
        assert any("pid" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        rest = process.stdout.read()

    assert "cancelled" in rest
    assert "[rank 1] saved" in rest
    assert process.returncode == 130
    assert not any(map(alive, ranks))


def test_a_second_submit_says_what_it_does_with_the_keys_run(job_file, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.sh").write_text("exit 3")
    failing = ["run", job_file("", command="sh train.sh", code="code", workers=1), "--local", "--key", "k"]
    assert "key" not in mpiflow(*failing, code=1).stderr

    again = mpiflow(*failing, code=1).stderr
    assert "gets another attempt" in again
    assert again.rstrip().endswith("keeps the code that it first staged: after an edit, start a new run.")
    (tmp_path / "code/train.sh").write_text("true")
    assert "differs in: code." in mpiflow(*failing, code=2).stderr

    mpiflow(*failing[:-1], "new")
    assert "nothing new is started" in mpiflow(*failing[:-1], "new").stderr


def test_checkpoints_that_are_skipped_are_named(job_file, tmp_path):
    script = """
        [ -z "$MPIFLOW_RESUME_FROM" ] || exec touch "$MPIFLOW_OUTPUT/model"
        cd "$MPIFLOW_CHECKPOINTS"; mkdir step-1 step-2 step-3
        for step in 1 2 3; do echo good > step-$step/weights; done
        touch step-1/_SUCCESS step-2/_SUCCESS; exit 3
    """
    command = ["run", job_file("", command=script, checkpoints="store", workers=1), "--local", "--key", "k"]
    run = mpiflow_json(*command, code=1)["run"]
    for weights in tmp_path.glob("**/step-2/weights"):
        weights.write_text("evil\n")

    shown = mpiflow(*command).stdout

    assert "[mpiflow] skipped step-3: " in shown
    assert "[mpiflow] resuming from step-1" in shown
    [warning] = mpiflow_json("status", run)["warnings"]
    assert warning.startswith(f"Skipped a damaged checkpoint: {tmp_path}/store/{run}/checkpoints/step-2: weights")


def test_a_resume_from_that_names_nothing_is_not_recommended(job_file):
    assert "keep" not in mpiflow("run", job_file("pass", resume_from="absent"), "--local", code=1).stderr


def test_a_dry_run_starts_nothing(job_file):
    assert "-np" in mpiflow("run", job_file("pass"), "--local", "--dry-run").stdout
    assert "kind: TrainJob" in mpiflow("run", job_file("pass", image="train:1"), "--dry-run").stdout
    assert mpiflow_json("list", "--local") == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.yaml", "--local"], "absent.yaml"),
        (["run", "job.yaml", "--local", "--set", "wokers=2"], "workers"),
        (["run", "job.yaml", "--local", "-n", "ml"], "only one"),
        (["run", "job.yaml"], "--local"),
        (["run", "job.yaml", "--local", "--dry-run", "--set", "dataset=absent"], "dataset: there is no file"),
        (["checkpoints", "list", "test-aaaaaaaa"], "mpiflow list --local"),
        (["logs", "../home", "--local"], "No run is named"),
    ],
)
def test_bad_input_exits_2_and_says_what_to_do(job_file, arguments, words):
    job_file("pass", image="train:1")
    assert words in mpiflow(*arguments, code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "fields"),
    [
        (
            "run job.yaml --local --set workers=0 --set resources.gpu=1 -o json",
            "invalid-job",
            ["workers", "resources.gpu"],
        ),
        ("status absent --local --output=json", "run-not-found", []),
        ("run job.yaml -ojson", "no-cluster", []),
        ("logs a-run --no-such-option --output json", "bad-input", []),
    ],
)
def test_with_json_output_an_error_is_the_one_document(job_file, arguments, code, fields):
    job_file("pass", image="train:1")

    done = mpiflow(*arguments.split(), code=2)

    error = json.loads(done.stdout)["error"]
    assert (error["code"], [problem["field"] for problem in error["problems"]]) == (code, fields)
    assert error["message"] in done.stderr


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("from mpiflow import *", {"kfp", "airflow", "kubernetes", "boto3"}),
        (
            "import mpiflow; mpiflow.Client.local()",
            {"asyncio", "mpiflow.lifecycle.reconcile", "mpiflow_initializers.staging.stage"},
        ),
        ("import mpiflow.cli; mpiflow.cli.build()", {"pydantic", "yaml", "kubernetes", "boto3"}),
        ("import mpiflow.cli; mpiflow.cli.build('status')", {"mpiflow.cli.storage", "mpiflow.cli.starting"}),
    ],
)
def test_nothing_heavy_is_loaded_before_it_is_needed(statement, unwanted):
    program = f"{statement}; import sys; print(*sys.modules)"
    assert not unwanted & set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_logs_filter_by_time_and_status_gives_a_job_to_run_again(job_file, tmp_path):
    file = job_file("import time; print('early'); time.sleep(0.5); print('late')", workers=1, env={"LR": "1e-5"})
    run = mpiflow_json("run", file, "--local")["run"]
    late = mpiflow("logs", run, "--rank", 0, "--timestamps").stdout.splitlines()[1].split()[0]
    between = (datetime.fromisoformat(late) - timedelta(milliseconds=2)).isoformat()

    assert mpiflow("logs", run, "--rank", 0, "--since", between).stdout == "[rank 0] late\n"
    assert mpiflow("logs", run, "--rank", 0, "--since", "1h", "--until", between).stdout == "[rank 0] early\n"
    assert "is not a time" in mpiflow("logs", run, "--since", "yesterday", code=2).stderr
    assert MPIJob.from_text(mpiflow("status", run, "-o", "yaml").stdout) == MPIJob.from_file(tmp_path / file)


def test_doctor_lists_every_problem_and_probes_only_a_job_with_none(job_file, client):
    broken = job_file("pass", dataset="absent", secrets=["wandb"], webhook={"env": "NO_HOOK"})
    found = mpiflow("doctor", broken, "--local", "--set", "command=nosuchprogram", "--probe", code=1)

    for words in ("Open MPI", "no nosuchprogram on PATH", "no file or folder", "NO_HOOK is not set", "2 failed"):
        assert words in found.stdout
    assert "The probe was not run" in found.stderr

    probe = mpiflow_json("doctor", job_file("raise SystemExit(1)", workers=5), "--local", "--probe")["probe"]
    assert [host["ranks"] for host in probe["hosts"]] == [[0, 1]]
    assert probe["latency_us"] > 0
    assert client.list() == []


def test_a_probe_whose_mpi_cannot_use_rdma_fails_and_still_reports_the_hosts(job_file, client, tmp_path):
    (tmp_path / "mpi4py").mkdir()
    (tmp_path / "mpi4py/__init__.py").touch()
    (tmp_path / "mpi4py/MPI.py").write_text(
        "import os\n"
        "if os.environ['RANK'] == '0' and not os.path.exists(__file__ + '.tried'):\n"
        "    open(__file__ + '.tried', 'w')\n"
        "    raise SystemExit('find_provider(2968): OFI fi_getinfo() failed')\n"
        "raise SystemExit\n"
    )
    file = job_file("pass", rdma="rdma/ib", env={"PYTHONPATH": str(tmp_path)})

    found = json.loads(mpiflow("doctor", file, "--local", "--probe", "-o", "json", code=1).stdout)

    [failed] = [check["summary"] for check in found["checks"] if check["state"] == "failed"]
    assert "found no transport" in failed
    assert found["probe"]["hosts"]
    assert client.list() == []


def test_retry_resumes_a_failed_run_in_its_own_folder_with_ranks_that_follow_the_gpus(job_file, tmp_path, monkeypatch):
    program = "import os; print('world', os.environ['WORLD_SIZE']); exit(not os.path.exists('fixed'))"
    file = job_file(program, workers=1, resources={"gpus": 1})
    run = json.loads(mpiflow("run", file, "--local", "-o", "json", code=1).stdout)["run"]
    (tmp_path / "fixed").touch()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")

    assert mpiflow("retry", run, "--set", "env.LR=2", code=2).stderr.endswith("as a new run.\n")  # No checkpoint.
    done = mpiflow("retry", run, "--set", "resources.gpus=2", "-o", "json")
    result = json.loads(done.stdout)

    assert (result["run"], result["phase"], result["attempt"]) == (run, "Succeeded", 2)
    assert "[rank 1] world 2" in done.stderr
    assert "world 1" not in done.stderr
    assert "Failed" not in done.stderr
    assert "not started" not in Path(mpiflow_json("report", run)["html"]).read_text()
    assert "nothing to retry" in mpiflow("retry", run, code=2).stderr


def test_retry_leaves_a_live_run_and_its_lease_alone(job_file, client):
    run = client.submit(python_job(SLEEPER), owner="pipeline", lease=timedelta(minutes=10))
    ranks = rank_processes(run)

    assert "cancel it and then retry" in mpiflow("retry", run.id, code=2).stderr
    assert all(map(alive, ranks))
    assert run.record().owner == "pipeline"


@pytest.mark.parametrize(
    "words",
    [
        ("stage", "."),
        ("checkpoints", "restore", "."),
        ("report", "a-run", "--to"),
        ("demo",),
        ("mirror", ".", "--to", "m", "--scratch"),
    ],
)
def test_a_uri_is_never_taken_for_a_local_folder_to_write(job_file, tmp_path, words):
    assert "Give a path on this machine" in mpiflow(*words, "s3://corpus/up", code=2).stderr
    assert not (tmp_path / "s3:").exists()
