"""A user manifest as one attempt sends it. Pure."""

import copy

from mpiflow.backends.kubernetes.api.objects import MPI_JOB, TRAIN_JOB, Kind, Object, dig
from mpiflow.backends.kubernetes.render import common
from mpiflow.job import MPIJob
from mpiflow.model.record import Record


def kind_of(job: MPIJob) -> Kind:
    """The kind of object that each attempt creates."""
    return MPI_JOB if dig(job.manifest, "kind") == MPI_JOB.name else TRAIN_JOB


def render_user_manifest(record: Record, namespace: str) -> Object:
    """Named after the attempt and owned by the record. The spec changes only to free the GPUs when the job ends."""
    body: Object = copy.deepcopy(record.job.manifest or {})
    given = body["metadata"]
    labels = given.get("labels", {}) | common.attempt_labels(record)
    body |= common.new_object(kind_of(record.job), record.attempt_name, namespace, labels, record)
    if given.get("annotations"):
        body["metadata"]["annotations"] = given["annotations"]
    if body["kind"] == MPI_JOB.name and dig(body, "spec", "runPolicy", "cleanPodPolicy") in (None, "None"):
        common.section(body, "spec", "runPolicy")["cleanPodPolicy"] = "Running"  # Else the workers outlive the job.
    return body
