"""Usage and a site's timeouts on a cluster. GPUs are only counted resources. The tests run in order, and share runs."""

import json
import threading
from datetime import UTC, datetime, timedelta

import pytest

from cluster.test_rights import Caller, bound, training_run
from mpiflow import BadInput, InvalidJob
from mpiflow.backends import bookkeeping
from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.connection import connect
from mpiflow.backends.kubernetes.usage import ClusterSheets, filed, meter
from mpiflow.controller.accounting import Accounting
from mpiflow.model.metering import sheet_of
from mpiflow.usage import usage
from support.cluster_runs import FOR_EVER, NO_NODE, NO_WORKSPACE, PATIENCE, mpiflow, shell_job, watch_until
from support.usage import ago, past_run
from support.waiting import until
from support.web_api import served

pytestmark = pytest.mark.thorough

SETTINGS = {"gpu_prices": "{default: 3600}", "currency": "EUR", "default_timeout": "1h", "max_timeout": "2h"}


@pytest.fixture(scope="module")
def team(cluster):
    return cluster.new_space(config=NO_WORKSPACE | SETTINGS | {"idle_gpus_after": "2s"})


@pytest.fixture(scope="module")
def other(cluster):
    """A namespace with 2 GPU-hours of a deleted run."""
    space = cluster.new_space(config=NO_WORKSPACE)
    sheet = sheet_of(past_run("theirs", ago(days=1), "training", user="carol"), ago()).closed(ago())
    ClusterSheets(as_controller(space)).put("theirs.1", sheet, None)
    return space


@pytest.fixture(scope="module")
def runs(team):
    """Each has a user of its own, and so a row. `idle` has a stand-in for nvidia-smi, which its agent finds."""
    stand_in = {"metadata": {"name": "smi"}, "data": {"nvidia-smi": "#!/bin/sh\necho 0; echo 99\n"}}
    team.apply({"apiVersion": "v1", "kind": "ConfigMap", **stand_in})
    mount = {"name": "smi", "mountPath": "/usr/local/bin/nvidia-smi", "subPath": "nvidia-smi"}
    volume = {"name": "smi", "configMap": {"name": "smi", "defaultMode": 0o555}}
    patch = {"worker": {"spec": {"volumes": [volume], "containers": [{"name": "node", "volumeMounts": [mount]}]}}}
    size = {"resources": {"gpus": 2}, "slots_per_worker": 1, "image": team.cluster.images["busybox"]}
    jobs = [
        shell_job(team, "done", "sleep 2", **size),
        shell_job(team, "idle", FOR_EVER, pod_patch=patch, **size),
        shell_job(team, "unseen", FOR_EVER, **size),
    ]
    return {job.name: team.client(team.account("mpiflow-user")).submit(job) for job in jobs}


def as_controller(space):
    return Api(connect(space.namespace, space.cluster.controller.kubeconfig))


def row_of(team, user):
    return next((row for row in usage(team.viewer()).rows if row.name == user), None)


def sheet_of_run(team, run):
    return next((sheet for item in team.get("trainingusages") if (sheet := filed(item).sheet).run == run.id), None)


def test_an_ended_runs_usage_equals_its_status_and_outlives_it(team, runs):
    run = runs["done"]
    status = run.wait(timeout=PATIENCE)
    row = until(lambda: (row := row_of(team, status.submitted_by)) and row.cost and row, "a viewer to have prices")

    assert row.gpu_hours == pytest.approx(status.gpu_hours, abs=2e-6)
    assert 0 < row.useful_gpu_hours <= row.gpu_hours
    assert (row.cost, row.currency) == (pytest.approx(3600 * row.gpu_hours, abs=0.01), "EUR")
    assert run.record().job.timeout == timedelta(hours=1)

    run.delete()

    until(lambda: (sheet := sheet_of_run(team, run)) and sheet.deleted, "its sheet to be closed")
    assert row_of(team, status.submitted_by) == row


def test_an_agent_warns_of_an_idle_gpu(runs):
    status = watch_until(runs["idle"], lambda status: "idle GPUs" in str(status.warnings), "the warning")

    assert "1 of its 2 were under 5% busy" in str(status.warnings)


def test_a_live_run_that_kubectl_deletes_counts_once_whatever_an_old_leader_writes(team, runs):
    run = runs["idle"]
    user = watch_until(run, lambda status: status.phase == "Running", "it to run").submitted_by
    before, stale = row_of(team, user), team.get("trainingrun", run.id)
    started = run.record().attempt.started
    rival = Accounting(as_controller(team), lambda: not done.is_set())
    done = threading.Event()
    threading.Thread(target=rival.run, args=[lambda: {"": True}], daemon=True).start()
    rival.seen(stale, False)

    team.kubectl("delete", "trainingrun", run.id)

    until(lambda: (sheet := sheet_of_run(team, run)) and sheet.deleted, "its sheet to be closed")
    after, longest = row_of(team, user), (datetime.now(UTC) - started).total_seconds()
    assert 0 < before.useful_gpu_hours <= before.gpu_hours <= after.gpu_hours <= 2 * longest / 3600
    assert after.useful_gpu_hours == 0, "It had no checkpoint."

    rival.seen(stale, True)
    until(lambda: not rival._pending, "the old leader to write")
    done.set()
    bookkeeping.write(ClusterSheets(as_controller(team)), *meter(stale, ago(hours=-5)))
    assert row_of(team, user) == after


def test_a_new_leader_counts_nothing_again_closes_what_it_missed_and_compacts(cluster, team, runs):
    run, sheets = runs["unseen"], ClusterSheets(as_controller(team))
    user = watch_until(run, lambda status: status.phase == "Running", "it to run").submitted_by
    until(lambda: sheet_of_run(team, run), "its first sheet")
    for name in ("one", "two"):
        old = past_run(name, ago(days=50).replace(hour=3), "training", user="dave")
        sheets.put(f"{name}.1", sheet_of(old, ago()).closed(ago(days=20)), None)

    def hours():
        return {row.name: row.gpu_hours for row in usage(team.viewer(), since="60d").rows}

    with cluster.controller.stopped():
        team.kubectl("delete", "trainingrun", run.id)
        before = hours()

    until(lambda: sheet_of_run(team, run).deleted, "the new leader to close its sheet")
    until(lambda: not (sheets.get("one.1") or sheets.get("two.1")), "the old sheets to be folded")
    assert hours() == before
    assert (len(before), before["dave"], before[user] > 0) == (4, 4, True)


def test_no_user_forges_or_erases_usage_even_with_every_right_in_the_namespace(team, runs):
    body = {"apiVersion": "mpiflow.dev/v1alpha1", "kind": "TrainingUsage", "metadata": {"name": "forged"}}
    user, owner = bound(team, "ulla", "--clusterrole=mpiflow-user"), bound(team, "otto", "--clusterrole=cluster-admin")
    erase, edit = (
        ("delete", "trainingusages", "--all"),
        ("patch", "trainingusage/prices", "--type=merge", '-p={"data":""}'),
    )

    for caller, refusal in ((user, "cannot"), (owner, "Only mpiflow's controller keeps usage")):
        for answer in (caller.create(body), caller.refusal(*erase), caller.refusal(*edit)):
            assert refusal in answer
    assert "Forbidden" in Caller(team, "stranger").refusal("get", "trainingusages")


def test_each_account_sees_only_its_namespaces(team, other, runs, tmp_path):
    def namespaces(client):
        return {row.name for row in usage(client, "namespace", all_namespaces=True).rows}

    assert namespaces(team.viewer()) == {team.namespace}
    assert namespaces(team.client(team.account("mpiflow-viewer", everywhere=True))) >= {team.namespace, other.namespace}
    assert "cannot list" in mpiflow(other, "usage", kubeconfig=team.kubeconfig, code=2).stderr
    assert json.loads(mpiflow(other, "usage", "-o", "json").stdout)["total"]["gpu_hours"] == 2
    with served(tmp_path, "ui", "--no-browser", env={"KUBECONFIG": str(team.kubeconfig)}) as api:
        draft = {"job": shell_job(team, "draft", "true", resources={"gpus": 1}).to_dict()}
        assert [row["name"] for row in api.get("usage")["rows"]] == [team.namespace]
        assert api.get(f"namespaces/{team.namespace}/usage")["total"]["currency"] == "EUR"
        assert api.error("GET", f"namespaces/{other.namespace}/usage.csv", 403)["code"] == "forbidden"
        assert "3,600.00 EUR an hour" in str(api.post(f"namespaces/{team.namespace}/validate", draft)["advice"])

    other.kubectl("delete", "namespace", other.namespace, "--wait=false")
    until(lambda: not other.get("trainingusages"), "the policy to let a namespace's usage go with it")


def test_the_maximum_timeout_holds_for_kubectl_and_for_a_retry(team):
    def status(name):
        item = team.get("trainingrun", name)
        return item.get("status", {}).get("observedGeneration") == item["metadata"]["generation"] and item["status"]

    job = shell_job(team, "limited", "true", scheduling=NO_NODE).to_dict()
    too_long = job | {"timeout": "3h"}
    with pytest.raises(InvalidJob, match="max_timeout of 2h"):
        team.client().submit(shell_job(team, "limited", "true", timeout="3h"))
    team.apply(
        training_run("by-hand", job=too_long),
        training_run("as-if-checked", job=too_long, preflight={"summary": "ok"}),
        training_run("retried", job=job, cancel={}),
    )
    for name in ("by-hand", "as-if-checked"):
        refused = until(lambda name=name: status(name), "the refusal")
        assert (refused["phase"], refused["problems"][0]["field"]) == ("Failed", "timeout")
    until(lambda: (status("retried") or {}).get("phase") == "Cancelled", "the cancel")

    with pytest.raises(BadInput, match="max_timeout of 2h"):
        team.client().retry("retried", ["timeout=3h"])
    team.apply(training_run("retried", job=too_long, submission=2))

    refused = until(lambda: (found := status("retried")) and found.get("problems") and found, "the refusal")
    assert (refused["phase"], refused["attempt"], refused["problems"][0]["field"]) == ("Cancelled", 1, "timeout")
    assert team.viewer().get("retried").record().job.timeout == timedelta(hours=1)
