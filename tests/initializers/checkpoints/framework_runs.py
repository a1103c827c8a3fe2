"""Ordinary scripts, through a kill and a lost workspace. `make test-frameworks` runs it; CI does not."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from mpiflow import MPIJob
from support.local_runs import mpiflow_json
from support.waiting import until

SCRIPTS = Path(__file__).with_name("scripts")
PYTHON = os.environ["MPIFLOW_TEST_TORCH_PYTHON"]
ON_CPU = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "JAX_PLATFORMS": "cpu", "ACCELERATE_TORCH_DEVICE": "cpu"}


def steps(run, start):
    """Each step that rank 0 has begun in that start of the ranks, with its process."""
    found, starts = {}, 0
    for line in run.logs():
        starts += line.rank is None and line.text.startswith("[mpiflow] launch")
        if starts == start and line.rank == 0 and (step := re.fullmatch(r"step (\d+) pid (\d+)", line.text)):
            found[int(step[1])] = int(step[2])
    return found


def weights(folder):
    done = subprocess.run(
        [PYTHON, SCRIPTS / "weights.py", folder], env=os.environ | ON_CPU, capture_output=True, check=True
    )
    return done.stdout


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("script", "workers"), [("transformers", 2), ("accelerate", 2), ("lightning", 1), ("orbax", 1), ("torch", 1)]
)
def test_a_disturbed_run_ends_with_the_model_and_the_metrics_of_an_undisturbed_one(client, tmp_path, script, workers):
    (hold := tmp_path / "hold").mkdir()
    job = MPIJob.from_dict(
        {
            "name": script,
            "command": [
                PYTHON,
                str(SCRIPTS / f"{script}_script.py"),
                "$(MPIFLOW_CHECKPOINTS)",
                "$(MPIFLOW_RESUME_FROM)",
            ],
            "workers": workers,
            "env": ON_CPU | {"HOLD": str(hold), "PYTHONDONTWRITEBYTECODE": "1"},
            "checkpoints": {"to": str(tmp_path / "store"), "keep": 1},
            "grace_period": "1s",
        }
    )
    undisturbed = client.submit(job, key="undisturbed").wait()

    (hold / "4").touch(), (hold / "6").touch()
    run = client.submit(job, key="disturbed")
    os.kill(until(lambda: steps(run, 1).get(4), "step 4", 300), signal.SIGKILL)
    until(lambda: run.status().restarts == 1, "the restart", 300)
    (hold / "4").unlink()
    until(lambda: 6 in steps(run, 2), "step 6", 300)
    run.cancel()
    shutil.rmtree(client.backend.home / "workspace")
    (hold / "6").unlink()
    status = client.submit(job, key="disturbed").wait()

    assert [sorted(steps(run, start)) for start in (1, 2, 3)] == [[0, 1, 2, 3, 4], [4, 5, 6], [6, 7]]
    assert weights(status.model) == weights(undisturbed.model)
    metric = "eval_loss" if script == "transformers" else "loss"
    assert (status.metrics[metric], status.warnings) == (undisturbed.metrics[metric], ())
    if script == "transformers":
        last, *_, best = mpiflow_json("checkpoints", "list", tmp_path / "store" / run.id)
        assert (last["name"], best["name"]) == ("checkpoint-8", "checkpoint-2")
        assert weights(status.model) == weights(best["uri"])
        assert status.metrics[metric] == best["metrics"][metric] < last["metrics"][metric]
        assert json.loads(Path(status.model, "eval_results.json").read_text())[metric] == status.metrics[metric]
