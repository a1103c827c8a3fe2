"""The shipped runtimes with nothing but kubectl, and with Kueue's topology."""

import pytest
import yaml

from cluster.harness.host import REPOSITORY
from cluster.harness.ranks import python_job, wait_for_trainjob
from cluster.harness.spaces import RACK
from support.cluster_runs import pods_of
from support.side_by_side import side_by_side, started  # noqa: F401


@pytest.mark.parametrize("runtime", ["mpiflow-cpu", "mpiflow-gpu", "mpiflow-mpich", "mpiflow-intel"])
@side_by_side
def test_a_plain_trainjob_spreads_its_ranks_over_the_workers(space, runtime):
    trainjob = yaml.safe_load((REPOSITORY / "runtimes/examples/trainjob.yaml").read_text())
    trainjob["metadata"]["name"] = trainjob["spec"]["runtimeRef"]["name"] = runtime

    space.apply(trainjob)
    wait_for_trainjob(space, runtime)

    log = space.kubectl("logs", f"job/{runtime}-launcher-0", "--container=node")
    for rank, worker in enumerate((0, 0, 1, 1)):
        assert f"process {rank} of 4 on {runtime}-node-0-{worker}" in log


@pytest.mark.thorough
@side_by_side
def test_kueue_places_the_workers_within_the_required_topology(cluster):
    space = cluster.new_space(topology=True)
    scheduling = {"topology": {"required": RACK}}
    job = python_job(space.image, "pass", workers=2, resources={"gpus": 1}, scheduling=scheduling)

    run = space.client().submit(job)
    run.wait()

    [workload] = space.get("workloads")
    [asked] = [pod_set for pod_set in workload["spec"]["podSets"] if pod_set["name"] == "node"]
    [placed] = [
        pod_set for pod_set in workload["status"]["admission"]["podSetAssignments"] if pod_set["name"] == "node"
    ]
    assert asked["topologyRequest"]["required"] == RACK
    assert "topologyAssignment" in placed
    assert "kubernetes.io/hostname" in pods_of(space, run, "launcher")[0]["spec"]["nodeSelector"]
