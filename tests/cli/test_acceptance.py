"""`mpiflow acceptance` on this machine."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mpiflow.workflows.acceptance.scaling import sizes
from support.local_runs import mpiflow, mpiflow_json
from support.waiting import until


@pytest.fixture(autouse=True)
def folder(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_provokes_faults_reports_them_and_leaves_no_run(client, tmp_path):
    result = mpiflow_json("acceptance", "--local", "--set", f"checkpoints={tmp_path}/store")

    states = {check["name"]: check["state"] for check in result["checks"]}
    assert states == dict.fromkeys(("gang", "restart", "hang", "checkpoint", "fabric"), "ok") | {
        "scaling": "not-checked"
    }
    assert result["probe"]["latency_us"] > 0
    assert re.search(r"\| hang \| ok \| Rank 1 was stopped, named and restarted", Path(result["report"]).read_text())
    assert len(list(tmp_path.glob("store/*/model/weights.bin"))) == 1
    assert client.list() == []


def test_a_failure_is_reported_with_its_run_and_stops_the_suite(client):
    text = mpiflow("acceptance", "--local", "--set", "mpirun_flags=--no-such-flag", "--to", "bad.md", code=1).stdout

    [kept] = client.list()
    assert re.search(rf"FAILED +gang +{kept.run}", text)
    assert "Not accepted" in Path("bad.md").read_text()


def test_a_store_that_cannot_be_written_fails_the_checkpoint_and_not_the_restarts(client):
    Path("a-file").touch()

    text = mpiflow("acceptance", "--local", "--set", "checkpoints.to=a-file/store", code=1).stdout

    assert re.findall(r"(?m)^(ok|FAILED|not checked) +(\w+)", text) == [
        *(("ok", name) for name in ("gang", "restart", "hang")),
        ("FAILED", "checkpoint"),
        *(("not checked", name) for name in ("fabric", "scaling")),
    ]
    assert "Not accepted: 3 ok, 1 failed, 2 not checked." in Path("acceptance.md").read_text()
    assert " `mpiflow collect " in Path("acceptance.md").read_text()


def test_a_suite_whose_terminal_hangs_up_cancels_its_run_and_leaves_no_report(client):
    command = ["env", "--default-signal=HUP", sys.executable, "-m", "mpiflow", "acceptance", "--local"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as suite:
        next(line for line in suite.stderr if "Running" in line)
        suite.send_signal(signal.SIGSTOP)  # So that the two come at once.
        suite.stderr.close()
        suite.send_signal(signal.SIGHUP)
        suite.send_signal(signal.SIGCONT)

    until(lambda: client.list()[0].phase.final, "its end")
    assert [status.phase for status in client.list()] == ["Cancelled"]
    assert not Path("acceptance.md").exists()


def test_the_report_never_replaces_the_job_file(client):
    Path("job.yaml").write_text(job := "{name: mine, image: mine, command: train}")

    assert "overwrite" in mpiflow("acceptance", "job.yaml", "--local", "--to", "./job.yaml", code=2).stderr
    assert Path("job.yaml").read_text() == job


def test_a_report_that_cannot_be_written_starts_nothing(client):
    assert "Cannot write" in mpiflow("acceptance", "--local", "--to", "absent/report.md", code=2).stderr
    assert client.list() == []


def test_the_workers_double_up_to_the_jobs():
    assert [sizes(count) for count in (2, 8, 12)] == [[1, 2], [1, 2, 4, 8], [1, 2, 4, 8, 12]]
