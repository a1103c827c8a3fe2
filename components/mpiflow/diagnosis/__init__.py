"""From evidence to a diagnosis, and from a diagnosis to the decision to restart. Pure: no I/O and no clock."""

from mpiflow.diagnosis.cluster import hopeless
from mpiflow.diagnosis.metrics import last_metrics
from mpiflow.diagnosis.recovery import costs_restart, should_restart, with_checkpoint
from mpiflow.diagnosis.selection import keep
from mpiflow.diagnosis.verdict import diagnose

__all__ = ["costs_restart", "diagnose", "hopeless", "keep", "last_metrics", "should_restart", "with_checkpoint"]
