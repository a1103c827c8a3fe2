"""`mpiflow usage` and its API, on real local runs and on records of past ones."""

import csv
import io
import shutil
from datetime import timedelta

import pytest

from mpiflow import BadInput, MPIJob, Phase
from mpiflow.model.gpu_policy import GpuPolicy, Prices
from mpiflow.model.metering import sheet_of
from mpiflow.model.usage import Book
from mpiflow.usage import usage
from mpiflow.workflows.usage import summarise
from support.local_runs import SLEEPER, failure_of, mpiflow, mpiflow_json, python_job, rank_processes
from support.records import START
from support.usage import HOUR, ago, past_run, store
from support.waiting import until

ONE_GPU = {"workers": 1, "resources": {"gpus": 1}}
SAVES_AND_FAILS = """
import os, pathlib, time
time.sleep(0.5)
(step := pathlib.Path(os.environ["MPIFLOW_CHECKPOINTS"], "step-1")).mkdir()
(step / "weights").write_text("1")
(step / "_SUCCESS").touch()
time.sleep(0.5)
1 / 0
"""


@pytest.fixture
def home(client):
    client.backend.home.mkdir(exist_ok=True)
    return client.backend.home


def figures(found):
    return {row.name: (row.gpu_hours, row.useful_gpu_hours, row.cost) for row in found.rows}


def test_real_runs_add_up_to_their_statuses_and_outlive_pruning_and_deletion(client, home):
    programs = {"good": "import time; time.sleep(0.5)", "bad": "import time; time.sleep(0.5); 1 / 0"}
    programs |= {"saved": SAVES_AND_FAILS, "live": SLEEPER}
    good, bad, saved, live = runs = [
        client.submit(python_job(program, scheduling={"queue": name}, **ONE_GPU)) for name, program in programs.items()
    ]
    good.wait(timeout=120), failure_of(bad), failure_of(saved), rank_processes(live, count=1)

    def by_queue():
        return {row.name: row for row in usage(client, "queue").rows}

    first = until(lambda: (row := by_queue().get("live")) and row.useful_gpu_hours and row, "the live run to count")
    until(lambda: by_queue()["live"].gpu_hours > first.gpu_hours, "it to count for more")
    live.cancel()

    rows = by_queue()
    assert [rows[name].gpu_hours for name in programs] == [
        pytest.approx(run.status().gpu_hours, abs=2e-6) for run in runs
    ]
    assert [rows[name].useful_gpu_hours > 0 for name in programs] == [True, False, True, False]
    assert rows["saved"].wasted_gpu_hours * 3600 > 0.4

    until(lambda: len(list((home / "usage").glob("*.json"))) == 4, "each ended run's sheet")
    bad.delete()
    shutil.rmtree(home / "runs" / saved.id)
    mpiflow("prune", "--local", "--older-than", "0s", "--uncollected")
    assert (client.list(), by_queue()) == ([], rows)


def test_a_run_that_straddles_either_end_counts_in_part(client, home):
    store(home, past_run("a", START, "training", "training", "redone", "training"))

    assert figures(usage(client, since="2026-03-01")) == {"alice": (8, 6, None)}
    assert figures(usage(client, since="2026-03-01T05:30+01:00")) == {"alice": (5, 3, None)}
    assert figures(usage(client, since=START, until=START + 2.5 * HOUR)) == {"alice": (5, 4, None)}
    assert figures(usage(client, since="2026-03-02")) == {}


def test_old_deleted_runs_become_one_file_for_each_day(client, home):
    day = ago(days=50).replace(hour=2)
    store(home, *(past_run(f"old-{n}", day + n * HOUR, "training", "redone") for n in range(5)))
    for status in client.list():
        client.get(status.run).delete()
    for path in (home / "usage").glob("*.json"):  # As if that had been last week.
        sheet = client.backend._usage.get(path.stem).sheet
        path.write_text(sheet.closed(ago(days=7)).to_json())
    (home / "usage/compacted").unlink()
    store(home, past_run("new", ago(days=1), "training"))

    client.get("new").delete()

    assert sorted(path.name.partition(".")[0] for path in (home / "usage").glob("*.json")) == ["day", "new"]
    assert figures(usage(client, since="60d")) == {"alice": (22, 12, None)}
    assert figures(usage(client)) == {"alice": (2, 2, None)}


def test_the_command_gives_the_same_figures_as_a_table_json_and_csv(home):
    h100 = {"node_selector": {"nvidia.com/gpu.product": "NVIDIA-H100"}}
    store(
        home,
        past_run("a", ago(days=2), "training", "redone", scheduling=h100, phase=Phase.FAILED),
        past_run("b", ago(days=3), "training", user=""),
        past_run("long-ago", ago(days=31), "training"),
    )
    settings = "gpu_prices:\r\n  nvidia-h100: 4.5\r\n  default: 2\r\ncurrency: EUR\r\nmax_timeout:\r\n"
    (home / "site.yaml").write_text(settings, encoding="utf-8-sig")

    table = [line.split() for line in mpiflow("usage", "--local").stdout.splitlines()[:4]]
    document = mpiflow_json("usage", "--local", "--by", "namespace", "--since", "5w")
    rows = list(csv.DictReader(io.StringIO(mpiflow("usage", "--local", "-o", "csv").stdout)))

    assert table[1:] == [
        ["alice", "4.00", "2.00", "2.00", "50%", "18.00", "EUR", "9.00", "EUR"],
        ["(unknown)", "2.00", "2.00", "0.00", "0%", "4.00", "EUR", "0.00", "EUR"],
        ["TOTAL", "6.00", "4.00", "2.00", "33%", "22.00", "EUR", "9.00", "EUR"],
    ]
    assert [(row["name"], row["gpu_hours"], row["cost"]) for row in document["rows"]] == [("local", 8, 26)]
    assert [(row["user"], float(row["wasted_gpu_hours"]), float(row["cost"])) for row in rows] == [
        ("alice", 2, 18),
        ("", 0, 4),
    ]
    assert "without --local" in mpiflow("usage", "--local", "-A", code=2).stderr


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1", "a;=1", 'a;"=1"'])
def test_no_cell_is_a_formula_whichever_separator_a_spreadsheet_expects(client, home, name):
    store(home, past_run("a", ago(days=1), "training", user=name))

    text = usage(client).to_csv()

    for separator in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.strip().startswith(("=", "+", "-", "@", "\uff1d"))]
    assert list(csv.reader(io.StringIO(text, newline="")))[1][0].replace("'", "") == name


def book(namespace, prices, currency="USD"):
    typed = past_run("b", START, "training", resources={"gpus": 1, "gpu_resource": "amd.com/gpu"})
    sheets = {"a": sheet_of(past_run("a", START, "training"), START), "b": sheet_of(typed, START)}
    return Book(namespace, sheets, Prices(per_gpu_hour=prices, currency=currency))


def test_a_cost_says_what_it_leaves_out_and_never_adds_two_currencies():
    books, period = [book("eu", {"default": 1}, "EUR"), book("us", {"amd.com/gpu": 3})], (START, START + HOUR)

    found = summarise(books, "namespace", *period)

    assert [(row.cost, row.currency, row.unpriced_gpu_hours) for row in (*found.rows, found.total)] == [
        (3, "EUR", 0),
        (3, "USD", 2),
        (None, None, 6),
    ]
    assert ["EUR and USD" in found.warnings[0], "no named type" in found.warnings[1]] == [True, True]


def test_a_damaged_sheet_or_setting_is_named_and_hides_nothing_else(client, home):
    store(home, past_run("a", ago(days=1), "training"))
    (home / "usage").mkdir()
    (home / "usage/torn.1.json").write_text("{")
    (home / "site.yaml").write_text("gpu_prices: $2.50")

    found = usage(client)

    assert figures(found) == {"alice": (2, 2, None)}
    assert "torn.1.json is damaged" in found.warnings[0]
    assert "'$2.50' is not a price" in found.warnings[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "team"}, "Use user, namespace or queue"),
        ({"since": "30"}, "such as 30d"),
        ({"since": "2026-13-01"}, "since cannot be '2026-13-01'"),
        ({"since": timedelta(days=-1)}, "since cannot be"),
        ({"since": "2999-01-01"}, "not before the present"),
        ({"since": "1d", "until": "2d"}, "not before until"),
    ],
)
def test_bad_arguments_are_explained(client, arguments, message):
    with pytest.raises(BadInput, match=message):
        usage(client, **arguments)


def test_the_preview_gives_the_cost_of_an_hour_and_of_the_timeout():
    def preview(prices, **fields):
        job = MPIJob.from_dict({"name": "a", "command": ["true"], "workers": 2, "resources": {"gpus": 4}, **fields})
        return [advice.message for advice in GpuPolicy(gpu_prices=prices).prices.preview(job)]

    assert preview("2.5", timeout="90m") == [
        "It costs 20.00 USD an hour: 8 GPUs at 2.50. Its timeout of 1h30m ends it at 30.00 USD."
    ]
    assert "no price for a job that names no type" in preview("h100: 4")[0]
    assert preview({}) == preview("2", resources={}) == []
