"""Comparing real local runs."""

import re

import pytest
from playwright.sync_api import expect

from support.dashboard import assert_accessible, copy_run
from support.local_runs import python_job

TRAINING = """
import json, os
rate = float(os.environ["RATE"])
for step in range(1, 41):
    extra = {"accuracy": step / 50} if rate > 1 else {}
    print(json.dumps({"step": step, "loss": 10 / (step * rate), **extra}))
"""


@pytest.fixture(scope="module")
def runs(dashboard):
    """Two that differ in a rate, a token and their data."""
    started = []
    for rate in (1, 2):
        (data := dashboard.folder / f"data-{rate}").mkdir()
        (data / "samples").write_text(str(rate))
        env = {"RATE": rate, "API_TOKEN": f"hunter{rate}-secret"}
        started.append(
            dashboard.client.submit(python_job(TRAINING, name="tune", workers=1, env=env, dataset=str(data)))
        )
    for run in started:
        run.wait(timeout=120)
    return started


def cells(page, table, row):
    rows = page.get_by_role("table", name=table).get_by_role("row")
    return rows.filter(has=page.get_by_role("rowheader", name=row, exact=True)).get_by_role("cell")


def test_two_runs_show_their_curves_their_results_and_only_what_differs(page, runs):
    slow, fast = runs
    page.goto(f"/ns/local/runs/{slow.id}")
    page.get_by_role("button", name="Actions").click()
    page.get_by_role("menuitem", name="Compare with").click()
    expect(page.get_by_role("heading", name="Choose two to five runs")).to_be_visible()
    page.get_by_role("button", name="Add a run").click()
    page.get_by_role("option", name=fast.id).click()
    page.reload()

    chart = page.get_by_role("slider", name="Chart of loss")
    expect(chart).to_have_attribute("aria-valuetext", f"{slow.id} from 10 to 0.25; {fast.id} from 5 to 0.125")
    expect(cells(page, "Final metrics", "loss")).to_have_text(["0.25", "0.125 (−0.125)"])  # noqa: RUF001
    expect(cells(page, "Final metrics", "accuracy")).to_have_text(["not reported", "0.8"])
    jobs = page.get_by_role("table", name="What differs in the jobs")
    assert set(jobs.get_by_role("rowheader").all_inner_texts()) == {"env.RATE", "env.API_TOKEN", "dataset.uri"}
    expect(cells(page, "What differs in the jobs", "env.RATE")).to_have_text(["1", "2"])
    digests = [run.status().inputs["dataset"].digest for run in runs]
    expect(cells(page, "What differs in the inputs", "dataset")).to_have_text(digests)
    assert "hunter" not in page.content()
    assert_accessible(page)


@pytest.mark.thorough
def test_at_most_five_are_compared_and_a_missing_one_can_be_removed(page, dashboard, runs):
    names = [*(run.id for run in runs), *(copy_run(runs[0], dashboard.home, f"copy-{number}") for number in range(3))]
    page.goto(f"/ns/local/compare?runs={','.join(names)},gone")
    expect(page.get_by_text("Remove 1 of these 6.")).to_be_visible()

    page.get_by_role("button", name="Remove gone").click()
    expect(cells(page, "Outcomes", "Status")).to_have_text(["Succeeded"] * 5)
    expect(page.get_by_role("button", name="Add a run")).to_have_count(0)
    assert_accessible(page)

    page.goto(f"/ns/local/compare?runs={names[0]},gone")
    expect(page.get_by_text(re.compile("no run.*gone", re.I))).to_be_visible()
    expect(page.get_by_role("button", name="Remove gone")).to_be_visible()
