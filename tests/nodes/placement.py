"""Where a job's pods go among several nodes, whose GPUs are behind a taint."""

import pytest

from cluster.harness.ranks import python_job, reports
from cluster.harness.spaces import RACK
from mpiflow import Phase
from support.cluster_runs import pods_of, shell_job, success_of, watch_until
from support.side_by_side import side_by_side, started  # noqa: F401

ONE_GPU = {"gpus": 1}


def nodes_of(status):
    return [worker.node for worker in status.workers]


@pytest.mark.parametrize("image", ["openmpi4", "openmpi5", "mpich", "intel"])
@side_by_side
def test_ranks_on_different_nodes_and_subnets_reduce_a_large_message(cluster, space, nodes, image):
    program = """
        import numpy
        from mpi4py import MPI
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, values := numpy.ones(1 << 20))
        report(total=values.sum() / len(values))
    """
    with nodes.pool("aa", gpus=2) as pool:
        scheduling = {"node_selector": pool.selector}
        fields = {"workers": 2, "slots_per_worker": 2, "resources": {"gpus": 2}, "scheduling": scheduling}
        run = space.client().submit(python_job(cluster.images[image], program, **fields))

        assert sorted(nodes_of(success_of(run))) == sorted(pool.nodes)
    assert reports(run) == [{"total": 4}] * 4


@side_by_side
def test_only_a_job_with_gpus_enters_the_gpu_pool_and_its_helpers_stay_out(space, nodes):
    space.s3.put_object(Bucket=space.bucket, Key="tainted/rows", Body=b"1")
    dataset = {"uri": f"s3://{space.bucket}/tainted/", "secret": space.secret}
    store = {"to": f"s3://{space.bucket}/tainted-results", "secret": space.secret}
    script = 'until [ -e "$MPIFLOW_OUTPUT/go" ]; do sleep 1; done'
    with nodes.pool("a") as pool:
        fields = {"resources": ONE_GPU, "scheduling": {"node_selector": pool.selector}}
        gpu = space.client().submit(shell_job(space, "gpu", script, dataset=dataset, checkpoints=store, **fields))
        cpu = space.client().submit(shell_job(space, "cpu", "true"))
        watch_until(gpu, lambda status: status.phase == Phase.RUNNING, "its ranks")
        placed = {
            ("mpiflow.dev/task" in pod["metadata"]["labels"], pod["spec"]["nodeName"]) for pod in pods_of(space, gpu)
        }
        (space.volume / "runs" / gpu.id / "output/go").touch()
        success_of(gpu)

    assert placed == {(False, pool.nodes[0]), (True, "node0")}
    assert nodes_of(success_of(cpu)) == ["node0"]


@side_by_side
def test_a_pools_own_taint_is_named_to_a_job_that_does_not_tolerate_it(cluster, space, nodes):
    with nodes.pool("a") as pool:
        cluster.kubectl("taint", "node", *pool.nodes, "team=vision:NoSchedule")
        try:
            job = shell_job(space, "team", "true", resources=ONE_GPU, scheduling={"node_selector": pool.selector})
            refused = space.client().submit(job)
            watch_until(refused, lambda status: "untolerated taint" in status.detail, "the scheduler's reason")
            refused.cancel()
            check = next(check for check in space.client(cluster.admin_kubeconfig).doctor(job) if check.name == "nodes")
            tolerant = job.merged({"scheduling.tolerations": [{"key": "team", "value": "vision"}]})

            assert nodes_of(success_of(space.client().submit(tolerant))) == pool.nodes
            assert "1 with the taint team" in check.summary
        finally:
            cluster.kubectl("taint", "node", *pool.nodes, "team-")


@pytest.mark.parametrize("topology", [False, True])
@side_by_side
def test_the_attempt_after_a_faulty_gpu_avoids_its_node(cluster, nodes, topology):
    space = cluster.new_space(topology=topology)
    script = """
        if [ "$RANK" = 1 ] && mkdir "$MPIFLOW_CHECKPOINTS/../failed"; then
            echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered'; exit 1
        fi
    """
    with nodes.pool("aaa") as pool:
        scheduling = {"node_selector": pool.selector} | ({"topology": {"required": RACK}} if topology else {})
        run = space.client().submit(
            shell_job(space, "ecc", script, workers=2, resources=ONE_GPU, scheduling=scheduling)
        )
        status = success_of(run)

    first = run.record().attempts[0].diagnosis
    assert (status.attempt, first.kind) == (2, "bad-gpu")
    assert {first.suspect_node, *nodes_of(status)} == set(pool.nodes)


@side_by_side
def test_a_required_topology_keeps_the_workers_in_one_rack_or_waiting(cluster, nodes):
    space = cluster.new_space(topology=True)
    with nodes.pool("abac") as pool:
        scheduling = {"node_selector": pool.selector, "topology": {"required": RACK}}
        job = shell_job(space, "rack", "true", workers=2, resources=ONE_GPU, scheduling=scheduling)
        assert sorted(nodes_of(success_of(space.client().submit(job)))) == sorted(pool.nodes[::2])

        too_wide = space.client().submit(job.merged({"workers": 3}))
        waiting = watch_until(too_wide, lambda status: "topology" in status.detail, "the reason")
        assert (waiting.phase, pods_of(space, too_wide, "node")) == (Phase.QUEUED, [])
        too_wide.cancel()

        loose = job.merged({"workers": 3, "scheduling.topology": {"required": None, "preferred": RACK}})
        assert len(set(nodes_of(success_of(space.client().submit(loose))))) == 3
