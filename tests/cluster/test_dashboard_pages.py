"""What the dashboard's pages show only on a cluster: quota, queues, other tools' jobs and a viewer's rights."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from support.cluster_runs import FOR_EVER, NO_WORKSPACE, PATIENCE, shell_job
from support.dashboard import assert_accessible, chromium
from support.user_manifests import mpi_job
from support.web_api import served

WAIT = {"timeout": PATIENCE * 1000}


@contextmanager
def signed_in(browser, kubeconfig, folder):
    with served(folder, "ui", "--no-browser", env={"KUBECONFIG": str(kubeconfig)}) as api, browser.new_page() as page:
        page.set_viewport_size({"width": 1440, "height": 900})
        page.set_default_timeout(WAIT["timeout"])
        page.goto(f"{api.url}/?token={api.token}")
        yield page


@pytest.mark.thorough
def test_a_user_submits_a_run_that_waits_and_a_viewer_only_watches_it(cluster, tmp_path):
    team = cluster.new_space(gpus=4, config=NO_WORKSPACE)
    if not team.queue:
        pytest.skip("This cluster has no Kueue.")
    first = team.client().submit(shell_job(team, "first", FOR_EVER, resources={"gpus": 3}))
    team.apply(mpi_job(team.image, "pass", runPolicy={"suspend": True}))

    with chromium() as browser:
        with signed_in(browser, team.account("cluster-admin", everywhere=True), tmp_path) as page:
            expect(page.get_by_role("row").filter(has_text=first.id)).to_contain_text("1/1 running3 GPUs", **WAIT)
            page.get_by_role("button", name=f"Actions for {first.id}").click()
            page.get_by_role("menuitem", name="Clone and modify").click()
            page.get_by_role("textbox", name="Name").fill("second")
            page.get_by_role("button", name="Resources").click()
            expect(page.get_by_text(re.compile("asks for 3 GPUs; 1 is free"))).to_be_visible(**WAIT)
            page.get_by_role("button", name="Skip to the review").click()
            page.get_by_role("button", name="Submit").click()
            page.wait_for_url("**/runs/second-*")

            page.get_by_role("button", name=f"Namespace: {team.namespace}").click()
            page.get_by_role("option", name="All namespaces").click()
            expect(page.get_by_role("row").filter(has_text=first.id)).to_contain_text(team.namespace, **WAIT)

        with signed_in(browser, team.account("mpiflow-viewer"), tmp_path) as page:
            rows = page.get_by_role("row")
            expect(rows.filter(has_text="second-")).to_contain_text(re.compile("Queued.*quota.*0/1 running"), **WAIT)
            expect(rows.filter(has_text="MPIJob")).to_contain_text("0/2 running", **WAIT)
            assert_accessible(page)
            expect(page.get_by_role("link", name="Create run")).to_have_count(0)
            expect(page.get_by_role("button", name="Actions for")).to_have_count(0)
            page.goto(page.url.replace(team.namespace, "kube-system"))
            expect(page.get_by_role("heading", name="You do not have access")).to_be_visible(**WAIT)
