"""A row of a list of jobs: one of our runs, or a TrainJob or MPIJob that something else made."""

from datetime import datetime
from typing import Literal

from mpiflow.model.status import Data, Phase

JobKind = Literal["TrainingRun", "TrainJob", "MPIJob"]


class RunSummary(Data, frozen=True):
    kind: JobKind
    """Only a TrainingRun has a page, logs and metrics. A local run is one too."""
    namespace: str
    run: str
    name: str
    """The job's name, which its runs share."""
    phase: Phase
    detail: str = ""
    """Why it waits, what it is doing, or why it failed."""
    failure_kind: str | None = None
    cancelling: bool = False
    workers: int | None = None
    workers_running: int = 0
    gpus: int = 0
    queue: str | None = None
    submitted_by: str = ""
    created: datetime
    ended: datetime | None = None
    """A run lasts from `created` until this, or until now."""
    restarts: int = 0
    goodput: float | None = None
    gpu_hours: float | None = None
    metrics: dict[str, float | None] = {}
    warnings: tuple[str, ...] = ()
