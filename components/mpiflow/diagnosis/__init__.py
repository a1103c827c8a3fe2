"""Turns an attempt's log and facts into a diagnosis, and decides whether to restart. Pure: no I/O and no clock."""

from mpiflow.diagnosis.cluster import is_unrecoverable, needs_new_attempt
from mpiflow.diagnosis.log_sampling import sample
from mpiflow.diagnosis.metric_lines import LastMetrics
from mpiflow.diagnosis.rank_states import with_ranks
from mpiflow.diagnosis.recovery import costs_restart, restart_in_place, should_restart, with_checkpoint
from mpiflow.diagnosis.root_cause import diagnose

__all__ = [
    "LastMetrics",
    "costs_restart",
    "diagnose",
    "is_unrecoverable",
    "needs_new_attempt",
    "restart_in_place",
    "sample",
    "should_restart",
    "with_checkpoint",
    "with_ranks",
]
