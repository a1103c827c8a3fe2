"""Journals and stores of each version of their formats still resume."""

import os
import shutil
from pathlib import Path

import pytest

from initializers.checkpoints.saves import files_in, marked
from mpiflow_initializers.checkpoints.journal import Journal
from mpiflow_initializers.tasks.checkpoints import run_task
from mpiflow_initializers.tasks.spec import Task

TESTS = Path(__file__).parents[2]
SAMPLES = [
    (TESTS / "compatibility/samples/0.1.0", "step-2", {"step-2/weights", "step-2/_SUCCESS"}),
    (
        TESTS / "initializers/checkpoints/samples/v2",
        "exp/state_10.dat",
        {"exp/state_10.dat", "exp/optim_10.dat", "exp/notes.txt"},
    ),
]


@pytest.mark.parametrize(("sample", "newest", "restored"), SAMPLES, ids=["version 1", "version 2"])
def test_a_stored_run_resumes_from_its_volume_and_from_its_store_and_goes_on(tmp_path, sample, newest, restored):
    root = shutil.copytree(sample, tmp_path / "sample")
    [folder] = root.glob("workspace/runs/*/checkpoints")
    for path, entry in Journal(folder).entries().items():  # git keeps no times.
        for name, (_, time) in entry.stats.items():
            os.utime(folder / path / name if (folder / path).is_dir() else folder / path, ns=(time, time))
    stored = files_in(root / "store")

    def do(kind):
        return run_task(Task(kind, folder.parent.name, 3, workspace=str(root / "workspace"), to=str(root / "store")))

    assert do("resume") == {"checkpoint": newest}
    assert do("collect")["checkpoints"][0]["name"] == newest
    added = {name for name in files_in(root / "store") - stored if "/checkpoints/.mpiflow/" not in name}
    assert added <= {f"{folder.parent.name}/logs/metrics-v1.jsonl"}

    shutil.rmtree(folder.parent)
    assert (do("restore"), do("resume"), files_in(folder)) == (*[{"checkpoint": newest}] * 2, restored)
    marked(folder, 30)
    assert [found["name"] for found in do("collect")["checkpoints"]][:2] == ["step-30", newest]
