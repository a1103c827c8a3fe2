"""Resolves an image's tag to a digest, by a short run with no GPU.

Only a node has the site's mirrors, certificates and pull secrets.
"""

from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from mpiflow.client import Client
from mpiflow.errors import JobFailed, MpiflowError
from mpiflow.job import MPIJob
from mpiflow.job.patches import dig
from mpiflow.job.sections import MAIN_CONTAINER
from mpiflow.model.status import Diagnosis
from mpiflow.run import OnLog
from mpiflow.workflows.short_job import SHORT_JOB

_LEFT_OUT = ("resources", "launcher", "slots_per_worker", "mpirun_flags", "env", "rdma", "scheduling.topology")
_LEASE = timedelta(minutes=10)


class Image(NamedTuple):
    digest: str = ""
    """Empty if it could not be resolved."""
    pulled: bool = False
    """True if the digest is the registry's, and false if it is that of the node's cached copy."""
    problem: str = ""


def resolve(client: Client, job: MPIJob, on_log: OnLog | None = None) -> Image | None:
    """None if the image cannot change unnoticed: it is named by digest, or the job runs locally and has none."""
    if not job.image or "@" in job.image:
        return None
    short = _no_op_job(job)
    if client.backend.prepare(short).context["backend"] == "local":
        return None
    if on_log:
        on_log(f"Asking a node which image {job.image} is now.")
    pulling = always_pulling(short)
    digest, failure = _run_for_digest(client, pulling)
    if digest:
        return Image(digest, pulled=pulling != short)
    if pulling != short and failure and failure.kind == "image-pull":
        digest, failure = _run_for_digest(client, short)
    if digest:
        return Image(digest, problem=f"{job.image} cannot be pulled, so the copy that the node has counts.")
    cause = f"{failure.summary}, {failure.kind}" if failure else "no pod reported it"
    return Image(problem=f"The digest of {job.image} could not be learnt ({cause}), so it counts as changed.")


def always_pulling(job: MPIJob) -> MPIJob:
    """The job with `imagePullPolicy: Always`, unless it sets a policy itself."""
    patches = {}
    for role, patch in job.pod_patch:
        containers: dict[str, Any] = {each["name"]: each for each in dig(patch, "spec", "containers") or ()}
        main = containers.get(MAIN_CONTAINER, {"name": MAIN_CONTAINER})
        if "imagePullPolicy" in main:
            return job
        containers[MAIN_CONTAINER] = main | {"imagePullPolicy": "Always"}
        patches[role] = {"spec": {"containers": list(containers.values())}}
    return job.merged({"pod_patch": patches})


def _no_op_job(job: MPIJob) -> MPIJob:
    """One rank that does nothing, on the nodes that the workers would get."""
    tolerations = [each.manifest() for each in job.scheduling.tolerations]
    if job.resources.gpus:  # A cluster adds this one only to pods that ask for a GPU.
        tolerations.append({"key": job.resources.gpu_resource, "operator": "Exists"})
    changes = {
        "name": "mpiflow-image",
        "command": ["sh", "-c", ":"],
        "workers": 1,
        "scheduling.queue_timeout": "10m",
        "scheduling.tolerations": tolerations,
    }
    return job.merged(SHORT_JOB | dict.fromkeys(_LEFT_OUT) | changes)


def _run_for_digest(client: Client, job: MPIJob) -> tuple[str | None, Diagnosis | None]:
    run, failure = client.submit(job, lease=_LEASE), None
    try:
        try:
            run.wait()
        except JobFailed as error:
            failure = error.diagnosis
        return run.record().attempt.image_digest, failure
    finally:
        with suppress(MpiflowError):
            run.delete()
