"""MPICH and Intel MPI across pods, though Trainer writes its hostfile for Open MPI."""

import pytest

from cluster.harness.ranks import python_job, reports
from support.cluster_runs import NO_WORKSPACE, PATIENCE, failure_of, shell_job
from support.side_by_side import side_by_side, started  # noqa: F401

REPORT = """
    from mpi4py import MPI
    report(
        mpi=MPI.Get_library_version()[:5], total=MPI.COMM_WORLD.allreduce(1), host=socket.gethostname(),
        **{name: os.environ.get(name) for name in ("RANK", "LOCAL_RANK", "NVIDIA_VISIBLE_DEVICES", "PATCHED")},
    )
"""


@pytest.mark.parametrize(("image", "library"), [("mpich", "MPICH"), ("intel", "Intel")])
@side_by_side
def test_ranks_spread_over_the_workers_and_get_their_environment(bare, image, library):
    patch = {"worker": {"spec": {"containers": [{"name": "node", "env": [{"name": "PATCHED", "value": "yes"}]}]}}}
    job = python_job(bare.cluster.images[image], REPORT, workers=2, slots_per_worker=2, pod_patch=patch)

    run = bare.client().submit(job)
    run.wait(timeout=PATIENCE)

    same = {"mpi": library, "total": 4, "NVIDIA_VISIBLE_DEVICES": None, "PATCHED": "yes"}
    assert reports(run) == [
        same | {"host": f"{run.id}-1-node-0-{rank // 2}", "RANK": str(rank), "LOCAL_RANK": str(rank % 2)}
        for rank in range(4)
    ]


@pytest.mark.thorough
@pytest.mark.parametrize("image", ["mpich", "intel"])
@side_by_side
def test_the_launcher_needs_no_interface_named_eth0(cluster, image):
    space = cluster.new_space(config=NO_WORKSPACE)
    space.enforce("privileged")
    on_the_node = {"launcher": {"spec": {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}}}

    run = space.client().submit(python_job(cluster.images[image], REPORT, workers=2, pod_patch=on_the_node))
    run.wait(timeout=PATIENCE)

    assert [rank["total"] for rank in reports(run)] == [2, 2]


@pytest.mark.thorough
@side_by_side
def test_a_failed_rank_ends_the_run_though_hydra_would_wait_for_the_others(bare):
    script = 'if [ "$RANK" = 1 ]; then echo "no such shard"; exit 3; fi; sleep 600'
    job = shell_job(bare, "hydra", script, image=bare.cluster.images["mpich"], workers=2)

    diagnosis = failure_of(bare.client().submit(job))

    assert (diagnosis.kind, diagnosis.rank) == ("application-error", 1)
    assert "no such shard" in diagnosis.summary
