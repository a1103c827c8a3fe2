"""How many GPUs a job can have now, and what that means for it."""

from collections.abc import Iterator, Sequence
from typing import Literal

from mpiflow.job import MPIJob
from mpiflow.model.status import Data


class Queue(Data, frozen=True):
    name: str
    gpus: int | None = None
    """Its quota, if the user may read it."""
    gpus_free: int | None = None
    pending: int = 0
    """The jobs that wait for the same quota."""
    borrows: bool = False
    """It may borrow from a cohort."""


class Quota(Data, frozen=True):
    """A ResourceQuota's limit on GPUs."""

    name: str
    gpus: int
    gpus_free: int


class Advice(Data, frozen=True):
    field: str
    level: Literal["info", "warning", "error"]
    message: str


def advise(job: MPIJob, queues: Sequence[Queue], quotas: Sequence[Quota]) -> Iterator[Advice]:
    if not (asked := job.workers * job.resources.gpus):
        return

    def advice(level: Literal["info", "warning", "error"], text: str) -> Advice:
        message = f"The job asks for {asked:,} GPU{'s' * (asked != 1)}; {text}"
        return Advice(field="resources.gpus", level=level, message=message)

    for queue in (queue for queue in queues if queue.name == job.queue):
        free = f"{_are(queue.gpus_free or 0)} free in the queue {queue.name}"
        if queue.gpus is None:
            yield advice("info", f"you may not read the quota of the queue {queue.name}, so it may have to wait.")
        elif asked <= (queue.gpus_free or 0):
            yield advice("info", f"{free}{f', where {queue.pending:,} waiting may go first' * bool(queue.pending)}.")
        elif queue.borrows:
            yield advice("warning", f"{free}, so it will wait unless it can borrow the rest.")
        elif asked <= queue.gpus:
            yield advice("warning", f"{free}, so it will wait.")
        else:
            fix = "Ask for fewer, or choose another queue."
            yield advice("error", f"the queue {queue.name} has {queue.gpus:,} in all, so it would never start. {fix}")
    for quota in (quota for quota in quotas if asked > quota.gpus_free):
        free = f"{_are(quota.gpus_free)} free of {quota.gpus:,} in the ResourceQuota {quota.name}"
        fix = "Ask for fewer." if asked > quota.gpus else "Ask for fewer, or wait for other pods to end."
        yield advice("error" if asked > quota.gpus else "warning", f"{free}, which would refuse its pods. {fix}")


def _are(number: int) -> str:
    return "1 is" if number == 1 else f"{number:,} are" if number else "none are"
