"""A client behind a proxy that breaks its requests in the ways that a busy or restarting API server does."""

import json
import re
import time

import pytest

from mpiflow import Client, Phase
from mpiflow.errors import BadInput, Conflict
from support.api_proxy import EXPIRED, ApiProxy
from support.cluster_runs import (
    FOR_EVER,
    NO_NODE,
    PATIENCE,
    drive_until,
    drive_until_printed,
    failure_of,
    objects_of,
    pods_of,
    shell_job,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until

ALWAYS = float("inf")
DENIED = 'forbidden: User "someone" cannot list resource'


@pytest.mark.thorough
@side_by_side
def test_a_quiet_job_costs_under_twenty_requests_a_minute_and_changes_still_arrive(bare, tmp_path):
    with ApiProxy(bare.kubeconfig, tmp_path) as proxy:
        run = bare.client(proxy.kubeconfig).submit(shell_job(bare, "quiet", FOR_EVER, workers=3, max_restarts=0))
        drive_until_printed(run, "ready", times=3)
        updates = run.follow()
        next(updates)

        before, end = len(proxy.requests), time.monotonic() + 65
        while time.monotonic() < end:
            assert next(updates).status.phase == Phase.RUNNING
        assert 0 < len(proxy.requests) - before < 20, proxy.requests[before:]

        bare.kubectl("delete", "pod", run.status().workers[2].name, "--wait=false")
        diagnosis = failure_of(run)
        assert (diagnosis.kind, diagnosis.worker) == ("worker-lost", 2), diagnosis


@side_by_side
def test_throttling_server_errors_and_lost_replies_still_give_one_run_with_one_attempt(bare, tmp_path):
    with ApiProxy(bare.kubeconfig, tmp_path) as proxy:
        faults = [
            proxy.inject(r"POST .*/configmaps", lose_reply=True),
            proxy.inject(r"PUT .*/configmaps", 2, lose_reply=True),
            proxy.inject(r"POST .*/trainingruntimes", lose_reply=True),
            proxy.inject(
                r"POST .*/trainjobs",
                6,
                status=403,
                message="specified trainingRuntime must be created before the TrainJob",
            ),
            proxy.inject(r"POST .*/trainjobs", status=403, message="denied the request: runtime 'x-1' not found"),
            proxy.inject(r"POST .*/trainjobs", lose_reply=True),
            proxy.inject(r"GET .*/configmaps", 2, status=429),
            proxy.inject(r"GET .*/pods\?", 7, status=503),
            proxy.inject(r"PUT ", 2, status=500),
            proxy.inject(r"GET .*/jobs\?", 1, status=401),
        ]
        run = bare.client(proxy.kubeconfig).submit(shell_job(bare, "battered", "echo once"))

        status = run.wait(timeout=PATIENCE)

        assert (status.phase, status.attempt) == (Phase.SUCCEEDED, 1)
        assert [line.text for line in run.logs(rank=0)] == ["once"]
        assert [fault.hits for fault in faults] == [fault.times for fault in faults]
    assert [name for name in objects_of(bare, "battered") if name.startswith("TrainJob/")] == [f"TrainJob/{run.id}-1"]


@side_by_side
def test_the_denials_of_a_server_that_is_still_loading_its_roles_are_waited_out(bare, tmp_path):
    with ApiProxy(bare.kubeconfig, tmp_path) as proxy:
        faults = [
            proxy.inject("", 2, status=403, message=DENIED),
            proxy.inject(
                r"POST .*/trainjobs", status=403, message="trainjobs is forbidden: not yet ready to handle request"
            ),
            proxy.inject(r"POST .*/trainjobs", 6, status=403, message=DENIED),
        ]
        faults[-1].before = lambda: proxy.inject("/readyz", status=500)
        run = bare.client(proxy.kubeconfig).submit(shell_job(bare, "early", "true"))

        assert run.wait(timeout=PATIENCE).attempt == 1
        assert [fault.hits for fault in faults] == [fault.times for fault in faults]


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
            gone = proxy.inject(r"/(pods|trainjobs)\?.*watch=true", 2, status=200, body=EXPIRED)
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
def test_with_no_access_to_workloads_the_queues_reason_comes_from_events(bare, tmp_path):
    with ApiProxy(bare.kubeconfig, tmp_path) as proxy:
        denial = proxy.inject(r"/(workloads|jobsets)\b", ALWAYS, status=403, message=DENIED)
        run = bare.client(proxy.kubeconfig).submit(shell_job(bare, "blind", "true", workers=3, resources={"gpus": 8}))

        diagnosis = failure_of(run)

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

        assert "may not read the ClusterTrainingRuntime" in drive_until(run, bool, "a status").warnings[0]
        run.delete()


@side_by_side
def test_a_dry_run_changes_nothing_and_shows_what_is_then_sent(bare, tmp_path):
    job = shell_job(bare, "rehearsed", "echo '$(HOME)'", scheduling=NO_NODE)
    with ApiProxy(bare.kubeconfig, tmp_path) as proxy:
        client = bare.client(proxy.kubeconfig)
        shown = client.dry_run(job, key="k")
        assert [r for r in proxy.requests if not re.match(r"GET |POST \S+/selfsubject", r)] == []

        client.submit(job, key="k").delete()

    # A request that a webhook was not ready for is sent again.
    sent = list(
        {body["kind"]: body for body in proxy.created if not re.match("SelfSubject|Event", body["kind"])}.values()
    )
    assert [body["kind"] for body in sent] == [body["kind"] for body in shown]
    for body in sent[1:]:
        del body["metadata"]["ownerReferences"]  # They hold the UID that the server gave to the record.
    assert timeless(sent[1:]) == timeless(shown[1:])


def timeless(bodies):
    """The time of submitting names the folder of the run's attempts."""
    return json.loads(re.sub(r"\d{8}T\d{6}\.\d{6}", "TIME", json.dumps(bodies)))


def test_an_account_with_no_role_is_told_what_to_ask_for(bare):
    client = Client.kubernetes("kube-public", kubeconfig=bare.kubeconfig)

    with pytest.raises(BadInput, match=r"may not create trainjobs.*kube-public.*mpiflow-user"):
        client.submit(shell_job(bare, "stranger", "true"))


def test_of_two_writers_of_a_record_only_the_first_succeeds(bare):
    run = bare.client().submit(shell_job(bare, "contested", "true", scheduling=NO_NODE))
    record, first, second = run.record(), bare.client().backend, bare.client().backend

    first.save(record.changed(owner="same"))

    with pytest.raises(Conflict):
        second.save(record.changed(owner="same"))
    run.delete()
