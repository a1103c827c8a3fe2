"""NetworkPolicies, as kube-network-policies enforces them."""

import json
import os
from urllib.parse import urlsplit

from cluster.harness.ranks import python_job, reports
from support.cluster_runs import FOR_EVER, failure_of, pods_of, shell_job, success_of, watch_until_printed
from support.side_by_side import side_by_side, started  # noqa: F401

DENY_ALL = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "metadata": {"name": "default-deny"},
    "spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]},
}
REACHES = """
def reaches(host, port):
    try:
        socket.create_connection((host, port), timeout=3).close()
    except TimeoutError:
        return False
    return True
"""
AGENT_AND_SSHD = (2223, 2222)


def store():
    address = urlsplit(os.environ["MPIFLOW_TEST_S3_ENDPOINT"])
    return address.hostname, address.port


def staged_job(space, program, *arguments, **fields):
    space.s3.put_object(Bucket=space.bucket, Key="data/rows", Body=b"1")
    dataset = {"uri": f"s3://{space.bucket}/data/", "secret": space.secret}
    checkpoints = {"to": f"s3://{space.bucket}/results", "secret": space.secret}
    return python_job(space.image, program, *arguments, dataset=dataset, checkpoints=checkpoints, **fields)


def rule_for_the_store():
    host, port = store()
    return {"to": [{"ipBlock": {"cidr": f"{host}/32"}}], "ports": [{"port": port}]}


@side_by_side
def test_a_job_stages_trains_restarts_and_collects_under_a_default_deny_and_its_ranks_reach_no_store(cluster, nodes):
    space = cluster.new_space()
    helpers = {"matchExpressions": [{"key": "mpiflow.dev/task", "operator": "Exists"}]}
    allowed = {"podSelector": helpers, "policyTypes": ["Egress"], "egress": [rule_for_the_store()]}
    space.apply(DENY_ALL, DENY_ALL | {"metadata": {"name": "store"}, "spec": allowed})
    program = f"""{REACHES}
from mpi4py import MPI
report(total=MPI.COMM_WORLD.allreduce(1), store=reaches(*{store()}))
MPI.COMM_WORLD.barrier()
if MPI.COMM_WORLD.rank == 0 and not os.environ["MPIFLOW_RESUME_FROM"]:
    with open(os.environ["MPIFLOW_CHECKPOINTS"] + "/step-1.pt", "w") as file:
        file.write("1")
    os.kill(os.getpid(), 9)
MPI.COMM_WORLD.barrier()
with open(os.environ["MPIFLOW_OUTPUT"] + "/model", "w") as file:
    file.write("1")
"""
    with nodes.pool("aa") as pool:
        fields = {"workers": 2, "resources": {"gpus": 1}, "scheduling": {"node_selector": pool.selector}}
        run = space.client().submit(staged_job(space, program, max_restarts=1, **fields))
        status = success_of(run)

    assert (status.attempt, status.restarts, status.model[:5]) == (1, 1, "s3://")
    assert reports(run) == [{"total": 2, "store": False}] * 4


@side_by_side
def test_the_sites_egress_is_all_that_a_run_needs_and_all_that_it_gets(cluster):
    space = cluster.new_space(config={"egress": json.dumps([rule_for_the_store()])})
    space.apply(DENY_ALL)
    program = f"{REACHES}report(store=reaches(*{store()}), api=reaches({store()[0]!r}, 6443))"

    run = space.client().submit(staged_job(space, program))

    success_of(run)
    assert reports(run) == [{"store": True, "api": False}]


@side_by_side
def test_a_store_that_a_default_deny_hides_is_named_with_the_policy(cluster):
    """The helpers are slowed down: no policy holds for a pod until its status has its address."""
    space = cluster.new_space()
    slow = {"limits": [{"type": "Container", "default": {"cpu": "100m"}}]}
    space.apply(DENY_ALL, {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "slow"}, "spec": slow})

    diagnosis = failure_of(space.client().submit(job := staged_job(space, "pass")))

    assert (diagnosis.kind, store()[0] in diagnosis.summary) == ("staging-failed", True)
    assert "in a NetworkPolicy" in diagnosis.next_step
    assert any("default-deny" in check.summary for check in space.client().doctor(job) if check.state == "warning")


@side_by_side
def test_one_runs_pods_cannot_reach_anothers_on_the_same_node_or_the_next(cluster, nodes):
    space = cluster.new_space()
    with nodes.pool("aa", gpus=3) as pool:
        placed = {"workers": 2, "scheduling": {"node_selector": pool.selector}}
        private = space.client().submit(shell_job(space, "private", FOR_EVER, resources={"gpus": 2}, **placed))
        watch_until_printed(private, "ready", times=2)
        targets = [(pod["status"]["podIP"], port) for pod in pods_of(space, private, "node") for port in AGENT_AND_SSHD]
        program = f"{REACHES}report(reached=[reaches(*target) for target in {targets}])"
        job = python_job(space.image, program, resources={"gpus": 1}, slots_per_worker=1, **placed)

        refused = space.client().submit(job)
        success_of(refused)
        space.apply(DENY_ALL | {"metadata": {"name": "open"}, "spec": {"podSelector": {}, "ingress": [{}]}})
        admitted = space.client().submit(job)
        success_of(admitted)
        private.cancel()

    assert reports(refused) == [{"reached": [False] * 4}] * 2
    assert reports(admitted) == [{"reached": [True] * 4}] * 2
