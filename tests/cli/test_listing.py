"""`mpiflow list` and `mpiflow compare`."""

from contextlib import closing
from datetime import timedelta

import pytest

from mpiflow import BadInput, Phase
from mpiflow.cli.run_table import run_table
from mpiflow.workflows.listing import listing
from support.local_runs import MPIFLOW, mpiflow, mpiflow_json, python_job
from support.stored_runs import stored_run
from support.terminals import Terminal
from support.waiting import until


@pytest.fixture
def sweep(client):
    """Three learning rates, the newest first, and a run of another job."""
    runs = [
        stored_run(
            client,
            rate,
            Phase.SUCCEEDED if loss else Phase.FAILED,
            ago=timedelta(hours=hours),
            command=f"python train.py --lr {rate} --epochs 3 --hub-token hunter{hours}",
            env={"OPTIMIZER": optimizer, "SEED": "1"},
            labels={"team": "nlp"},
            record={"metrics": {"step": 9.0, "grad_norm": 1.5, "loss": loss}, "submitted_by": "ada"},
        )
        for hours, rate, optimizer, loss in (
            (3, "3e-4", "adam", 0.25),
            (4, "1e-2", "sgd", None),
            (5, "5e-5", "sgd", 0.5),
        )
    ]
    return [*runs, stored_run(client, "other", name="eval", ago=timedelta(days=3), command="python score.py --lr 7")]


def listed(client, *chosen, **options):
    records = client.records()
    return listing(records, client.statuses(records), *chosen, **options)


def test_a_pipe_gets_every_column_as_one_word_and_only_the_parameters_that_differ_within_a_job(sweep):
    done = mpiflow("list", "--local")
    head, *lines = (line.split() for line in done.stdout.splitlines())
    rows = [dict(zip(head, line, strict=False)) for line in lines]

    assert [row["RUN"] for row in rows] == sweep
    assert [row["PARAMETERS"] for row in rows] == ["lr=3e-4", "lr=1e-2", "lr=5e-5", "-"]
    assert (rows[0]["OWNER"], rows[0]["METRICS"]) == ("ada", "loss=0.25,grad_norm=1.5,step=9")
    assert "OPTIMIZER" in done.stderr
    assert "hunter" not in done.stdout + done.stderr


def test_chosen_columns_in_a_chosen_order(sweep):
    options = ["--local", "-l", "team=nlp", "-p", "lr,OPTIMIZER,hub-token,workers", "-m", "loss", "--sort", "lr"]
    head, first, *_ = (line.split() for line in mpiflow("list", *options).stdout.splitlines())

    assert head[8:] == ["lr", "OPTIMIZER", "hub-token", "workers", "loss", "DETAIL"]
    assert first[8:] == ["5e-5", "sgd", "<hidden>", "1", "0.5", "-"]
    assert [each["parameters"]["lr"] for each in mpiflow_json("list", *options, "-r")] == ["1e-2", "3e-4", "5e-5"]


@pytest.mark.parametrize(("reverse", "order"), [(False, [0, 2, 1, 3]), (True, [2, 0, 1, 3])])
def test_a_run_with_no_finite_value_is_last_either_way(client, sweep, reverse, order):
    assert [row.status.run for row in listed(client, sort="loss", reverse=reverse).rows] == [sweep[i] for i in order]


@pytest.mark.parametrize(
    ("chosen", "words"),
    [((["rate"],), "--epochs"), (([], ["los"]), "grad_norm, loss"), (([], [], "los"), "one of age")],
)
def test_a_name_that_no_run_has_is_refused_with_those_that_they_have(client, sweep, chosen, words):
    with pytest.raises(BadInput, match=words):
        listed(client, *chosen)


def test_the_table_fits_any_terminal_and_keeps_what_tells_runs_apart(client, sweep):
    found = listed(client)

    for width in range(30, 201):
        assert max(map(len, run_table(found, width).splitlines())) <= width
    assert all(word in run_table(found, 80) for word in (*sweep, "ada", "lr=5e-5", "loss=0.25"))
    assert all(word in run_table(found, 200) for word in ("RESTARTS", "application-error: rank 0 exited 3"))


def test_a_terminal_gets_the_columns_that_fit(sweep):
    with closing(Terminal(["/bin/sh", "-c", f"stty cols 60; {MPIFLOW} list --local; sleep 600"])) as terminal:
        terminal.expect("PHASE      OWNER  PARAMETERS  METRICS\r\n")


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"labels": {"team": "nlp"}, "phase": "succeeded"}, [0, 2]),
        ({"labels": "team!=nlp"}, [3]),
        ({"labels": ["team", "!stage"], "phase": ["Failed,live"]}, [1]),
        ({"older_than": "210m", "newer_than": timedelta(days=1)}, [1, 2]),
        ({"job": "eval"}, [3]),
        ({"owner": "me"}, [3]),
    ],
    ids=str,
)
def test_filters(client, sweep, filters, expected):
    assert [status.run for status in client.list(**filters)] == [sweep[index] for index in expected]


def test_a_run_that_has_just_ended_is_not_old(client):
    stored_run(client, "long", took=timedelta(days=9))

    assert client.list(older_than="7d") == []


@pytest.mark.parametrize(
    ("filters", "words"),
    [
        ({"labels": [""]}, "KEY=VALUE"),
        ({"labels": "team="}, "KEY=VALUE"),
        ({"labels": {}}, "is empty"),
        ({"job": ""}, "is empty"),
        ({"phase": "done"}, "Succeeded"),
        ({"older_than": "7"}, "7d"),
        ({"older_than": "7d", "newer_than": "1d"}, "Swap"),
        ({"label": "a=b"}, "not a filter"),
    ],
    ids=str,
)
def test_a_filter_that_may_be_a_mistake_is_refused(client, filters, words):
    with pytest.raises(BadInput, match=words):
        client.list(**filters)


def test_compare_shows_what_differs_and_no_secret(sweep):
    text = mpiflow("compare", *sweep[:3], "--local", "-p", "optimizer").stdout
    rows = {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}

    assert rows["Run"] == sweep[:3]
    assert rows["loss"] == ["0.25", "not", "finite", "0.5"]
    assert (rows["--lr"], rows["OPTIMIZER"]) == (["3e-4", "1e-2", "5e-5"], ["adam", "sgd", "sgd"])
    assert "--epochs" not in rows
    assert "hunter" not in text + mpiflow("compare", *sweep[:2], "--local", "-o", "json").stdout
    assert "two or more" in mpiflow("compare", sweep[0], "--local", code=2).stderr


def test_compare_gives_programs_the_series_of_real_runs(client):
    program = 'import sys; [print(\'{"step": %d, "loss": %s}\' % (n, n * int(sys.argv[2]))) for n in (1, 2)]'
    runs = [client.submit(python_job(program, "--scale", scale, workers=1)) for scale in ("1", "3")]
    for run in runs:
        run.wait()

    compared = mpiflow_json("compare", runs[0].id, "last", "--local")

    [loss] = (metric for metric in compared["metrics"] if metric["name"] == "loss")
    assert (loss["final"], loss["series"][1]["points"]) == ([2, 6], [[1, 3], [2, 6]])
    assert compared["parameters"] == [{"field": "--scale", "values": ["1", "3"]}]


def test_a_list_reports_a_drivers_crash(client, tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as broken:
        broken.setenv("PYTHONHOME", str(tmp_path / "no python here"))
        run = client.submit(python_job("pass"))
        until(lambda: "stopped" in str(client.list()[0].warnings), "the crash to be reported")

    assert f"The process that drives run {run.id} stopped" in caplog.text
