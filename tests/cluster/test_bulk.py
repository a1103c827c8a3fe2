"""Listing, comparing, cancelling and deleting many runs on the cluster, and the link in a chat's message."""

import json
import os

import pytest

from cluster.harness.host import NODE_IP
from mpiflow import Selection
from mpiflow.errors import Conflict
from support.cluster_runs import NO_NODE, NO_WORKSPACE, mpiflow, shell_job, success_of
from support.downloads import TRAIN
from support.needs import missing
from support.side_by_side import side_by_side, started  # noqa: F401
from support.webhooks import receiver

pytestmark = pytest.mark.thorough


@side_by_side
def test_runs_are_listed_cancelled_and_deleted_by_their_labels(cluster):
    space = cluster.new_space(config=NO_WORKSPACE)
    client = space.client()
    one, two, spared = (
        client.submit(shell_job(space, "bulk", f"train --lr {rate}", scheduling=NO_NODE, labels={"sweep": sweep}))
        for rate, sweep in (("0.1", "a"), ("0.2", "a"), ("0.3", "b"))
    )

    listed = json.loads(mpiflow(space, "list", "-l", "sweep=a", "--owner", "me", "--sort", "lr", "-o", "json").stdout)
    assert [(each["run"], each["parameters"]) for each in listed] == [
        (one.id, {"--lr": "0.1"}),
        (two.id, {"--lr": "0.2"}),
    ]
    assert "0.3" in mpiflow(space, "compare", one.id, spared.id).stdout

    stale = one.record().revision
    assert mpiflow(space, "cancel", "-l", "sweep=a", "--yes").stdout.count(": Cancelled") == 2
    with pytest.raises(Conflict):
        client.backend.delete(one.id, stale)
    assert [each.error.code for each in Selection(space.viewer(), labels="sweep=a").delete()] == ["read-only"] * 2

    selection = Selection(client, labels="sweep=a")
    client.retry(two.id)
    assert {each.run: each.result or each.error.code for each in selection.delete()} == {
        one.id: "Deleted",
        two.id: "run-changed",
    }
    assert mpiflow(space, "delete", "-l", "sweep=a", "--phase", "live", "--yes").stdout == f"{two.id}: Deleted\n"
    assert [status.run for status in client.list(phase="live")] == [spared.id]
    spared.delete()


@side_by_side
def test_a_message_links_to_the_sites_dashboard_and_the_model_is_verified_on_the_volume(cluster):
    if not os.environ.get("MPIFLOW_TEST_DAEMONS"):
        missing("our own test cluster, whose pods can reach this process")
    space = cluster.new_space(config={"dashboard_url": "https://mpiflow.example/"})
    with receiver(NODE_IP) as hook:
        run = space.client().submit(shell_job(space, "told", TRAIN, webhook={"url": hook.url, "format": "slack"}))
        success_of(run)

    [(_, _, posted)] = hook.posts
    assert (
        posted["blocks"][-1]["elements"][0]["elements"][-1]["url"]
        == f"https://mpiflow.example/ns/{space.namespace}/runs/{run.id}"
    )
    verified = json.loads(mpiflow(space, "verify", "last", "-o", "json").stdout)
    assert (verified["ok"], verified["digest"]) == (True, run.record().collection.model_digest)
    assert json.loads(mpiflow(space, "run", "last", "--dry-run", "-o", "json").stdout)[0]["kind"] == "TrainingRun"
