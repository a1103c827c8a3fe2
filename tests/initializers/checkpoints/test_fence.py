"""Ranks on a node that is cut off stop before anything else touches their checkpoints."""

import time

import pytest

from mpiflow.agent.state import AttemptFiles, State
from mpiflow_initializers import workspace
from mpiflow_initializers.tasks.dispatch import run_task
from mpiflow_initializers.tasks.spec import Task


@pytest.mark.parametrize(("kind", "attempt"), [("collect", 1), ("restore", 2)])
@pytest.mark.parametrize("fence", [0, 5])
def test_a_task_waits_for_ranks_to_see_the_end_only_if_some_may_be_left(tmp_path, monkeypatch, kind, attempt, fence):
    (outcome := tmp_path / workspace.outcome_file("run", 1)).parent.mkdir(parents=True)
    (agent := AttemptFiles(str(outcome))).save(State(starts=1, fence=fence))
    waits = []
    monkeypatch.setattr(time, "sleep", lambda seconds: waits.append((seconds, agent.superseded(1))))

    run_task(Task(kind, "run", attempt, workspace=str(tmp_path), to=str(tmp_path / "store")))

    assert waits == ([(5, True)] if fence else [])
    assert outcome.exists() == bool(fence)
