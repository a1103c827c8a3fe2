"""Stage data, run MPI training and collect checkpoints, on a cluster or a laptop."""

from importlib import import_module
from typing import TYPE_CHECKING

from mpiflow.errors import (
    BadInput,
    InvalidJob,
    JobCancelled,
    JobFailed,
    KeyConflict,
    MpiflowError,
    ReadOnly,
    RunNotFound,
    Unavailable,
    WaitTimeout,
)

if TYPE_CHECKING:
    from mpiflow.client import Client
    from mpiflow.job import MPIJob, Source
    from mpiflow.lifecycle.updates import Update
    from mpiflow.model.check import Check
    from mpiflow.model.status import Collection, Diagnosis, LogLine, Phase, RunStatus, StagedInput
    from mpiflow.run import Run

__all__ = [
    "BadInput",
    "Check",
    "Client",
    "Collection",
    "Diagnosis",
    "InvalidJob",
    "JobCancelled",
    "JobFailed",
    "KeyConflict",
    "LogLine",
    "MPIJob",
    "MpiflowError",
    "Phase",
    "ReadOnly",
    "Run",
    "RunNotFound",
    "RunStatus",
    "Source",
    "StagedInput",
    "Unavailable",
    "Update",
    "WaitTimeout",
]

_MODULES = {
    "Check": "model.check",
    "Client": "client",
    "MPIJob": "job",
    "Run": "run",
    "Source": "job",
    "Update": "lifecycle.updates",
}


def __getattr__(name: str) -> object:
    """Loads on first use, so that the command line and the helper processes start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'mpiflow' has no attribute {name!r}")
    return getattr(import_module(f"mpiflow.{_MODULES.get(name, 'model.status')}"), name)
