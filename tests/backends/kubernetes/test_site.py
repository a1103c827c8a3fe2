"""A site's settings, and what they add to a job."""

import pytest

from mpiflow import MPIJob
from mpiflow.backends.kubernetes.site import Site
from mpiflow.errors import BadInput, InvalidJob

FULL = {
    "helper_image": "helper:1",
    "workspace": "pvc://shared/team",
    "queue": "research",
    "rdma": "resource: rdma/ib\nnetworks: [ib-net]\nenv: {NCCL_IB_HCA: mlx5, UCX_TLS: rc}",
}


def applied(config, **fields):
    job = MPIJob.from_dict({"name": "train", "image": "train:1", "command": ["train"]} | fields)
    return Site.from_config(config).apply(job)


def test_a_job_with_no_data_needs_no_settings():
    job = applied({})

    assert (job.workspace, job.scheduling.queue, job.rdma) == (None, None, None)


def test_the_site_fills_in_what_a_job_leaves_out():
    job = applied(FULL, rdma={"count": 4, "env": {"UCX_TLS": "dc"}})

    assert (job.workspace, job.scheduling.queue) == ("pvc://shared/team", "research")
    assert (job.rdma.resource, job.rdma.networks, job.rdma.count) == ("rdma/ib", ("ib-net",), 4)
    assert job.rdma.env == {"NCCL_IB_HCA": "mlx5", "UCX_TLS": "dc"}


def test_the_site_gives_no_rdma_and_no_kueue_queue_to_a_job_that_wants_none():
    job = applied(FULL, scheduling={"gang": "volcano"})

    assert (job.rdma, job.scheduling.queue) == (None, None)


@pytest.mark.parametrize("text", ["one, two", "[one, two]", "one two", "- one\n- two\n"])
def test_pull_secrets_may_be_listed_in_any_usual_way(text):
    assert Site.from_config({"pull_secrets": text}).pull_secrets == ("one", "two")


@pytest.mark.parametrize(
    ("config", "fields", "message"),
    [
        (FULL, {"image": None}, "needs an image"),
        ({"helper_image": "helper:1"}, {"dataset": "s3://data/"}, "dataset must be on a volume"),
        ({"workspace": "pvc://shared"}, {"checkpoints": "s3://models/"}, "name the image as helper_image"),
        (FULL, {"workspace": "/mnt/shared"}, "workspace must be on a volume"),
        (FULL, {"code": "/home/me/code"}, "code: Only `mpiflow run` and the other clients can send"),
        ({}, {"rdma": True}, "names no device resource"),
        ({}, {"scheduling": {"gang": "kueue"}}, "there is no queue"),
        ({}, {"scheduling": {"gang": "coscheduling", "queue": "q"}}, "Coscheduling has no queues"),
        ({}, {"scheduling": {"topology": {"required": "rack"}}}, "Only Kueue honours"),
    ],
)
def test_a_job_that_cannot_run_here_is_refused_before_anything_starts(config, fields, message):
    with pytest.raises(InvalidJob, match=message) as caught:
        applied(config, **fields)

    [problem] = caught.value.problems
    assert problem.field in (*fields, "workspace")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"helperImage": "helper:1"}, "helperImage is not a setting. Did you mean helper_image"),
        ({"rdma": "{network: ib}"}, "rdma.network is not a setting. Did you mean networks"),
        ({"rdma": "{resource: ["}, "rdma: This is not YAML"),
        ({"keep_pods": "soon"}, "keep_pods: 'soon' is not a duration"),
        ({"prune_after": "14"}, "prune_after: 14 has no unit. Write it like 14d"),
        ({"run_as_user": "0"}, "run_as_user: "),
        ({"mirrors": "mirrors: 3"}, "mirrors: "),
    ],
)
def test_a_wrong_setting_is_named(config, message):
    with pytest.raises(BadInput, match=f"mpiflow-config needs correcting. {message}"):
        Site.from_config(config)
