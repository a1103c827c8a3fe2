"""Failures that are really provoked on the cluster, and how each is diagnosed."""

import json

import pytest

from support.cluster_runs import (
    FOR_EVER,
    NO_WORKSPACE,
    assert_pods_have_ended_and_go,
    failure_of,
    live_pods,
    mpiflow,
    pods_of,
    shell_job,
    watch_until,
    watch_until_printed,
)
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until

AT_ONCE = 8
"""Most of these never start a pod."""
RANK_1 = 'if [ "$RANK" = 1 ]; then {}; fi; sleep 600'
GREEDY = "python3 -c 'hoard = [bytearray(b\"x\") * 2**24 for _ in range(200)]'"


@pytest.fixture(scope="module")
def bare(cluster):
    space = cluster.new_space(config=NO_WORKSPACE)
    queue = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue", "metadata": {"name": "stopped"}}
    space.apply(queue | {"spec": {"clusterQueue": space.namespace, "stopPolicy": "Hold"}})
    return space


def case(name, kind, evidence, script="true", **fields):
    return pytest.param(kind, evidence, {"name": name, "script": script, **fields}, id=name)


@pytest.mark.thorough
@side_by_side
def test_a_worker_on_a_node_that_stops_answering_is_fenced_off(cluster, bare):
    """The node has no kubelet. Its pod is marked as running, as a kubelet would have left it before it went silent."""
    taint, capacity = {"key": "test/silent", "effect": "NoSchedule"}, {"cpu": "8", "memory": "8Gi", "pods": "8"}
    name = f"silent-{bare.namespace}"
    status = {"capacity": capacity, "conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"name": name, "labels": {"test/silent": name}}
    cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"taints": [taint]}})
    try:
        cluster.kubectl("patch", "node", name, "--subresource=status", "-p", json.dumps({"status": status}))
        scheduling = {
            "node_selector": metadata["labels"],
            "tolerations": [{"key": "test/silent", "operator": "Exists"}],
        }
        run = bare.client().submit(shell_job(bare, "cut-off", FOR_EVER, scheduling=scheduling, max_restarts=0))
        placed = watch_until(run, lambda status: any(worker.node for worker in status.workers), "a placed worker")
        conditions = [{"type": "ContainersReady", "status": "True"}]
        conditions.append({"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"})
        silent = json.dumps({"status": {"phase": "Running", "conditions": conditions}})
        bare.kubectl("patch", "pod", placed.workers[0].name, "--subresource=status", "-p", silent)

        diagnosis = failure_of(run)

        assert (diagnosis.kind, diagnosis.suspect_node, diagnosis.worth_retrying) == ("node-unreachable", name, True)
        assert_pods_have_ended_and_go(bare, run)
    finally:
        cluster.kubectl("delete", "node", name)


@pytest.mark.parametrize(
    ("kind", "evidence", "fields"),
    [
        case("no-image", "image-pull", "absent", image="localhost/absent:1"),
        case("no-secret", "secret-missing", "absent", secrets=["absent"]),
        case("no-volume", "volume-unavailable", "absent", volumes=[{"mount": "/data", "config_map": "absent"}]),
        case("stopped-queue", "queue-invalid", "is inactive", scheduling={"queue": "stopped"}),
        case("over-quota", "never-admitted", "maximum capacity", workers=3, resources={"gpus": 8}),
        case(
            "uncovered", "never-admitted", "example.com/tpu", resources={"gpus": 1, "gpu_resource": "example.com/tpu"}
        ),
        case("policy", "pods-refused", "IPC_LOCK", rdma={"resource": "rdma/ib", "ipc_lock": True}),
        case("invalid-pod", "refused", "dnsPolicy", pod_patch={"worker": {"spec": {"dnsPolicy": "Never"}}}),
        case("no-account", "pods-refused", "absent", service_account="absent"),
        case("no-room", "start-timeout", "selector", scheduling={"node_selector": {"a": "b"}, "start_timeout": "15s"}),
        case("no-device", "rdma-missing", "/dev/infiniband", rdma={"resource": "rdma/ib"}),
        case("no-program", "program-missing", "absent", command=["absent"]),
        case("silent", "stall", "rank 0", FOR_EVER, stall_timeout="10s", max_restarts=0),
    ],
)
@side_by_side
def test_a_job_that_cannot_go_on_ends_with_its_cause_and_leaves_no_live_pod(bare, kind, evidence, fields):
    run = bare.client().submit(shell_job(bare, **fields))

    diagnosis = failure_of(run)

    assert diagnosis.kind == kind, diagnosis
    assert evidence in " ".join((diagnosis.summary, *diagnosis.evidence))
    assert run.status().restarts == 0
    assert live_pods(bare, run) == []


@side_by_side
def test_the_first_rank_to_raise_is_blamed_and_another_process_can_read_why(bare, tmp_path):
    job = shell_job(bare, "raises", RANK_1.format("exec python3 -c '1 / 0'"), workers=2)
    (tmp_path / "job.yaml").write_text(job.to_yaml())

    result = json.loads(mpiflow(bare, "run", tmp_path / "job.yaml", "-o", "json", code=1).stdout)

    assert (result["diagnosis"]["kind"], result["diagnosis"]["rank"], result["restarts"]) == ("application-error", 1, 0)
    bare.kubectl("delete", "trainjob", f"{result['run']}-1")
    until(lambda: not bare.get("pods", selector=f"mpiflow.dev/run={result['run']}"), "the pods to go")
    assert "ZeroDivisionError" in mpiflow(bare, "logs", result["run"], "--worker", 1).stdout
    assert "Traceback (most recent call last)" in bare.client().get(result["run"]).report_html()


@side_by_side
def test_a_rank_over_its_memory_limit_is_not_restarted(bare):
    job = shell_job(bare, "greedy", RANK_1.format(f"exec {GREEDY}"), workers=2, resources={"memory": "200Mi"})
    run = bare.client().submit(job)

    diagnosis = failure_of(run)

    assert (diagnosis.kind, diagnosis.worker) == ("host-oom", 1), diagnosis
    assert run.status().restarts == 0


def delete_launcher(space, run):
    space.kubectl("delete", "pod", pods_of(space, run, "launcher")[0]["metadata"]["name"], "--wait=false")


def evict_worker(space, run):
    name = run.status().workers[0].name
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    path = f"/api/v1/namespaces/{space.namespace}/pods/{name}/eviction"
    space.kubectl("create", "--raw", path, "-f", "-", input=eviction)


def delete_trainjob(space, run):
    space.kubectl("delete", "trainjob", f"{run.id}-1", "--wait=false")


def deactivate_workload(space, run):
    [name] = [item["metadata"]["name"] for item in space.get("workloads") if run.id in item["metadata"]["name"]]
    space.kubectl("patch", "workload", name, "--type=merge", "-p", '{"spec": {"active": false}}')


@pytest.mark.parametrize(
    ("kind", "disrupt", "worth_retrying"),
    [
        ("launcher-lost", delete_launcher, True),
        ("evicted", evict_worker, True),
        ("deleted", delete_trainjob, False),
        ("deactivated", deactivate_workload, False),
    ],
)
@side_by_side
def test_a_disruption_from_outside_is_not_blamed_on_the_ranks(bare, kind, disrupt, worth_retrying):
    run = bare.client().submit(shell_job(bare, kind, FOR_EVER, max_restarts=0))
    watch_until_printed(run, "ready")

    disrupt(bare, run)

    diagnosis = failure_of(run)
    assert (diagnosis.kind, diagnosis.worth_retrying) == (kind, worth_retrying), diagnosis
    assert live_pods(bare, run) == []


@side_by_side
def test_pods_over_the_namespaces_quota_end_the_wait(cluster):
    space = cluster.new_space(config=NO_WORKSPACE)
    space.kubectl("create", "quota", "few", "--hard=pods=1")
    until(lambda: space.get("resourcequota", "few").get("status"), "the quota to be counted")
    run = space.client().submit(shell_job(space, "many", "true", workers=2))

    diagnosis = failure_of(run)

    assert diagnosis.kind == "pods-refused"
    assert "exceeded quota: few" in " ".join(diagnosis.evidence)
    assert_pods_have_ended_and_go(space, run)


@side_by_side
def test_the_queue_timeout_ends_a_job_that_is_never_given_its_turn(cluster):
    space = cluster.new_space(gpus=1, config=NO_WORKSPACE)
    hoarding = {"resources": {"gpus": 1}, "scheduling": {"node_selector": {"a": "b"}}}
    hoarder = space.client().submit(shell_job(space, "hoarder", "true", **hoarding))
    until(lambda: pods_of(space, hoarder), "the quota to be taken")
    run = space.client().submit(
        shell_job(space, "late", "true", resources={"gpus": 1}, scheduling={"queue_timeout": "15s"})
    )

    diagnosis = failure_of(run)

    assert diagnosis.kind == "queue-timeout"
    assert "insufficient unused quota" in " ".join(diagnosis.evidence)
    until(lambda: len(space.get("workloads")) == 1, "the job to leave the queue")
    hoarder.delete()


@pytest.mark.parametrize(
    ("secret", "kind", "evidence"), [(None, "staging-failed", "nothing-here"), ("absent", "secret-missing", "absent")]
)
@side_by_side
def test_an_input_that_cannot_be_staged_fails_the_run_before_any_gpu_is_asked_for(space, secret, kind, evidence):
    dataset = {"uri": f"s3://{space.bucket}/nothing-here/", "secret": secret or space.secret}
    run = space.client().submit(shell_job(space, "unstaged", "true", dataset=dataset))

    diagnosis = failure_of(run)

    assert diagnosis.kind == kind
    assert evidence in " ".join((diagnosis.summary, *diagnosis.evidence))
    assert space.get("trainjobs", selector=f"mpiflow.dev/run={run.id}") == []
    assert live_pods(space, run) == []


@pytest.mark.parametrize("image", ["absent", "openmpi4"])
@pytest.mark.thorough
@side_by_side
def test_a_helper_image_that_is_missing_or_wrong_is_blamed_on_the_site(cluster, image):
    space = cluster.new_space(config={"helper_image": cluster.images.get(image, "localhost/absent:1")})

    diagnosis = failure_of(space.client().submit(shell_job(space, "unhelped", "true", dataset="s3://corpus/")))

    assert "`helper_image`" in diagnosis.next_step, diagnosis
