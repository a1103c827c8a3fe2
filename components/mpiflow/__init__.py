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
    NoController,
    NotRunning,
    Problem,
    ReadOnly,
    RunChanged,
    RunNotFound,
    Unavailable,
    WaitTimeout,
)

if TYPE_CHECKING:
    from mpiflow.client import Client
    from mpiflow.job import MPIJob, Source
    from mpiflow.lifecycle.updates import Update
    from mpiflow.model.check import Check
    from mpiflow.model.stacks import Stacks
    from mpiflow.model.status import (
        Collection,
        Diagnosis,
        Downloaded,
        LogLine,
        Phase,
        Registration,
        RunStatus,
        StagedInput,
    )
    from mpiflow.model.views import LogPage, RunView
    from mpiflow.run import Run
    from mpiflow.workflows.selection import Selection

__all__ = [
    "BadInput",
    "Check",
    "Client",
    "Collection",
    "Diagnosis",
    "Downloaded",
    "InvalidJob",
    "JobCancelled",
    "JobFailed",
    "KeyConflict",
    "LogLine",
    "LogPage",
    "MPIJob",
    "MpiflowError",
    "NoController",
    "NotRunning",
    "Phase",
    "Problem",
    "ReadOnly",
    "Registration",
    "Run",
    "RunChanged",
    "RunNotFound",
    "RunStatus",
    "RunView",
    "Selection",
    "Source",
    "Stacks",
    "StagedInput",
    "Unavailable",
    "Update",
    "WaitTimeout",
]

# A name comes from the first of these that has it, so the quickest to load are first.
_MODULES = (
    *("model.status", "model.check", "model.stacks", "job", "model.views", "lifecycle.updates", "run", "client"),
    "workflows.selection",
)


def __getattr__(name: str) -> object:
    """Loads on first use, so that the command line and the helper processes start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'mpiflow' has no attribute {name!r}")
    modules = (import_module(f"mpiflow.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
