"""The public name of `mpiflow.workflows.probe`."""

from mpiflow.workflows.probe import Probe, probe

__all__ = ["Probe", "probe"]
