"""Cancelling and deleting many runs."""

import json
import subprocess
from contextlib import closing
from datetime import timedelta

import pytest

from mpiflow import BadInput, Phase, Selection
from mpiflow.errors import Conflict
from support.local_runs import MPIFLOW, SLEEPER, alive, mpiflow, python_job, rank_processes
from support.stored_runs import stored_run
from support.terminals import Terminal

OLD = {"ago": timedelta(days=9)}
DELETE_OLD = ["delete", "--local", "--older-than", "7d"]


def names(client):
    return {status.run for status in client.list()}


def test_with_no_terminal_it_shows_the_runs_and_needs_yes(client):
    old, new = stored_run(client, "old", **OLD), stored_run(client, "new")

    refused = mpiflow(*DELETE_OLD, code=2, input="y\n").stderr
    assert old in refused
    assert new not in refused
    assert "--yes" in refused
    assert old in mpiflow(*DELETE_OLD, "--dry-run", "--yes").stdout
    assert names(client) == {old, new}

    assert mpiflow(*DELETE_OLD, "--yes", stdin=subprocess.DEVNULL).stdout == f"{old}: Deleted\n"
    assert names(client) == {new}


@pytest.mark.parametrize(("answer", "code"), [("y\n", 0), ("\n", 1)])
def test_it_asks_and_then_acts_on_only_the_runs_that_it_showed(client, answer, code):
    shown = stored_run(client, "shown", **OLD)

    with closing(Terminal([MPIFLOW, *DELETE_OLD])) as terminal:
        terminal.expect(shown)
        terminal.expect("Delete 1 run on this machine? [y/N]")
        later = stored_run(client, "later", **OLD)
        terminal.type(answer)
        assert terminal.process.wait(120) == code

    assert names(client) == ({later, shown} if code else {later})


def test_one_runs_failure_stops_no_other_and_shows_in_the_exit_code(client):
    first = stored_run(client, "first", ago=timedelta(days=8))
    stuck = stored_run(client, "stuck", **OLD, record={"collect_error": "the store is down"})
    last = stored_run(client, "last", ago=timedelta(days=10))

    done = mpiflow(*DELETE_OLD, "--yes", "-o", "json", code=1)

    outcomes = json.loads(done.stdout)
    assert [(each["run"], each["result"]) for each in outcomes] == [
        (first, "Deleted"),
        (stuck, None),
        (last, "Deleted"),
    ]
    assert "the store is down" in outcomes[1]["error"]["message"]
    assert "1 of 3 runs" in done.stderr
    assert names(client) == {stuck}


def test_live_runs_are_cancelled_by_label_and_deleted_only_by_their_phase(client):
    doomed, spared = (client.submit(python_job(SLEEPER, workers=1, labels={"try": which})) for which in "ab")
    [doomed_rank], [spared_rank] = rank_processes(doomed, 1), rank_processes(spared, 1)

    assert "Left out, being live" in mpiflow("delete", "--local", "-l", "try", "--yes").stdout
    assert mpiflow("cancel", "--local", "-l", "try=a", "--yes").stdout == f"{doomed.id}: Cancelled\n"
    assert (alive(doomed_rank), alive(spared_rank)) == (False, True)

    assert Selection(client, phase="live").delete() == [(spared.id, "Deleted", None)]
    assert not alive(spared_rank)
    assert names(client) == {doomed.id}


def test_a_run_that_has_changed_since_it_was_selected_is_left_alone(client):
    retried = stored_run(client, "retried", Phase.FAILED, command="sleep 600")
    remade, gone = stored_run(client, "remade", Phase.FAILED), stored_run(client, "gone", Phase.FAILED)
    selection, stale = Selection(client, job="sft"), client.get(retried).record().revision
    client.retry(retried)
    for run in (remade, gone):
        client.get(run).delete()
    stored_run(client, "remade", Phase.FAILED)

    outcomes = {each.run: each.result or each.error.code for each in selection.delete(force=True)}

    assert outcomes == {retried: "run-changed", remade: "run-changed", gone: "Deleted"}
    assert client.get(retried).record().cancel is None
    with pytest.raises(Conflict):
        client.backend.delete(retried, stale)
    assert names(client) == {retried, remade}


def test_a_run_that_has_succeeded_meanwhile_is_not_deleted_as_a_live_one(client, tmp_path):
    run = client.submit(python_job("", workers=1, command=f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"))
    selection = Selection(client, phase="live")
    (tmp_path / "go").touch()
    run.wait()

    assert selection.cancel() == [(run.id, "Succeeded", None)]
    assert "to Succeeded since" in str(selection.delete()[0].error)
    assert names(client) == {run.id}


def test_no_filter_never_means_every_run(client):
    run = stored_run(client, "a")

    with pytest.raises(BadInput, match="Say which runs"):
        Selection(client, labels=None)
    for words in ([], ["-l", ""], [run, "--dry-run"]):
        mpiflow("delete", "--local", "--yes", *words, code=2)
    assert names(client) == {run}
