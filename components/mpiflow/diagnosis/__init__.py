"""From evidence to a diagnosis, and from a diagnosis to the decision to restart. Pure: no I/O and no clock."""

from mpiflow.diagnosis.cluster import hopeless
from mpiflow.diagnosis.diagnose import diagnose
from mpiflow.diagnosis.log_sampling import sample
from mpiflow.diagnosis.metric_lines import last_metrics
from mpiflow.diagnosis.recovery import costs_restart, should_restart, with_checkpoint

__all__ = ["costs_restart", "diagnose", "hopeless", "last_metrics", "sample", "should_restart", "with_checkpoint"]
