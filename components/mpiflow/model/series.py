"""The history of a metric."""

from mpiflow.model.status import Data


class Series(Data, frozen=True):
    """One metric over a run's attempts, in the order printed, from each attempt's lowest rank that prints it.

    A long one is downsampled. Its first and last points survive, and of each stretch the lowest value, the highest, and
    the first that is not finite. After a restart, steps may repeat.
    """

    name: str
    axis: str
    """What a step is: the first of `step`, `global_step`, `iteration` and `epoch` that every line of the metric has,
    or else `seconds` since the run was submitted."""
    points: tuple[tuple[float, float | None], ...]
    """Each step and its value, which is None if it was not finite."""
    attempts: tuple[int, ...]
    """Each point's attempt."""
    times: tuple[float, ...]
    """When each point was printed, in seconds since the epoch."""
    printed: int
    """How many points there were before downsampling."""
