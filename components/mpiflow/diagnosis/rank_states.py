"""Adds to a run's view what only its log tells: how each rank fared, and what each attempt resumed from."""

from collections import defaultdict
from collections.abc import Iterable

from mpiflow.diagnosis.log_scan import LogScan, scan_log
from mpiflow.job import MPIJob
from mpiflow.launch.events import parse_event
from mpiflow.model.status import LogLine
from mpiflow.model.views import AttemptView, RankView, RunView


def with_ranks(run: RunView, lines: Iterable[LogLine]) -> RunView:
    events: dict[int, list[LogLine]] = defaultdict(list)
    resumed: dict[int, str] = {}
    for line in lines:
        if event := parse_event(line):
            events[line.attempt].append(line)
            if event.name == "resume":
                resumed[line.attempt] = event.fields.get("checkpoint", "")
    attempts = (_attempt(each, run.job, events[each.number], resumed.get(each.number)) for each in run.attempts)
    return run.model_copy(update={"attempts": tuple(attempts)})


def _attempt(attempt: AttemptView, job: MPIJob, events: list[LogLine], resumed: str | None) -> AttemptView:
    scan = scan_log(events, attempt.number, job.world_size)
    slots = (scan.world_size or 0) // job.workers or job.slots_per_worker  # A retry may have changed the job's.
    workers = tuple(
        worker.model_copy(update={"ranks": tuple(_rank(worker.index * slots + n, attempt, scan) for n in range(slots))})
        for worker in attempt.workers
    )
    return attempt.model_copy(update={"workers": workers, "resumed_from": resumed})


def _rank(rank: int, attempt: AttemptView, scan: LogScan) -> RankView:
    if attempt.outcome == "succeeded":
        return RankView(rank=rank, state="exited", exit_code=0)
    if rank in scan.exits:
        return RankView(rank=rank, state="exited", exit_code=scan.exits[rank].code)
    if attempt.diagnosis and attempt.diagnosis.rank == rank:
        return RankView(rank=rank, state="failed")
    if rank not in scan.hosts:
        return RankView(rank=rank, state="not-started")
    return RankView(rank=rank, state="stopped" if attempt.outcome else "running")
