import pytest

from mpiflow import MPIJob
from mpiflow.model.quota import Queue, Quota, advise

JOB = MPIJob.from_dict({"name": "a", "command": "b", "workers": 2, "resources.gpus": 4, "scheduling.queue": "q"})


@pytest.mark.parametrize(
    ("queue", "level", "words"),
    [
        ({"gpus": 16, "gpus_free": 8}, "info", "asks for 8 GPUs; 8 are free in the queue q."),
        ({"gpus": 16, "gpus_free": 8, "pending": 2}, "info", "2 waiting may go first"),
        ({"gpus": 8, "gpus_free": 4}, "warning", "4 are free in the queue q, so it will wait."),
        ({"gpus": 4, "gpus_free": 0, "borrows": True}, "warning", "unless it can borrow"),
        ({"gpus": 7, "gpus_free": 7}, "error", "would never start"),
        ({}, "info", "may not read"),
    ],
)
def test_the_jobs_own_queue_decides(queue, level, words):
    [advice] = advise(JOB, [Queue(name="other", gpus=0), Queue(name="q", **queue)], [])

    assert (advice.level, words in advice.message) == (level, True)


def test_a_resource_quota_matters_only_when_it_is_short():
    quotas = [Quota(name="a", gpus=gpus, gpus_free=free) for gpus, free in ((8, 8), (8, 7), (7, 7))]

    assert [advice.level for advice in advise(JOB, [], quotas)] == ["warning", "error"]
