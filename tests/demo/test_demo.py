"""The demo trains for real: its weights depend neither on the number of ranks nor on a crash on the way."""

import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest

from mpiflow import MPIJob
from mpiflow.demo import write_demo
from support.local_runs import mpiflow_json, printed
from support.waiting import until


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder that `mpiflow demo` ran in, with no PATH or HOME, and what it answered."""
    folder = tmp_path_factory.mktemp("any folder")
    env = {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}  # They change rounding.
    return folder / "mpiflow-demo", mpiflow_json("demo", cwd=folder, env={**env, "MPIFLOW_HOME": str(folder / "home")})


def weights(model):
    return np.concatenate([values.ravel() for values in np.load(Path(model, "model.npz")).values()])


def test_the_demo_learns_the_digits_and_collects_the_result(demo):
    folder, result = demo

    assert result["metrics"]["accuracy"] >= 0.95
    assert Path(result["model"], ".mpiflow/manifest.json").is_file()
    stored = mpiflow_json("checkpoints", "list", folder / "store" / result["run"])
    assert [checkpoint["step"] for checkpoint in stored] == [30, 25, 20]


def test_the_demo_keeps_what_its_user_has_edited(tmp_path):
    (tmp_path / "job.yaml").write_text("mine")

    assert write_demo(tmp_path).read_text() == "mine"
    assert "Alpaydin" in (tmp_path / "dataset/CREDIT.txt").read_text()


def test_one_rank_and_two_reach_the_same_weights(client, demo):
    folder, result = demo
    alone = client.submit(MPIJob.from_file(folder / "job.yaml", ["workers=1"])).wait()

    np.testing.assert_allclose(weights(alone.model), weights(result["model"]), atol=1e-9)
    assert np.abs(weights(alone.model) - weights(folder / "model")).max() > 0.1


def test_a_killed_rank_costs_a_restart_and_no_work(client, demo):
    folder, result = demo
    run = client.submit(MPIJob.from_file(folder / "job.yaml", ["env.EPOCH_SECONDS=0.3"]))
    until(lambda: printed(run), "a checkpoint")
    psutil.Process(int(next(client.backend.home.rglob("1.pid")).read_text())).send_signal(signal.SIGKILL)
    shown = []
    status = run.wait(shown.append)

    assert status.restarts == 1
    assert any("resuming from step-" in line for line in shown)
    assert sum('"step": 5,' in line for line in shown) == 1
    np.testing.assert_array_equal(weights(status.model), weights(result["model"]))


def test_resume_from_continues_another_run_with_other_workers(client, demo):
    folder, result = demo
    job = MPIJob.from_file(folder / "job.yaml")
    half = client.submit(job.merged({"env.EPOCHS": "15"})).wait()
    rest = client.submit(job.merged({"resume_from": half.run, "workers": 3}))

    np.testing.assert_allclose(weights(rest.wait().model), weights(result["model"]), atol=1e-9)
    assert '"step": 20,' in printed(rest)[0]
