"""A run's page, with real local runs."""

import json
import re
import shutil
import tarfile
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from support.dashboard import assert_accessible, copy_run
from support.local_runs import failure_of, python_job

MARKUP = "<img src=x onerror=alert(1)>"

TRAINING = f"""
import json, os, pathlib, signal, time

rank, gates = int(os.environ["RANK"]), pathlib.Path(os.environ["GATES"])
resumed = os.environ.get("MPIFLOW_RESUME_FROM")

def report(steps, value=None):
    for step in steps:
        print(json.dumps({{"step": step, "loss": value or 8 / step, "accuracy": step / 100}}))

def wait_for(gate):
    while not (gates / gate).exists():
        time.sleep(0.05)

if rank == 0 and not resumed:
    report(range(1, 11))
    save = pathlib.Path(os.environ["MPIFLOW_CHECKPOINTS"], "step-10")
    save.mkdir()
    (save / "weights").write_text("ten steps")
    (save / "_SUCCESS").touch()
    report(range(11, 17))
    (gates / "saved").touch()
    time.sleep(600)
elif not resumed:
    wait_for("saved")
    for number in range(200):
        print("reading shard", number)
    if os.environ["FAULT"] == "kill":
        wait_for("kill")
        os.kill(os.getpid(), signal.SIGKILL)
    raise ValueError("bad label {MARKUP}")
elif rank == 0:
    report(range(11, 21))
    wait_for("diverge")
    report([21], float("nan"))
    wait_for("end")
    pathlib.Path(os.environ["MPIFLOW_OUTPUT"], "model.bin").write_text("trained")
else:
    wait_for("end")
"""


def train(dashboard, name, fault):
    """Rank 1 meets a fault after step 16, and the ranks resume from step 10. Gives the run and a folder of gates."""
    gates = dashboard.folder / name
    gates.mkdir()
    env = {"GATES": str(gates), "FAULT": fault, "API_TOKEN": "hunter2-secret"}
    job = python_job(TRAINING, name=name, env=env, checkpoints={"to": str(gates / "store")}, grace_period="1s")
    return dashboard.client.submit(job), gates


@pytest.fixture(scope="module")
def failed(dashboard):
    run, _ = train(dashboard, "failed", "raise")
    failure_of(run)
    return run


def open_tab(page, title):
    link = page.get_by_role("navigation", name="Parts of the run").get_by_role("link", name=title)
    link.click()
    expect(link).to_have_attribute("aria-current", "page")


def verdict(page):
    return page.get_by_role("region", name="Verdict")


def test_a_failure_leads_with_its_cause_and_links_to_the_failing_line(page, failed):
    page.goto(f"/ns/local/runs/{failed.id}")

    card, diagnosis = verdict(page), failed.status().diagnosis
    expect(card.get_by_role("heading")).to_contain_text(f"ValueError: bad label {MARKUP}")
    expect(card.get_by_role("link", name="Rank 1 on worker 1")).to_be_visible()
    expect(card.locator("pre")).to_have_text("\n".join(diagnosis.evidence))
    expect(card).to_contain_text("the log has the whole output. To go on from step-10, use Retry, or a new job")
    expect(card.get_by_role("link", name="step-10")).to_be_visible()
    expect(card.get_by_role("link", name="Clone and modify")).to_have_attribute(
        "href", f"/ns/local/create?from={failed.id}"
    )
    expect(page.get_by_role("region", name="Last output of rank 1")).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    assert_accessible(page)

    card.get_by_role("link", name="View logs").press("Enter")
    line = page.get_by_role("log").locator("[aria-current]")
    expect(line).to_contain_text(re.compile(r"rank 1.*ValueError: bad label"))
    expect(line).to_be_in_viewport()
    assert_accessible(page)


@pytest.mark.thorough
def test_a_checkpoint_downloads_and_the_job_hides_what_may_be_secret(page, failed):
    page.goto(f"/ns/local/runs/{failed.id}/checkpoints")

    with page.expect_download() as download:
        page.get_by_role("button", name="Download step-10").click()
    with tarfile.open(download.value.path()) as archive:
        weights = next(member for member in archive if member.name.endswith("weights"))
        assert archive.extractfile(weights).read() == b"ten steps"
    assert_accessible(page)

    open_tab(page, "Configuration")
    expect(page.get_by_role("region", name="Job file")).to_contain_text("API_TOKEN: <hidden>")
    assert "hunter2" not in page.content()
    assert_accessible(page)


@pytest.mark.thorough
def test_a_registered_model_shows_its_version(page, dashboard, registry, tmp_path):
    program = "import os; print(1, file=open(os.environ['MPIFLOW_OUTPUT'] + '/w', 'w'))"
    run = dashboard.client.submit(python_job(program, workers=1, checkpoints=str(tmp_path)))
    done = run.register(**registry.field)

    page.goto(f"/ns/local/runs/{run.id}")

    expect(verdict(page)).to_contain_text(f"Version {run.id} of {registry.name} in {registry.url}")
    expect(verdict(page)).to_contain_text(done.reference)
    assert_accessible(page)


@pytest.mark.thorough
def test_a_download_that_fails_says_why_and_gives_the_command(page, dashboard):
    run = dashboard.client.submit(
        python_job("import os; print(1, file=open(os.environ['MPIFLOW_OUTPUT'] + '/w', 'w'))")
    )
    shutil.rmtree(run.wait(timeout=120).model)
    page.goto(f"/ns/local/runs/{run.id}/checkpoints")

    page.get_by_role("button", name="Download model").click()

    expect(page.get_by_text("It was pruned, deleted or replaced")).to_be_visible()
    command = page.get_by_role("textbox", name="Command that fetches model")
    expect(command).to_have_value(f"mpiflow download {run.id} {run.id}-model --local")
    assert_accessible(page)


@pytest.mark.thorough
def test_a_live_run_shows_its_restart_its_stacks_and_a_loss_that_diverges(page, dashboard):
    run, gates = train(dashboard, "live", "kill")
    page.goto(f"/ns/local/runs/{run.id}")
    expect(verdict(page)).to_contain_text("Running, with no sign of trouble")
    expect(page.get_by_role("figure", name="loss")).to_contain_text("at step 16")

    (gates / "kill").touch()
    expect(verdict(page)).to_contain_text(re.compile("Running again.*It restarted .* ago: rank 1 .* was killed"))
    expect(page.get_by_role("table", name="Attempts")).to_contain_text(
        "Restarted in place: 1 \N{MULTIPLICATION SIGN} killed"
    )
    expect(page.get_by_role("list", name="Time spent")).to_contain_text(re.compile(r"Goodput \d+%.*Restarting"))

    open_tab(page, "Metrics")
    chart = page.get_by_role("slider", name="Chart of loss")
    expect(chart).to_have_attribute("aria-valuetext", "from 8 to 0.4, with 1 restart")
    chart.press("Home")
    for _ in range(10):
        chart.press("ArrowRight")
    expect(chart).to_have_attribute("aria-valuetext", "step 11: 0.72727")
    expect(chart).to_contain_text("Restarted here: rank 1 on worker 1 was killed")
    (gates / "diverge").touch()
    expect(page.get_by_role("row", name="loss")).to_contain_text("not finite")
    page.get_by_text("Log scale").click()
    page.get_by_role("button", name="Against").click()
    page.get_by_role("option", name="time").click()
    expect(chart).to_contain_text("time since the first value")
    assert "NaN" not in chart.inner_html()
    assert_accessible(page)

    open_tab(page, "Stacks")
    page.get_by_role("button", name="Take stacks").click()
    expect(page.locator("pre").first).to_contain_text("in wait_for")
    assert_accessible(page)

    open_tab(page, "Events")
    page.get_by_text("Only warnings").click()
    expect(page.get_by_role("row", name="rank 1 on worker 1 was killed")).to_be_visible()
    expect(page.get_by_role("row", name="Running")).to_have_count(0)
    assert_accessible(page)

    open_tab(page, "Overview")
    expect(verdict(page)).to_contain_text(re.compile("needs a look.*loss is NaN or infinite since step 21"))
    assert_accessible(page)

    def an_hour_on(route):
        view = route.fetch().json()
        route.fulfill(json=view | {"now": (datetime.now(UTC) + timedelta(hours=1)).isoformat()})

    page.route(f"**/api/**/runs/{run.id}", an_hour_on)
    expect(verdict(page)).to_contain_text("Nothing has been printed for 1h")
    expect(verdict(page)).not_to_contain_text("It restarted")
    page.unroute_all(behavior="wait")
    page.get_by_role("button", name="Cancel run").click()
    page.get_by_role("dialog").get_by_role("button", name="Cancel run").click()
    expect(verdict(page)).to_contain_text("Cancelled in the dashboard")
    assert run.status().phase == "Cancelled"


@pytest.mark.thorough
def test_the_grid_of_256_workers_fits_and_opens_on_the_one_at_fault(page, dashboard, failed):
    """So many are too slow to run, so they are written into the record of a real run."""
    path = dashboard.home / "runs" / copy_run(failed, dashboard.home, "wide") / "record.json"
    record = json.loads(path.read_text())
    record["job"]["workers"] = 256
    attempt = record["attempts"][-1]
    attempt["workers"] = [{"index": n, "state": "running", "name": f"pod-{n}", "node": f"gpu-{n}"} for n in range(256)]
    attempt["workers"][200] |= {"state": "lost", "reason": "Evicted"}
    attempt["diagnosis"] |= {"worker": 137, "rank": 137}
    path.write_text(json.dumps(record))

    page.goto("/ns/local/runs/wide/workers")

    expect(page.get_by_role("list", name="Workers by state").get_by_role("listitem")).to_have_text(
        ["1 failed first", "1 lost", "254 ended"]
    )
    expect(page.get_by_role("region", name="Worker 137")).to_contain_text("gpu-137")
    expect(page.get_by_role("row", name="Lost: Evicted")).to_contain_text("pod-200")
    expect(page.get_by_role("radiogroup")).to_be_in_viewport(ratio=1)
    assert_accessible(page)
    start = page.get_by_role("radio", name="Worker 137:")
    start.press("ArrowRight")
    expect(page.get_by_role("region", name="Worker 138")).to_be_visible()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowDown")
    expect(start).not_to_be_checked()
    above, below = start.bounding_box(), page.get_by_role("radio", checked=True).bounding_box()
    assert below["x"] == pytest.approx(above["x"], abs=1)
    assert below["y"] > above["y"]


@pytest.mark.thorough
def test_a_run_that_never_started_explains_each_empty_tab(page, dashboard):
    run = dashboard.client.submit(python_job("", name="unstaged", dataset=f"{dashboard.url}/assets/missing.csv"))
    failure_of(run)
    page.goto(f"/ns/local/runs/{run.id}")

    expect(verdict(page)).to_contain_text(re.compile("could not be staged.*missing.csv.*No checkpoint"))
    for tab, text in {
        "Logs": "Nothing was printed",
        "Metrics": "This run reported no metrics",
        "Workers": "No workers to show",
        "Checkpoints": "This run left no checkpoint or model",
    }.items():
        open_tab(page, tab)
        expect(page.get_by_role("heading", name=text)).to_be_visible()


@pytest.mark.thorough
def test_a_viewer_is_offered_no_write(page, failed):
    """A local server allows everything. The cluster's tests cover a real viewer."""

    def viewer(route):
        route.fulfill(json=dict.fromkeys(route.fetch().json(), False) | {"read": True, "logs": True})

    page.route("**/permissions", viewer)
    page.goto(f"/ns/local/runs/{failed.id}")

    expect(verdict(page).get_by_role("link", name="View logs")).to_be_visible()
    expect(page.get_by_text(re.compile("^(Retry|Clone and modify)$"))).to_have_count(0)
    page.get_by_role("button", name="Actions").click()
    expect(page.get_by_role("menuitem")).to_have_text(["Compare with…", "Download the report"])


@pytest.mark.thorough
def test_a_missing_run_and_forbidden_logs_say_so(page, failed):
    page.goto("/ns/local/runs/no-such-run")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()

    refusal = {"error": {"code": "forbidden", "message": "You may not read logs.", "problems": []}}
    page.route("**/api/**/logs?*", lambda route: route.fulfill(status=403, json=refusal))
    page.goto(f"/ns/local/runs/{failed.id}/logs")
    expect(page.get_by_text("You may not read logs.")).to_be_visible()


@pytest.mark.thorough
def test_retry_refuses_a_bad_change_and_resumes_with_a_good_one(page, dashboard):
    run, gates = train(dashboard, "retried", "raise")
    (gates / "diverge").touch()
    (gates / "end").touch()
    page.goto(f"/ns/local/runs/{run.id}")
    verdict(page).get_by_role("button", name="Retry").click()

    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("from the checkpoint step-10")
    dialog.get_by_label("Changes").fill("workers=3")
    dialog.get_by_role("button", name="Retry run").click()
    expect(dialog).to_contain_text("A retry cannot change workers")
    assert_accessible(page)
    dialog.get_by_label("Changes").fill(" timeout: 8h\r\n\n")
    dialog.get_by_role("button", name="Retry run").dblclick()

    expect(verdict(page)).to_contain_text("Succeeded, but check the result")
    assert (run.status().attempt, run.record().job.timeout.total_seconds()) == (2, 8 * 3600)
    attempts = page.get_by_role("table", name="Attempts").get_by_role("row")
    expect(attempts).to_contain_text(["Outcome", "Succeeded", "ValueError"])
    assert_accessible(page)
    attempts.get_by_role("link", name="Attempt 2").click()
    expect(page.get_by_role("log")).to_contain_text("resume checkpoint=step-10")
    expect(page.get_by_role("log")).not_to_contain_text("ValueError")
    open_tab(page, "Checkpoints")
    expect(page.get_by_role("region", name="Model").get_by_role("button", name="Download")).to_be_visible()

    page.get_by_role("button", name="Actions").click()
    page.get_by_role("menuitem", name="Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete run").click()
    expect(page).to_have_url(re.compile("/ns/local/runs$"))
    assert run.id not in [status.run for status in dashboard.client.list()]
