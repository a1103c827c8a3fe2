"""The usage page, on records of past runs, and the wizard's cost."""

import re

import pytest
from playwright.sync_api import expect

from support.dashboard import assert_accessible
from support.usage import ago, past_run, store

pytestmark = pytest.mark.thorough

USAGE = "**/api/v1/namespaces/local/usage?*"
ROBOT = "system:serviceaccount:a-namespace-with-a-long-name:pipeline-runner"


@pytest.fixture(scope="module", autouse=True)
def runs(dashboard):
    store(
        dashboard.home,
        past_run("a", ago(days=2), *["training"] * 9, "redone", gpus=64, scheduling={"queue": "research"}),
        past_run("b", ago(days=3), "training", "hung", "training", gpus=128, user=ROBOT),
        past_run("c", ago(days=20), "redone", gpus=32, user="=<b>zoë</b>"),
    )
    (dashboard.home / "site.yaml").write_text("gpu_prices: 2.5\ncurrency: EUR")


def cells(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("rowheader", name=name, exact=True)).get_by_role("cell")


def choose(page, menu, option):
    page.get_by_role("button", name=menu).click()
    page.get_by_role("option", name=option).click()


def test_the_figures_follow_the_filters_in_the_address_and_download_as_shown(page):
    page.goto("/")
    page.get_by_role("navigation", name="Main").get_by_role("link", name="Usage").click()

    expect(cells(page, "alice")).to_have_text(["640.00", "576.00", "64.00", "10%", "1,600.00 EUR", "160.00 EUR"])
    expect(page.get_by_role("rowheader")).to_have_text(["alice", ROBOT, "=<b>zoë</b>", "Total"])
    assert_accessible(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    text = download.value.path().read_text()
    assert re.fullmatch(r"usage-local-by-user-\d{8}-\d{8}\.csv", download.value.suggested_filename)
    assert (text.partition(",")[0], text.splitlines()[3].split(",")[:2]) == (
        "\ufeffuser",
        ["'=<b>zoë</b>", "32.000000"],
    )

    choose(page, "Group by", "Queue")
    expect(page.get_by_role("rowheader")).to_have_text(["research", "None", "Total"])
    choose(page, "Period", "Last 7 days")
    expect(page).to_have_url(re.compile(r"/usage\?by=queue&since=7d$"))
    page.reload()
    expect(cells(page, "Total").first).to_have_text("1,024.00")
    page.go_back()
    expect(cells(page, "Total").first).to_have_text("1,056.00")


def test_the_page_says_when_it_is_loading_empty_forbidden_or_wrongly_addressed(page):
    held = []
    page.route(USAGE, lambda route: held.append(route))
    with page.expect_request(USAGE):
        page.goto("/ns/local/usage")
    expect(page.get_by_role("progressbar", name="Loading usage")).to_be_visible()
    while not held:
        page.wait_for_timeout(50)
    held[0].fulfill(status=403, json={"error": {"code": "forbidden", "message": "Ask an admin.", "problems": []}})
    expect(page.get_by_role("heading", name="You do not have access")).to_be_visible()
    expect(page.get_by_role("button", name="Download CSV")).to_be_disabled()
    assert_accessible(page)
    page.unroute(USAGE)

    page.goto("/ns/local/usage?since=soon")
    expect(page.get_by_text("since cannot be 'soon'")).to_be_visible()
    choose(page, "Period", "Last 24 hours")
    expect(page.get_by_role("heading", name="No GPU was used")).to_be_visible()
    assert_accessible(page)


def test_the_wizard_shows_the_cost_of_an_hour_beside_the_gpus(page):
    page.goto("/ns/local/create?from=a")
    page.get_by_role("navigation", name="Steps").get_by_role("button", name="Resources").click()
    gpus = page.get_by_role("textbox", name="GPUs per worker", exact=True)

    gpus.fill("4")

    expect(gpus).to_have_accessible_description(re.compile(r"It costs 10\.00 EUR an hour"))
