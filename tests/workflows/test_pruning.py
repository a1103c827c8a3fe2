"""Pruning among runs whose names are not a client's, as those of hand-written TrainingRuns."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from mpiflow import Client, Phase
from mpiflow.model.requests import Request
from mpiflow.workflows.pruning import prune
from support.training_runs import made_up_record

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture
def client(tmp_path):
    return Client.local(tmp_path / "home")


def test_a_live_run_protects_the_runs_that_it_names_and_not_those_whose_name_is_part_of_a_word(client, tmp_path):
    runs = tmp_path / "volume/runs"

    def add(name, phase=None, **fields):
        record = made_up_record(name, phase or Phase.FAILED, LONG_AGO, workspace=str(runs.parent), **fields)
        (attempt := runs / name / "attempts" / record.incarnation / "1").mkdir(parents=True)
        for path in (attempt, *attempt.parents[:2]):
            os.utime(path, (1, 1))
        if phase:
            client.backend.create(record.changed(context={"submission": "first"}), Request())

    for name in ("base", "teacher", "rain", "fit", "workspace"):
        add(name, Phase.FAILED)
    for name in ("deleted", "read-by-path", "forgotten"):
        add(name)
    add("first", Phase.RUNNING, resume_from="base", command=["train", "--teacher=teacher"])
    add("second", Phase.RUNNING, resume_from="deleted", model=str(runs / "read-by-path/output"))

    pruned = prune(client, timedelta(days=14))

    assert (sorted(pruned.runs), pruned.failed) == (["fit", "rain", "workspace"], [])
    assert sorted(os.listdir(runs)) == ["base", "deleted", "first", "read-by-path", "second", "teacher"]
