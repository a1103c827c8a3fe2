"""Turns an attempt's log and facts into a diagnosis, and decides whether to restart. Pure: no I/O and no clock.

To add a failure kind, define its `Cause` in failure_kinds.py. Then map its evidence to it: a line that a rank or mpirun
prints in error_patterns.py, or a pod's, event's or Workload's reason in cluster.py. A test checks that
docs/troubleshooting.md lists the kind.
"""

from mpiflow.diagnosis.cluster import is_unrecoverable
from mpiflow.diagnosis.log_sampling import sample
from mpiflow.diagnosis.metric_lines import last_metrics
from mpiflow.diagnosis.recovery import costs_restart, should_restart, with_checkpoint
from mpiflow.diagnosis.root_cause import diagnose

__all__ = [
    "costs_restart",
    "diagnose",
    "is_unrecoverable",
    "last_metrics",
    "sample",
    "should_restart",
    "with_checkpoint",
]
