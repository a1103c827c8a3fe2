"""The public name of `mpiflow.workflows.usage`."""

from mpiflow.workflows.usage import Usage, UsageRow, usage

__all__ = ["Usage", "UsageRow", "usage"]
