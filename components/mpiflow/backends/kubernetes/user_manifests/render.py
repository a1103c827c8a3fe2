"""A user's manifest as one attempt sends it. Pure."""

import copy

from mpiflow.backends.kubernetes.api.objects import MPI_JOB, TRAIN_JOB, Kind, Object, dig
from mpiflow.backends.kubernetes.render import common as parts
from mpiflow.job import MPIJob
from mpiflow.model.record import Record


def kind_of(job: MPIJob) -> Kind:
    """What each attempt of the job is."""
    return MPI_JOB if dig(job.manifest, "kind") == MPI_JOB.name else TRAIN_JOB


def render_user_manifest(record: Record, namespace: str) -> Object:
    """It takes the attempt's name, and belongs to the record. Its spec changes only so that no GPU is left held."""
    body: Object = copy.deepcopy(record.job.manifest or {})
    given = body["metadata"]
    labels = given.get("labels", {}) | parts.attempt_labels(record)
    body["metadata"] = parts.metadata(record.attempt_name, namespace, labels, record)
    if given.get("annotations"):
        body["metadata"]["annotations"] = given["annotations"]
    if body["kind"] == MPI_JOB.name and dig(body, "spec", "runPolicy", "cleanPodPolicy") in (None, "None"):
        parts.section(body, "spec", "runPolicy")["cleanPodPolicy"] = "Running"  # Else the workers outlive the job.
    return body
