"""Where a run's ranks are, at one moment."""

from mpiflow.model.status import Data


class StackGroup(Data, frozen=True):
    """Ranks with the same stack and state."""

    ranks: tuple[int, ...]
    workers: tuple[int, ...] = ()
    state: str
    """running, idle, blocked, stopped, traced, communication, gpu, flushing, finished or unknown."""
    where: str = ""
    python: tuple[str, ...] = ()
    """Frames, innermost first."""
    native: tuple[str, ...] = ()
    """What the innermost Python frame called."""


class Stacks(Data, frozen=True):
    ranks: int
    odd_rank: int | None = None
    """The rank that differs from the others."""
    groups: tuple[StackGroup, ...] = ()
    """The odd rank's first, and then the largest."""
    other_ranks: int = 0
    """How many ranks are in groups that are left out."""
