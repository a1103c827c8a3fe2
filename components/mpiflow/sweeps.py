"""The public name of `mpiflow.workflows.sweeps`."""

from mpiflow.workflows.sweeps.ranking import SweepResult, TrialResult
from mpiflow.workflows.sweeps.submission import cancel, get, submit
from mpiflow.workflows.sweeps.sweep import Sweep, SweepFailed

__all__ = ["Sweep", "SweepFailed", "SweepResult", "TrialResult", "cancel", "get", "submit"]
