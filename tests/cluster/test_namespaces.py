"""What a namespace's policies, queues and autoscaler do to a run. This cluster enforces no NetworkPolicy."""

import json
import secrets
from datetime import UTC, datetime

import pytest

from mpiflow import BadInput, Client, MpiflowError
from support.cluster_runs import (
    FOR_EVER,
    NO_NODE,
    NO_WORKSPACE,
    failure_of,
    mpiflow,
    pods_of,
    shell_job,
    watch_until,
    watch_until_printed,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until

DENY_ALL = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "metadata": {"name": "deny-all"},
    "spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]},
}


def egress_of(space, job):
    run = space.client().submit(job)
    [policy] = until(lambda: space.get("networkpolicies", selector=f"mpiflow.dev/run={run.id}"), "the policy")
    run.delete()
    return policy["spec"].get("egress") if "Egress" in policy["spec"]["policyTypes"] else "left alone"


@side_by_side
def test_a_run_neither_cuts_open_egress_nor_opens_denied_egress(cluster):
    space = cluster.new_space(config=NO_WORKSPACE)
    job = shell_job(space, "fenced", "true", scheduling=NO_NODE)

    assert egress_of(space, job) == "left alone"
    space.apply(DENY_ALL)
    peers, dns = egress_of(space, job)

    assert list(peers["to"][0]["podSelector"]["matchLabels"]) == ["mpiflow.dev/run"]
    assert {port["port"] for port in dns["ports"]} == {53, 5353}
    assert not [policy for policy in space.get("networkpolicies") if {} in policy["spec"].get("egress", ())]


@pytest.mark.thorough
@side_by_side
def test_doctor_and_the_diagnosis_name_a_store_that_cannot_be_reached(cluster, tmp_path):
    space, closed = cluster.new_space(), "http://127.0.0.1:9"
    credentials = space.s3_env | {"AWS_ENDPOINT_URL": closed}
    space.apply(
        DENY_ALL, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "far"}, "stringData": credentials}
    )
    space.s3.put_object(Bucket=space.bucket, Key="data/a", Body=b"a")
    dataset = {"uri": f"s3://{space.bucket}/data/", "secret": space.secret}
    job = shell_job(space, "cut-off", "true", checkpoints={"to": "s3://results/a", "secret": "far"})
    (tmp_path / "job.yaml").write_text(job.merged({"dataset": dataset}).to_yaml())

    checks = json.loads(mpiflow(space, "doctor", tmp_path / "job.yaml", "-o", "json", code=1).stdout)["checks"]
    diagnosis = failure_of(space.client().submit(job))

    said = {(check["name"], check["state"]): check["summary"] for check in checks}
    assert "deny-all, no rule lets a pod reach s3://results/a" in said["egress", "warning"]
    assert dataset["uri"] in said["store", "ok"]
    assert f"s3://results/a. Cannot reach {closed}" in said["store", "failed"]
    assert (diagnosis.kind, diagnosis.summary) == ("staging-failed", f"the store at {closed} cannot be reached")


@side_by_side
def test_a_namespace_that_does_not_exist_is_not_an_empty_one(cluster, space):
    with pytest.raises(BadInput, match="The namespace mistyped does not exist"):
        Client.kubernetes("mistyped", kubeconfig=space.account("mpiflow-viewer", everywhere=True)).list()

    assert Client.kubernetes("default", kubeconfig=cluster.admin_kubeconfig).list() == []


@side_by_side
def test_a_job_waits_for_the_node_that_an_autoscaler_promises_until_it_gives_up(cluster):
    space = cluster.new_space(config=NO_WORKSPACE)
    run = space.client().submit(shell_job(space, "scaled", "true", scheduling=NO_NODE | {"start_timeout": "2s"}))
    [pod] = until(lambda: [pod for pod in pods_of(space, run) if pod["status"].get("conditions")], "an unplaced pod")

    def announce(reason, time):
        about = {"kind": "Pod", **{key: pod["metadata"][key] for key in ("name", "namespace", "uid")}}
        fields = {"involvedObject": about, "type": "Normal", "reason": reason, "lastTimestamp": time}
        space.apply({"apiVersion": "v1", "kind": "Event", "metadata": {"name": reason.lower()}, **fields})

    announce("TriggeredScaleUp", pod["metadata"]["creationTimestamp"])
    watch_until(
        run,
        lambda _: (datetime.now(UTC) - (run.record().attempt.admitted or datetime.now(UTC))).seconds > 4,
        "twice its start_timeout",
    )
    assert "waiting for a new node" in run.status().detail
    announce("NotTriggerScaleUp", f"{datetime.now(UTC):%FT%TZ}")

    assert failure_of(run).kind == "start-timeout"


@pytest.mark.thorough
@pytest.mark.parametrize(("same_namespace", "words"), [(True, "the pod holder-"), (False, "the job that it preempted")])
@side_by_side
def test_a_job_waits_out_the_grace_period_of_the_one_that_it_preempted(cluster, same_namespace, words):
    first, device = cluster.new_space(config=NO_WORKSPACE), f"example.com/d{secrets.token_hex(4)}"
    second = first if same_namespace else cluster.new_space(config=NO_WORKSPACE)
    [node] = (node["metadata"]["name"] for node in cluster.get("nodes", selector="example.com/rack=a"))
    capacity = {"status": {"capacity": {device: "1"}}}
    cluster.kubectl("patch", "node", node, "--subresource=status", "-p", json.dumps(capacity))
    shared = cluster.get("clusterqueue", first.namespace)
    [group] = shared["spec"]["resourceGroups"]
    group["coveredResources"].append(device)
    group["flavors"][0]["resources"].append({"name": device, "nominalQuota": 1})
    cluster.kubectl(
        "patch", "clusterqueue", first.namespace, "--type=merge", "-p", json.dumps({"spec": shared["spec"]})
    )
    queue = {"apiVersion": shared["apiVersion"], "kind": "LocalQueue", "metadata": {"name": "shared"}}
    second.apply(queue | {"spec": {"clusterQueue": first.namespace}})
    resources = {"extended": {device: 1}}
    slow = shell_job(first, "holder", f"trap '' TERM; {FOR_EVER}", grace_period="40s", resources=resources)
    holder = first.client().submit(slow)
    watch_until_printed(holder, "ready")
    urgent = {"queue": "shared", "priority": "high", "start_timeout": "10s"}

    run = second.client().submit(shell_job(second, "urgent", "true", scheduling=urgent, resources=resources))

    watch_until(run, lambda status: f"waiting for {words}" in status.detail, "the wait to be explained")
    assert run.wait().phase == "Succeeded"
    holder.delete()


@side_by_side
def test_a_helper_that_a_default_queue_can_never_admit_ends_the_wait(cluster):
    space = cluster.new_space()
    queue = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue", "metadata": {"name": "default"}}
    space.apply(queue | {"spec": {"clusterQueue": "absent"}})
    until(lambda: space.get("localqueue", "default").get("status"), "Kueue to see the queue")

    with pytest.raises(MpiflowError, match="Kueue holds it in the queue default"):
        space.client().stage("s3://corpus/", workspace=space.workspace)


@side_by_side
def test_pruning_takes_more_runs_than_fit_one_argument(space):
    untouched = [f"other-{secrets.token_hex(16)}" for _ in range(10_000)]

    value = space.client().call("prune", {"untouched": untouched, "dry_run": True}, workspace="pvc://training/empty")

    assert (value["runs"], value["gone"]) == (0, "")
