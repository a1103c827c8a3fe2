"""The job: its fields, and loading it from files, overrides and run forms."""

from mpiflow.job.form import from_form, parse_source
from mpiflow.job.sections import (
    Best,
    Checkpoints,
    Launcher,
    PodPatch,
    Rdma,
    Registry,
    Resources,
    Scheduling,
    Source,
    Toleration,
    Topology,
    Tracking,
    Volume,
    Webhook,
)
from mpiflow.job.spec import MPIJob

__all__ = [
    "Best",
    "Checkpoints",
    "Launcher",
    "MPIJob",
    "PodPatch",
    "Rdma",
    "Registry",
    "Resources",
    "Scheduling",
    "Source",
    "Toleration",
    "Topology",
    "Tracking",
    "Volume",
    "Webhook",
    "from_form",
    "parse_source",
]
