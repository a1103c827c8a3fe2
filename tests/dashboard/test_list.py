"""The list and the shell around it, with real local runs. What only a cluster has is put into the server's replies."""

import re

import pytest
from playwright.sync_api import expect

from mpiflow import MPIJob
from support.dashboard import Dashboard, assert_accessible, copy_run
from support.waiting import until

RUNS = "**/api/v1/namespaces/local/runs"
MARKUP = "<img src=x onerror=alert(1)>"


def submit(dashboard, name, command, **fields):
    return dashboard.client.submit(MPIJob.from_dict({"name": name, "command": command, **fields}))


@pytest.fixture(scope="module")
def runs(dashboard):
    """A good run with 24 copies, and a failed one."""
    good = submit(dashboard, "good", "true")
    bad = submit(dashboard, "bad", ["python", "-c", f"raise ValueError('{MARKUP}')"])
    until(lambda: good.status().phase.final and bad.status().phase.final, "both runs to end")
    return good.id, bad.id, [copy_run(good, dashboard.home, f"copy-{number}") for number in range(24)]


def row(page, run):
    return page.get_by_role("row").filter(has=page.get_by_role("checkbox", name=f"Select {run}", exact=True))


def names(page):
    return page.get_by_role("table").get_by_role("link")


def change_replies(page, pattern, change):
    page.route(pattern, lambda route: route.fulfill(json=change(route.fetch().json())))


@pytest.fixture(autouse=True)
def no_request_outlives_its_test(page):
    yield
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.thorough
def test_a_new_user_is_told_to_sign_in_and_then_finds_an_empty_list(browser, tmp_path):
    with Dashboard(tmp_path) as fresh, browser.new_context() as context:
        page = context.new_page()
        page.goto(fresh.url)
        expect(page.get_by_role("heading", name="You are signed out")).to_be_visible()
        expect(page.get_by_role("main")).to_contain_text("mpiflow ui")

        page.goto(f"{fresh.url}/?token={fresh.token}")
        expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
        expect(page).to_have_url(f"{fresh.url}/ns/local/runs")
        expect(page.get_by_role("link", name="Create run")).to_be_visible()
        assert_accessible(page)
        assert context.cookies() == []

        page = context.new_page()
        page.goto(fresh.url)
        expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()

        fresh.stop()
        expect(page.get_by_text("Connection lost")).to_be_visible()
        fresh.start()  # With a new token.
        expect(page.get_by_text("You are signed out")).to_be_visible()
        context.new_page().goto(f"{fresh.url}/?token={fresh.token}")
        expect(page.get_by_text("You are signed out")).to_be_hidden()


def test_search_filters_order_and_page_are_in_the_address(page, runs):
    _, bad, copies = runs
    page.goto("/ns/local/runs?page=99&sort=nonsense")
    expect(names(page)).to_have_count(6)

    page.get_by_role("textbox", name="Search runs").press_sequentially("copy")
    page.get_by_role("button", name="Name").click()
    expect(names(page)).to_have_text(copies[:20])
    page.get_by_role("button", name="Go to next page").click()
    expect(page).to_have_url("/ns/local/runs?q=copy&sort=name&order=asc&page=2")
    page.reload()
    expect(names(page)).to_have_text(copies[20:])

    page.get_by_role("button", name="Failed 0").click()
    page.get_by_role("button", name="Clear the filters").click()
    page.get_by_role("button", name="Failed 1").click()
    expect(names(page)).to_have_text([bad])
    expect(row(page, bad)).to_contain_text(MARKUP)
    assert_accessible(page)


@pytest.mark.thorough
def test_live_runs_appear_by_themselves_and_several_are_cancelled_and_deleted(page, dashboard, runs):
    good = runs[0]
    page.goto("/ns/local/runs?sort=name")
    expect(row(page, good)).to_be_visible()
    live = [submit(dashboard, "live", "sleep 600", workers=2) for _ in range(2)]
    for run in live:
        expect(row(page, run.id)).to_contain_text("2/2 running")
        row(page, run.id).get_by_role("checkbox").check()
    row(page, good).get_by_role("checkbox").check()
    expect(page.get_by_role("link", name="Compare")).to_have_attribute("href", re.compile(f"compare\\?runs=.*,{good}$"))
    assert_accessible(page)

    page.get_by_role("button", name="Cancel 2 runs").click()
    assert_accessible(page)
    page.get_by_role("dialog").get_by_role("button", name="Cancel 2 runs").click()
    for run in live:
        expect(row(page, run.id)).to_contain_text("Cancelled")
        assert run.status().phase == "Cancelled"

    # The good run is still ticked, and the search hides it.
    page.get_by_role("textbox", name="Search runs").fill("live")
    expect(names(page)).to_have_count(2)
    page.get_by_role("checkbox", name="Select this page").check()
    page.get_by_role("button", name="Delete 2 runs").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete 2 runs").click()
    expect(page.get_by_role("heading", name="No run matches")).to_be_visible()
    assert {status.run for status in dashboard.client.list()} == {good, runs[1], *runs[2]}


@pytest.mark.thorough
def test_keep_spares_the_runs_whose_turn_has_not_come(page, runs):
    asked = []
    page.route(f"{RUNS}/*", lambda route: asked.append(route))
    page.goto("/ns/local/runs")
    page.get_by_role("checkbox", name="Select this page").check()
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    until(lambda: page.wait_for_timeout(50) or len(asked) == 3, "the first requests")

    page.get_by_role("button", name="Keep").click()
    for route in asked.copy():
        route.fulfill(status=204)

    for _ in range(2):
        page.wait_for_event("response", lambda response: response.url.endswith("/runs"))
    assert len(asked) == 3


@pytest.mark.thorough
def test_the_keyboard_alone_retries_a_run(page, dashboard, runs):
    bad = runs[1]
    page.goto("/ns/local/runs?status=failed")
    actions = page.get_by_role("button", name=f"Actions for {bad}")
    actions.wait_for()
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to content")).to_be_focused()
    page.keyboard.press("Enter")
    for _ in range(40):
        if not actions.evaluate("button => button === document.activeElement"):
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("menuitem", name="Retry")).to_be_focused()
    with page.expect_response("**/retry"):
        page.keyboard.press("Enter")

    run = dashboard.client.get(bad)
    until(lambda: (status := run.status()).attempt == 2 and status.phase.final, "a second attempt to end")


@pytest.mark.thorough
def test_a_lost_connection_keeps_the_list_and_recovers(page, runs):
    page.goto("/ns/local/runs")
    expect(names(page)).to_have_count(20)
    page.context.set_offline(True)
    expect(page.get_by_text("Connection lost")).to_be_visible()
    expect(names(page)).to_have_count(20)
    page.context.set_offline(False)
    expect(page.get_by_text("Connection lost")).to_be_hidden()

    page.route(RUNS, lambda route: route.fulfill(status=502, body="<h1>Bad gateway</h1>"))
    page.reload()
    expect(page.get_by_role("heading", name="Disconnected")).to_be_visible()
    page.unroute(RUNS)
    expect(names(page)).to_have_count(20)


@pytest.mark.thorough
def test_a_viewer_sees_no_write_action_and_a_stranger_no_run(page, runs):
    rights = "**/permissions"
    change_replies(page, rights, lambda all_of: {right: right in ("read", "logs") for right in all_of})
    with page.expect_response(rights):
        page.goto("/ns/local/runs")
    page.get_by_role("checkbox", name="Select this page").check()
    expect(page.get_by_text("20 selected")).to_be_visible()
    expect(page.get_by_role("link", name="Create run")).to_have_count(0)
    expect(page.get_by_role("button", name=re.compile("^(Actions for|Delete|Cancel )"))).to_have_count(0)

    refusal = {"error": {"code": "forbidden", "message": "You may not list runs here.", "problems": []}}
    page.route(RUNS, lambda route: route.fulfill(status=403, json=refusal))
    expect(page.get_by_role("heading", name="You do not have access")).to_be_visible()
    expect(page.get_by_role("table")).to_have_count(0)

    page.goto("/ns/local/create")
    expect(page.get_by_text("You may not create runs in local")).to_be_visible()


@pytest.mark.thorough
def test_an_admin_sees_all_namespaces_with_other_jobs_and_why_they_wait(page, dashboard, runs):
    ours = page.request.get(f"/api/v1/namespaces/local/runs?token={dashboard.token}").json()
    waiting = {"phase": "Queued", "ended": None, "detail": "Insufficient quota", "queue": "a100", "workers": 8}
    theirs = [
        ours["items"][0] | waiting | {"kind": "TrainJob", "namespace": "team-b", "run": "theirs", "gpus": 64},
        ours["items"][0] | {"kind": "MPIJob", "namespace": "team-b", "run": "older"},
    ]
    change_replies(page, "**/session", lambda session: session | {"mode": "cluster"})
    change_replies(page, "**/namespaces", lambda _: {"items": ["local", "team-b"], "all": True})
    page.route("**/api/v1/runs", lambda route: route.fulfill(json=ours | {"items": [*theirs, *ours["items"]]}))
    page.goto("/")

    page.get_by_role("button", name="Namespace: local").click()
    expect(page.get_by_role("option")).to_have_text(["All namespaces", "local", "team-b"])
    assert_accessible(page)
    page.get_by_role("option", name="All namespaces").click()
    expect(page.get_by_text("1 waiting for 64 GPUs.")).to_be_visible()
    page.get_by_role("button", name="Type: All").click()
    page.get_by_role("option", name="TrainJob").click()

    expect(page).to_have_url("/ns/_all/runs?type=TrainJob")
    expect(page.get_by_role("row")).to_have_count(2)
    expect(row(page, "theirs")).to_contain_text(
        re.compile("team-b · TrainJob.*Insufficient quota0/8 running64 GPUsa100")
    )
    expect(names(page)).to_have_count(0)


@pytest.mark.thorough
def test_a_chosen_theme_outlasts_a_reload(page):
    page.goto("/no/such/page")
    page.get_by_role("button", name="Theme").click()
    page.get_by_role("option", name="Dark").click()
    page.reload()
    expect(page.get_by_role("heading", name="There is no such page")).to_be_visible()
    expect(page.locator("html")).to_have_class("pf-v6-theme-dark")
