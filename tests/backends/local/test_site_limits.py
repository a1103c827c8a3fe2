"""A site's timeouts, and its warning about idle GPUs. No GPU is used: a script stands in for nvidia-smi."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from mpiflow import BadInput, InvalidJob, KeyConflict, MPIJob
from mpiflow.agent.idle_gpus import Window
from mpiflow.backends.kubernetes.site import Site
from mpiflow.workflows.exporter import Tally
from support.local_runs import SLEEPER, failure_of, python_job
from support.usage import nvidia_smi
from support.user_manifests import mpi_job
from support.waiting import until


@pytest.fixture
def site(client):
    client.backend.home.mkdir(exist_ok=True)
    return client.backend.home / "site.yaml"


def test_the_default_ends_a_run_and_a_retry_cannot_pass_the_maximum(client, site):
    site.write_text("default_timeout: 1s\nmax_timeout: 1h\n")
    job = python_job(SLEEPER, workers=1, grace_period="1s")
    with pytest.raises(InvalidJob, match="2h is over this site's max_timeout of 1h") as refused:
        client.submit(job.merged({"timeout": "2h"}))
    assert ([problem.field for problem in refused.value.problems], client.list()) == (["timeout"], [])
    assert [check.state for check in client.doctor(job.merged({"timeout": "2h"})) if check.name == "job"] == ["failed"]

    run = client.submit(job, "key")

    assert failure_of(run).diagnosis.kind == "timeout"
    with pytest.raises(InvalidJob, match="max_timeout"):
        client.retry(run.id, ["timeout=61m"])
    assert run.status().attempt == 1
    assert client.retry(run.id, ["timeout=1h"]).record().attempt.timeout == 3600
    assert client.submit(job, "key").record().job.timeout == timedelta(hours=1), (
        "The default does not stop an adoption."
    )
    with pytest.raises(KeyConflict, match="timeout"):
        client.submit(job.merged({"timeout": "5m"}), "key")


@pytest.mark.parametrize(
    "fields", [{"name": "a", "image": "a:1", "command": ["true"]}, {"manifest": mpi_job("a", "1")}]
)
def test_on_a_cluster_a_job_or_manifest_with_no_timeout_gets_the_maximum(fields):
    site = Site.from_config({"max_timeout": "2d"})

    assert MPIJob.from_dict(site.apply(MPIJob.from_dict(fields)).to_dict()).timeout == timedelta(days=2)
    with pytest.raises(InvalidJob, match="timeout: 49h is over"):
        site.apply(MPIJob.from_dict(fields | {"timeout": "49h"}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_timeout: 48", "max_timeout: 48 has no unit"),
        ("max_timeout: 1h\ndefault_timeout: 2h", "correcting. default_timeout is over max_timeout"),
        ("maxtimeout: 1h", "Did you mean max_timeout"),
        ("gpu_prices: {h100: -1}", "gpu_prices: '-1' is not a price"),
        ("gpu_prices: nan", "'nan' is not a price"),
        ("gpu_prices: [", "while parsing"),
        ("- 1", "key: value"),
    ],
)
def test_a_wrong_setting_is_named_and_starts_nothing(client, site, text, message):
    site.write_text(text)

    with pytest.raises(BadInput, match=message):
        client.submit(python_job("pass"))
    assert client.list() == []


def test_a_run_that_leaves_gpus_idle_is_warned_of_and_goes_on(client, site, tmp_path, monkeypatch):
    site.write_text("idle_gpus_after: 1s")
    (percents := nvidia_smi(tmp_path)).write_text("97\n0\n2\n")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    run = client.submit(python_job(SLEEPER, workers=1, slots_per_worker=1, resources={"gpus": 3}))

    def gauge():
        (tally := Tally()).update("local", run.id, client.backend.load(run.id))
        metrics = tally.metrics({"local": True}, datetime.now(UTC))
        return [sample.value for each in metrics if each.name == "mpiflow_run_idle_gpus" for sample in each.samples]

    until(lambda: gauge() == [2], "two idle GPUs")
    percents.write_text("97\n90\n90\n")
    until(lambda: gauge() == [0], "them to work again")

    [warning] = run.status().warnings
    assert "idle GPUs: 2 of its 3 were under 5% busy for 1 s" in warning
    assert (run.status().phase, run.status().restarts) == ("Running", 0)


@pytest.mark.parametrize(
    ("gpus", "samples", "idle"),
    [
        (2, [[0, 0]] * 10, 2),
        (2, [[0, 0]] * 9, 0),
        (2, [[100, 0], *[[0, 0]] * 9], 1),
        (1, [[0, 80, 0, 0]] * 10, 0),
        (8, [[80]] * 10, 0),
        (2, [*[[0, 0]] * 10, []], 0),
    ],
    ids=["idle", "too-soon", "a-burst", "others-gpus", "fewer-than-asked", "unknown"],
)
def test_what_counts_as_idle(gpus, samples, idle):
    window = Window(gpus, 10)
    for sample in samples:
        window.add(sample)

    assert window.idle == idle
