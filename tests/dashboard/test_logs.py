"""The Logs tab, with real local runs."""

import json
import re

import pytest
from playwright.sync_api import expect

from support.dashboard import assert_accessible
from support.local_runs import python_job
from support.waiting import until

LONG = """
import os
rank = int(os.environ["RANK"])
print("\\n".join(f"sample {number:06} of rank {rank}" for number in range(50_000)))
"""

MIXED = r"""
import os
if os.environ["RANK"] == "0":
    print("\x1b[1;32mready\x1b[0m to \x1b[38;2;250;20;20mtrain\x1b[0m \x1b]0;a title\x07\x1b[2Know")
    print("\x1b[30;40mblack on black\x1b[0m \x1b[33myellow \x1b[34mblue \x1b[35mmagenta \x1b[36mcyan")
    for epoch in range(2):
        for done in (10, 50, 100):
            print(f"\rtrain: {done - 5}%|#|\rtrain: {done}%|{'#' * (done // 10):10}| pass {epoch}")
    print("<script>alert(1)</script> costs $5 (a+b)")
    print("x" * 5000 + " the far end")
else:
    print("WARNING the disk is slow")
    print("ERROR shard 7 is missing")
"""

LIVE = """
import os, pathlib, sys, time
for batch in range(4):
    while not pathlib.Path(sys.argv[1], str(batch)).exists():
        time.sleep(0.05)
    print("\\n".join(f"batch {batch} line {number}" for number in range(100)))
time.sleep(600)
"""


@pytest.fixture(scope="module")
def mixed(dashboard):
    run = dashboard.client.submit(python_job(MIXED, name="mixed"))
    run.wait(timeout=120)
    return run


def lines(page):
    return page.get_by_role("log").locator(".mf-text")


def exported(page, what):
    page.get_by_role("button", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("menuitem", name=what).click()
    return download.value.path().read_text()


def test_colours_progress_bars_and_markup_are_shown_sanely(page, mixed):
    page.goto(f"/ns/local/runs/{mixed.id}/logs")

    log = page.get_by_role("log")
    expect(lines(page).filter(has_text="ready")).to_have_text("ready to train now")
    expect(log.locator("b.mf-ansi-green")).to_have_text("ready")
    expect(log.locator(".mf-ansi-red")).to_have_text("train")
    expect(page.get_by_role("progressbar")).to_have_count(0)
    expect(log).to_contain_text("<script>alert(1)</script>")
    bars = lines(page).filter(has_text="%|")
    expect(bars).to_have_text([f"train: 100%|##########| pass {epoch}" for epoch in range(2)])
    assert_accessible(page)

    page.get_by_label("Fold progress bars").uncheck()
    expect(bars).to_have_count(6)
    log.get_by_role("button", name="Show 3,012 more characters").click()
    expect(log).to_contain_text("the far end")


@pytest.mark.thorough
def test_filters_live_in_the_address_and_apply_to_an_export(page, mixed):
    page.goto(f"/ns/local/runs/{mixed.id}/logs")

    page.get_by_label("Ranks").fill("9")
    expect(page.get_by_role("alert")).to_have_text("The last rank is 1.")
    page.get_by_label("Ranks").fill("rank 1 - 1,")
    page.get_by_role("button", name="Severity").click()
    page.get_by_role("option", name="Warnings and errors").click()
    page.reload()
    expect(lines(page)).to_have_text(["WARNING the disk is slow", "ERROR shard 7 is missing"])

    shown = json.loads(exported(page, "Shown lines as JSON"))
    assert [(line["rank"], line["severity"]) for line in shown] == [(1, "warning"), (1, "error")]
    assert re.fullmatch(r"(\S+Z \[rank 1\] [A-Z]+ .*\n){2}", exported(page, "Shown lines as text"))
    assert len(json.loads(exported(page, "Whole log as JSON"))) == len(list(mixed.logs()))
    assert "[rank 0] ready to train now\n" in exported(page, "Whole log as text")

    page.get_by_label("Ranks").fill("0")
    page.get_by_role("button", name="Clear the filters").click()
    search = page.get_by_label("Search the log")
    search.press_sequentially("$5 )")
    search.press("ArrowLeft")
    page.keyboard.type("(A+B")
    expect(page.locator("mark")).to_have_text("$5 (a+b)")
    page.get_by_label("Only matching lines").check()
    expect(lines(page)).to_have_count(1)
    assert_accessible(page)


@pytest.mark.thorough
def test_a_long_log_draws_few_lines_and_any_can_be_found(page, dashboard):
    run = dashboard.client.submit(python_job(LONG, name="long"))
    run.wait(timeout=120)
    held = []
    page.route(re.compile(r"/logs\?limit="), lambda route: held.append(route))  # The first page of the whole log.
    page.goto(f"/ns/local/runs/{run.id}/logs")

    expect(page.get_by_text("end outcome=succeeded")).to_be_in_viewport()
    expect(page.get_by_text("the last 500 lines")).to_be_visible()
    page.get_by_role("log").press("Home")
    first = page.get_by_text([line.text for line in run.logs()][-500])
    expect(first).to_be_in_viewport()
    until(lambda: page.title() and held, "the page to ask for the rest")
    held[0].continue_()

    expect(page.get_by_text(f"{sum(1 for _ in run.logs()):,} lines")).to_be_visible(timeout=180_000)
    expect(first).to_be_in_viewport()
    assert lines(page).count() < 100

    search, current = page.get_by_label("Search the log"), page.get_by_role("log").locator("[aria-current]")
    search.fill("sample 031415")
    expect(page.get_by_text("1 / 2")).to_be_visible()
    expect(current).to_be_in_viewport()
    expect(current).to_contain_text("sample 031415")


@pytest.mark.thorough
def test_following_pauses_on_a_scroll_and_loses_no_line_in_an_outage(page, dashboard, tmp_path):
    run = dashboard.client.submit(python_job(LIVE, str(tmp_path), name="live", workers=1))
    page.goto(f"/ns/local/runs/{run.id}/logs?rank=0")
    log, follow = page.get_by_role("log"), page.get_by_role("switch", name="Follow")
    for batch in range(2):
        (tmp_path / str(batch)).touch()
        expect(log.get_by_text(f"batch {batch} line 99")).to_be_in_viewport()

    log.hover()
    page.mouse.wheel(0, -1000)
    expect(follow).not_to_be_checked()
    expect(log.get_by_text("batch 1 line 40")).to_be_in_viewport()
    (tmp_path / "2").touch()
    expect(page.get_by_text(re.compile(r"300 of \d+ lines"))).to_be_visible()
    expect(log.get_by_text("batch 1 line 40")).to_be_in_viewport()

    log.press("End")
    expect(follow).to_be_checked()
    page.context.set_offline(True)
    expect(page.get_by_text("Connection lost")).to_be_visible()
    (tmp_path / "3").touch()
    expect(log.get_by_text("batch 2 line 99")).to_be_in_viewport()
    page.context.set_offline(False)
    expect(log.get_by_text("batch 3 line 99")).to_be_in_viewport()
    shown = [line["text"] for line in json.loads(exported(page, "Shown lines as JSON"))]
    assert shown == [f"batch {batch} line {number}" for batch in range(4) for number in range(100)]
