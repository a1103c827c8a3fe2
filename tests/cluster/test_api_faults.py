"""The controller and its clients behind proxies that break requests as a busy or restarting API server does."""

import json
import re
import threading
import time
from datetime import timedelta

import pytest

from mpiflow import Client, Phase
from mpiflow.errors import BadInput
from support.api_proxy import EXPIRED, ApiProxy
from support.cluster_runs import (
    FOR_EVER,
    NO_NODE,
    NO_WORKSPACE,
    PATIENCE,
    failure_of,
    objects_of,
    pods_of,
    shell_job,
    success_of,
    watch_until,
    watch_until_printed,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until

ALWAYS = float("inf")
DENIED = 'forbidden: User "someone" cannot list resource'


@pytest.fixture(scope="module")
def theirs(cluster, tmp_path_factory):
    """The controller's proxy. Tests share it, so their faults name their own namespace."""
    controller = cluster.controller
    with (
        controller.stopped(),
        ApiProxy(controller.kubeconfig, tmp_path_factory.mktemp("controller")) as proxy,
        controller.as_process(proxy.kubeconfig),
    ):
        yield proxy


@pytest.mark.thorough
@side_by_side
def test_a_quiet_job_costs_under_twenty_requests_a_minute_and_changes_still_arrive(cluster, theirs, tmp_path):
    space = cluster.new_space(config=NO_WORKSPACE)
    with ApiProxy(space.kubeconfig, tmp_path) as proxy:
        run = space.client(proxy.kubeconfig).submit(shell_job(space, "quiet", FOR_EVER, workers=3, max_restarts=0))
        watch_until_printed(run, "ready", times=3)
        updates = run.follow()
        next(updates)

        before, theirs_before, end = len(proxy.requests), len(theirs.requests), time.monotonic() + 65
        while time.monotonic() < end:
            assert next(updates).status.phase == Phase.RUNNING
        assert 0 < len(proxy.requests) - before < 20, proxy.requests[before:]
        assert 0 < len(ours := [r for r in theirs.requests[theirs_before:] if space.namespace in r]) < 20, ours

        space.kubectl("delete", "pod", run.status().workers[2].name, "--wait=false")
        diagnosis = failure_of(run)
        assert (diagnosis.kind, diagnosis.worker) == ("worker-lost", 2), diagnosis


@pytest.mark.thorough
@side_by_side
def test_throttling_server_errors_and_lost_replies_still_give_one_run_with_one_attempt(cluster, theirs, tmp_path):
    space = cluster.new_space(config=NO_WORKSPACE)
    here, not_cached = f".*/{space.namespace}", "specified trainingRuntime must be created before the TrainJob"
    with ApiProxy(space.kubeconfig, tmp_path) as proxy:
        faults = [
            proxy.inject(r"POST .*/trainingruns", lose_reply=True),
            proxy.inject(r"PUT .*/trainingruns", lose_reply=True),
            proxy.inject(r"GET .*/configmaps", 2, status=429),
            proxy.inject(r"GET .*/leases", status=401),
            theirs.inject(rf"PUT {here}/trainingruns/.*/status", 2, lose_reply=True),
            theirs.inject(rf"POST {here}/trainingruntimes", lose_reply=True),
            theirs.inject(rf"POST {here}/trainjobs", 6, status=403, message=not_cached),
            theirs.inject(rf"POST {here}/trainjobs", status=403, message="denied the request: runtime 'x-1' not found"),
            theirs.inject(rf"POST {here}/trainjobs", lose_reply=True),
            theirs.inject(rf"GET {here}/pods\?", 7, status=503),
            theirs.inject(rf"PUT {here}/", 2, status=500),
            theirs.inject(rf"GET {here}/jobs\?", 1, status=401),
        ]
        job = shell_job(space, "battered", "echo once")
        run = space.client(proxy.kubeconfig).submit(job, lease=timedelta(hours=1))

        status = run.wait(timeout=PATIENCE)

        assert (status.phase, status.attempt) == (Phase.SUCCEEDED, 1)
        assert [line.text for line in run.logs(rank=0)] == ["once"]
        assert [fault.hits for fault in faults] == [fault.times for fault in faults]
    assert [name for name in objects_of(space, "battered") if name.startswith("TrainJob/")] == [f"TrainJob/{run.id}-1"]


@side_by_side
def test_a_right_that_the_controller_lacks_or_a_typo_in_the_site_only_makes_a_run_wait(cluster, theirs):
    space = cluster.new_space(config=NO_WORKSPACE)
    creating = f"POST .*/{space.namespace}/trainjobs"
    starting = theirs.inject(creating, status=403, message="trainjobs is forbidden: not yet ready to handle request")
    denial = theirs.inject(creating, ALWAYS, status=403, message=DENIED)
    run = space.client().submit(shell_job(space, "early", "true"))
    until(lambda: denial.hits, "the first denial")
    space.kubectl("patch", "configmap", "mpiflow-config", "--patch", '{"data": {"qeue": "training"}}')

    watch_until(run, lambda status: "The controller lacks a right" in status.detail, "the reason")
    denial.times = 0

    assert (success_of(run).attempt, starting.hits) == (1, 1)


@side_by_side
def test_one_runs_hanging_call_delays_no_other(cluster, theirs):
    space = cluster.new_space(config=NO_WORKSPACE)
    answer = threading.Event()
    hang = theirs.inject(f"POST .*/{space.namespace}/trainjobs", before=answer.wait)
    stuck = space.client().submit(shell_job(space, "stuck", "true", scheduling=NO_NODE))
    until(lambda: hang.hits, "the call to hang")

    try:
        other = space.client().submit(shell_job(space, "other", "true", scheduling=NO_NODE))
        until(lambda: f"TrainJob/{other.id}-1" in objects_of(space, other.id), "the other's TrainJob")
        assert f"TrainJob/{stuck.id}-1" not in objects_of(space, stuck.id)
        space.kubectl("delete", "trainingruns", "--all")
    finally:
        answer.set()

    until(lambda: not objects_of(space, stuck.id), "what the late call made to go")


@side_by_side
def test_cut_streams_expired_watches_and_a_new_client_lose_and_repeat_no_line(bare, tmp_path):
    script = 'i=0; until [ -e /tmp/go ]; do seq $i $((i + 19)); i=$((i + 20)); sleep 0.2; done; echo "sent $i"'
    lines, cursor = [], ""

    def read_on(run):
        nonlocal cursor
        update = run.poll(cursor)
        cursor = update.cursor
        lines.extend(ranks := [line.removeprefix("[rank 0] ") for line in update.lines if line.startswith("[rank 0] ")])
        return ranks

    with ApiProxy(bare.kubeconfig, tmp_path) as proxy:
        run = bare.client(proxy.kubeconfig).submit(shell_job(bare, "chatty", script))
        until(lambda: read_on(run), "the first lines", PATIENCE)
        for _ in range(3):
            gone = proxy.inject(r"/(pods|trainingruns)\?.*watch=true", 2, status=200, body=EXPIRED)
            reopened = sum("follow=true" in request for request in proxy.requests) + 1
            proxy.cut_streams()
            until(lambda: read_on(run) and gone.hits == 2, "lines after the cut")  # noqa: B023
            until(lambda: read_on(run) and sum("follow=true" in r for r in proxy.requests) >= reopened, "a new stream")  # noqa: B023

        outage = proxy.inject("", ALWAYS, status=503)
        proxy.cut_streams()
        until(lambda: "still waiting" in " ".join(run.poll(cursor).lines), "the outage to be reported")
        outage.times = 0
        until(lambda: read_on(run), "lines after the outage")

        successor = bare.client(proxy.kubeconfig).get(run.id)
        until(lambda: read_on(successor), "lines in another client")
        bare.kubectl("exec", pods_of(bare, run, "node")[0]["metadata"]["name"], "-c", "node", "--", "touch", "/tmp/go")
        until(lambda: read_on(successor) and lines[-1].startswith("sent"), "the last line")
        assert run.wait(timeout=PATIENCE).phase == Phase.SUCCEEDED

    assert lines == [*map(str, range(len(lines) - 1)), f"sent {len(lines) - 1}"]


@side_by_side
def test_with_no_access_to_workloads_the_queues_reason_comes_from_events(cluster, theirs):
    space = cluster.new_space(config=NO_WORKSPACE)
    denial = theirs.inject(rf"/{space.namespace}/(workloads|jobsets)\b", ALWAYS, status=403, message=DENIED)

    diagnosis = failure_of(space.client().submit(shell_job(space, "blind", "true", workers=3, resources={"gpus": 8})))

    assert diagnosis.kind == "never-admitted"
    assert 0 < denial.hits <= 4


@side_by_side
def test_a_base_runtime_that_may_not_be_read_is_reported(bare, tmp_path):
    with ApiProxy(bare.kubeconfig, tmp_path) as proxy:
        proxy.inject("/clustertrainingruntimes", ALWAYS, status=403, message=DENIED)
        client = bare.client(proxy.kubeconfig)
        with pytest.raises(BadInput, match="may not read the ClusterTrainingRuntime mpiflow-cpu"):
            client.submit(shell_job(bare, "named", "true", runtime="mpiflow-cpu"))

        run = client.submit(shell_job(bare, "unnamed", "true", scheduling=NO_NODE))

        assert "may not read the ClusterTrainingRuntime" in watch_until(run, bool, "a status").warnings[0]
        run.delete()


@side_by_side
def test_a_dry_run_changes_nothing_and_shows_what_is_then_sent(bare, theirs, tmp_path):
    job = shell_job(bare, "rehearsed", "echo '$(HOME)'", scheduling=NO_NODE)
    with ApiProxy(bare.kubeconfig, tmp_path) as proxy:
        client = bare.client(proxy.kubeconfig)
        shown = client.dry_run(job, key="k")
        assert [r for r in proxy.requests if not re.match(r"GET |POST \S+/selfsubject", r)] == []

        run = client.submit(job, key="k")
        until(lambda: f"TrainJob/{run.id}-1" in objects_of(bare, run.id), "the TrainJob")
        run.delete()

    # A request that a webhook was not ready for is sent again.
    ours = (body for body in (*proxy.created, *theirs.created) if run.id in body.get("metadata", {}).get("name", ""))
    sent = list({body["kind"]: body for body in ours if body["kind"] != "Event"}.values())
    assert [body["kind"] for body in sent] == [body["kind"] for body in shown]
    for body in sent[1:]:
        del body["metadata"]["ownerReferences"]  # They hold the UID that the server gave to the run.
    assert sent[0]["spec"] == shown[0]["spec"]
    assert timeless(sent[1:]) == timeless(shown[1:])


def timeless(bodies):
    """The time of submitting names the folder of the run's attempts."""
    return json.loads(re.sub(r"\d{8}T\d{6}\.\d{6}", "TIME", json.dumps(bodies)))


def test_an_account_with_no_role_is_told_what_to_ask_for(bare):
    client = Client.kubernetes("kube-public", kubeconfig=bare.kubeconfig)

    with pytest.raises(BadInput, match=r"may not create trainingruns.*kube-public.*mpiflow-user"):
        client.submit(shell_job(bare, "stranger", "true"))
