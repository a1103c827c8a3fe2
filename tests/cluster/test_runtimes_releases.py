"""What must hold on every release of Trainer. `make test-cluster` runs this file on each one that it builds."""

import json

import pytest

from cluster.harness.ranks import once_trainer_sees_the_runtime, python_job, reports
from mpiflow import InvalidJob, MPIJob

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
def test_a_job_needs_nothing_but_its_image(cluster, image):
    space = cluster.new_space(config={"helper_image": None, "workspace": None, "queue": None})
    program = "from mpi4py import MPI; report(host=socket.gethostname(), total=MPI.COMM_WORLD.allreduce(1))"

    run = space.client().submit(python_job(cluster.images[image], program, workers=2))
    run.wait()

    assert reports(run) == [{"host": f"{run.id}-1-node-0-{worker}", "total": 2} for worker in (0, 1)]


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
    policy, runtime, trainjob = space.client().dry_run(job)[-3:]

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
