"""`mpiflow models`, as a process."""

import json
import subprocess
import sys

import pytest

from mpiflow_initializers.models.pointer import Pointer
from mpiflow_initializers.models.promotion import Candidate
from mpiflow_initializers.stores import open_store
from mpiflow_initializers.stores.publish import publish
from support.stored_runs import stored_run


@pytest.fixture
def models(tmp_path):
    """Runs the command in a folder whose pointer `current` has had two promotions."""
    for against, run, score in ((None, "one", 0.7), (1, "two", 0.8)):
        (tmp_path / run).mkdir()
        (tmp_path / run / "weights").write_text(run)
        uri = f"{tmp_path}/store/{run}"
        digest = publish(tmp_path / run, open_store(uri)).manifest.digest
        candidate = Candidate(run, uri, digest, "accuracy", score, against=against, against_score=0.7)
        Pointer(f"{tmp_path}/current").promote(candidate)

    def command(*arguments):
        line = [sys.executable, "-m", "mpiflow", "models", *arguments]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    return command


def test_a_rollback_shows_in_the_pointer_and_its_history(models, tmp_path):
    assert f"{tmp_path}/store/two" in models("show", "current").stdout

    assert models("rollback", "current", "--reason", "rude answers").returncode == 0

    assert json.loads(models("show", "current", "-o", "json").stdout)["current"]["run"] == "one"
    lines = models("history", "current", "--limit", "2").stdout.splitlines()
    assert [line.split()[1:3] for line in lines] == [["ACTION", "CURRENT"], ["rolled-back", "1"], ["promoted", "2"]]
    assert lines[1].endswith("rude answers")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["show", "typo"], "no model pointer at typo"), (["rollback", "current", "--to", "9"], "no version 9")],
)
def test_bad_input_exits_2_with_its_cause(models, arguments, expected):
    result = models(*arguments)

    assert (result.returncode, result.stdout) == (2, "")
    assert expected in result.stderr


def test_a_run_names_its_version_and_the_pointer_that_it_started_from(models, client, tmp_path):
    run = stored_run(client, "a", model=str(tmp_path / "current"))

    assert json.loads(models("rollback", run, "--to", "one", "-o", "json").stdout)["current"]["number"] == 1
    assert "No model of" in models("rollback", "current", "--to", "last", "--local").stderr
