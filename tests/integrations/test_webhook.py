"""The webhook, against a server on loopback."""

import base64
import socket
from datetime import UTC, datetime

import pytest

from mpiflow import Client, JobFailed, MPIJob
from mpiflow.errors import MpiflowError
from mpiflow.integrations.webhook import task
from mpiflow.model.record import Attempt, Change, Record
from mpiflow.model.status import Diagnosis, Phase
from mpiflow_initializers.tasks.webhook import run_task
from support.webhooks import receiver


@pytest.fixture
def server():
    with receiver() as server:
        yield server


def ended(webhook, phase=Phase.SUCCEEDED, **fields):
    now = datetime.now(UTC)
    job = MPIJob(name="nightly", command="train", webhook=webhook)
    history, attempts = [Change(time=now, attempt=1, phase=phase)], [Attempt(number=1, not_before=now)]
    return Record(id="nightly-abc", key="k", job=job, created=now, history=history, attempts=attempts, **fields)


def notify(record):
    """Runs the webhook's task here, and gives its error."""
    try:
        run_task(task(record.job.webhook, record))
    except MpiflowError as error:
        return str(error)
    return None


def test_a_success_is_posted_as_text_for_slack_and_as_data(server):
    record = ended(
        server.url, metrics={"accuracy": 0.97, "loss": float("nan")}, origin={"report": "s3://models/report.html"}
    )

    assert notify(record) is None

    [(path, headers, body)] = server.posts
    assert (path, headers["Content-Type"]) == ("/hook/hunter2", "application/json")
    assert (body["run"], body["phase"], body["report"]) == ("nightly-abc", "Succeeded", "s3://models/report.html")
    assert body["metrics"] == {"accuracy": 0.97, "loss": None}
    assert body["text"].startswith("nightly-abc succeeded.\n  Metrics:  accuracy 0.97")


def test_a_log_line_cannot_page_a_channel(server):
    diagnosis = Diagnosis(kind="application-error", summary="rank 0 failed", evidence=["<!channel> & co"])

    notify(ended(server.url, Phase.FAILED, diagnosis=diagnosis, context={"namespace": "ml"}))

    body = server.posts[0][2]
    assert body["text"].endswith("Report:   mpiflow report nightly-abc -n ml")
    assert "&lt;!channel&gt; &amp; co" in body["text"]
    assert body["diagnosis"]["evidence"] == ["<!channel> & co"]


def test_a_passing_fault_is_retried(server):
    server.statuses = [503]

    assert notify(ended(server.url)) is None
    assert len(server.posts) == 2


@pytest.mark.parametrize("status", [404, 307])
def test_a_refusal_or_redirect_is_a_warning_that_keeps_the_url_secret(server, monkeypatch, status):
    monkeypatch.setenv("HOOK", server.url.replace("//", "//bot:hunter2@"))
    server.statuses = [status]

    warning = notify(ended({"env": "HOOK"}))

    [(_, headers, _)] = server.posts
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'bot:hunter2').decode()}"
    assert f"HTTP {status}" in warning
    assert "hunter2" not in warning


def test_a_server_that_is_down_is_a_warning_that_keeps_the_url_secret(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{closed.getsockname()[1]}/hunter2")

        warning = notify(ended({"env": "HOOK"}))

    assert "Cannot reach its server" in warning
    assert "hunter2" not in warning
    assert "127.0.0.1" not in warning


@pytest.mark.parametrize(("value", "expected"), [("", "Set HOOK"), ("hunter2", "not an http")])
def test_a_variable_with_no_url_is_a_warning(monkeypatch, value, expected):
    monkeypatch.setenv("HOOK", value)

    assert expected in notify(ended({"env": "HOOK"}))


def test_a_failed_run_posts_its_diagnosis_once_to_a_url_that_stays_in_its_secret(server, tmp_path):
    (tmp_path / "secrets/chat").mkdir(parents=True)
    (tmp_path / "secrets/chat/url").write_text(f"{server.url}\n")
    run = Client.local(tmp_path).submit(MPIJob(name="a", command="exit 3", webhook={"secret": "chat"}))

    with pytest.raises(JobFailed):
        run.wait()

    assert run.status().warnings == ()
    [(_, _, body)] = server.posts
    assert (body["run"], body["phase"], body["diagnosis"]["rank"]) == (run.id, "Failed", 0)
    assert "hunter2" not in run.record().model_dump_json()


def test_a_webhook_that_fails_does_not_fail_the_run(server, client):
    server.statuses = [403]

    status = client.submit(MPIJob(name="a", command=["true"], webhook=server.url)).wait()

    assert status.phase == Phase.SUCCEEDED
    assert any("HTTP 403" in warning for warning in status.warnings)
