"""Whom a run's GPU time is charged to, and for which GPUs. Pure."""

from datetime import datetime
from typing import Self

from mpiflow.job import MPIJob
from mpiflow.job.patches import apply_patch, dig
from mpiflow.job.sections import Resources
from mpiflow.model.status import Stored

TYPE_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
)
"""The labels by which nodes say which GPUs they have."""
_MAX_NAME = 253


class Payer(Stored, frozen=True):
    """It holds from `since` until the next one's."""

    since: datetime
    user: str = ""
    queue: str = ""
    gpu_type: str = ""

    @classmethod
    def of(cls, job: MPIJob, user: str, since: datetime) -> Self:
        queue = str(job.queue or "")
        return cls(since=since, user=user[:_MAX_NAME], queue=queue[:_MAX_NAME], gpu_type=gpu_type(job)[:_MAX_NAME])

    @property
    def key(self) -> tuple[str, str, str]:
        return self.user, self.queue, self.gpu_type


def gpu_type(job: MPIJob) -> str:
    """Empty if the job does not say. A resource of its own, such as a MIG slice, says more than the node's label."""
    if job.resources.gpu_resource != Resources().gpu_resource:
        return job.resources.gpu_resource
    pod = dig(job.manifest, "spec", "mpiReplicaSpecs", "Worker", "template")
    pod = pod or apply_patch({"spec": {"nodeSelector": job.scheduling.node_selector}}, job.pod_patch.worker)
    return next((str(value) for label in TYPE_LABELS if (value := dig(pod, "spec", "nodeSelector", label))), "")
