"""What must hold on every release of Trainer. `make test-cluster` runs this file on each one that it builds."""

import json

import pytest

from cluster.harness.ranks import once_trainer_sees_the_runtime, python_job, reports
from mpiflow import Client, InvalidJob, MPIJob, Phase
from mpiflow.backends.kubernetes.offline import Offline
from support import cluster_faults
from support.cluster_runs import NO_HELPERS, pods_of, shell_job, success_of, watch_until, watch_until_printed
from support.side_by_side import side_by_side, started  # noqa: F401
from support.waiting import until

EVERYTHING = {
    "name": "everything",
    "image": "registry.example/train:1",
    "command": ["train", "$(MPIFLOW_DATASET)", "$(TOKEN)"],
    "workers": 4,
    "resources": {"cpu": 32, "memory": "256Gi", "gpus": 8},
    "launcher": {"cpu": 1, "memory": "1Gi"},
    "env": {"EMPTY": "", "EPOCHS": 3},
    "secrets": ["wandb"],
    "dataset": "s3://corpus/",
    "checkpoints": "s3://models/",
    "rdma": {"resource": "rdma/ib", "ipc_lock": True},
    "volumes": [{"mount": "/a", "pvc": "training", "sub_path": "x"}, {"mount": "/b", "secret": "b"}],
    "pull_secrets": ["registry"],
    "service_account": "trainer",
    "labels": {"team": "vision"},
    "timeout": "24h",
}
PLACEMENT = {"node_selector": {"pool": "gpu"}, "tolerations": [{"key": "pool", "value": "gpu"}]}


@pytest.mark.thorough
@pytest.mark.parametrize("image", ["openmpi4", "openmpi5"])
@side_by_side
def test_a_job_needs_nothing_but_its_image(cluster, image):
    space = cluster.new_space(config=NO_HELPERS | {"queue": None})
    program = "from mpi4py import MPI; report(host=socket.gethostname(), total=MPI.COMM_WORLD.allreduce(1))"

    run = space.client().submit(python_job(cluster.images[image], program, workers=2))
    run.wait()

    assert reports(run) == [{"host": f"{run.id}-1-node-0-{worker}", "total": 2} for worker in (0, 1)]


@pytest.mark.thorough
@side_by_side
def test_ranks_restart_in_place_and_a_lost_worker_is_replaced(cluster):
    cluster_faults.assert_survives_a_killed_rank_and_a_lost_worker(cluster.new_space(config=NO_HELPERS))


@pytest.mark.thorough
@side_by_side
def test_a_cancel_leaves_only_the_record(cluster):
    space = cluster.new_space(config=NO_HELPERS)

    cluster_faults.assert_a_cancel_leaves_only_the_record(space, cluster_faults.start_pair(space, "cancelled"))


@pytest.mark.thorough
@side_by_side
def test_a_job_waits_for_quota_and_a_preempted_one_goes_on_at_no_cost_in_restarts(cluster):
    if not cluster.has_kueue:
        pytest.skip("This cluster has no Kueue.")
    space = cluster.new_space(gpus=2, config=NO_HELPERS)
    low = {"resources": {"gpus": 1}, "scheduling": {"priority": "low"}, "max_restarts": 0}
    first = cluster_faults.start_pair(space, "first", **low)
    before = cluster_faults.workers_of(first)
    equal = space.client().submit(shell_job(space, "equal", "true", **low))
    waiting = watch_until(equal, lambda status: "insufficient unused quota" in status.detail, "the queue's reason")
    assert (waiting.phase, pods_of(space, equal)) == (Phase.QUEUED, [])
    equal.cancel()

    high = {"resources": {"gpus": 1}, "scheduling": {"priority": "high"}}
    urgent = space.client().submit(shell_job(space, "urgent", "true", **high))

    assert "preempted" in watch_until(first, lambda status: status.phase == Phase.QUEUED, "the preemption").detail
    success_of(urgent)
    watch_until_printed(first, "total 2", times=4)
    until(lambda: not set(before) & set(cluster_faults.workers_of(first)), "the new workers' names")
    status = cluster_faults.release(space, first)
    assert (status.attempt, status.restarts) == (1, 0)


@pytest.mark.parametrize(
    "scheduling",
    [{"queue": "training", "topology": {"preferred": "rack"}}, {"gang": "coscheduling"}, {"gang": "volcano"}],
    ids=["kueue", "coscheduling", "volcano"],
)
def test_the_server_knows_every_field_that_is_sent(space, scheduling):
    job = MPIJob.from_dict(EVERYTHING | {"scheduling": scheduling | PLACEMENT})
    if "queue" in scheduling and not space.cluster.has_kueue:
        with pytest.raises(InvalidJob, match="needs Kueue, which is not installed"):
            space.client().dry_run(job)
        return
    client = space.client()
    if scheduling.get("gang") == "volcano" and "scheduling.volcano.sh" not in space.kubectl("api-versions"):
        with pytest.raises(InvalidJob, match="Volcano is not installed"):
            client.dry_run(job)
        client, job = Client(Offline(space.namespace)), job.merged({"workspace": space.workspace})
    policy, runtime, trainjob = client.dry_run(job)[-3:]

    def create(*documents, options=()):
        text = "\n".join(json.dumps(document) for document in documents)
        return space.kubectl("create", "--validate=strict", *options, "-f", "-", input=text)

    if scheduling.get("gang") == "volcano" and "volcano" not in json.dumps(
        space.get("crd", "trainingruntimes.trainer.kubeflow.org")
    ):
        with pytest.raises(RuntimeError, match=r'unknown field "spec.podGroupPolicy.volcano"'):  # Before Trainer 2.1.
            create(runtime)
        return
    create(policy, runtime)
    assert "created" in once_trainer_sees_the_runtime(lambda: create(trainjob, options=["--dry-run=server"]))
