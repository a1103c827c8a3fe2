"""The job: its fields, and loading it from files, overrides and run forms.

To add a field, declare it with a docstring on `MPIJob` in spec.py, or on its section in sections.py, with a type from
field_types.py. Then add it to docs/job.md and tests/job/everything.yaml, and run `make compiled` to update the schema.
"""

from mpiflow.job.form import from_form, parse_source
from mpiflow.job.sections import (
    Best,
    Checkpoints,
    Launcher,
    PodPatch,
    Rdma,
    Resources,
    Scheduling,
    Source,
    Toleration,
    Topology,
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
    "Resources",
    "Scheduling",
    "Source",
    "Toleration",
    "Topology",
    "Volume",
    "Webhook",
    "from_form",
    "parse_source",
]
