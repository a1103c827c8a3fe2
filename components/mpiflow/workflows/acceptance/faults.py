"""One run that loses a rank and then hangs, and what it shows of the gang, restarts, hangs and checkpoints."""

from collections.abc import Iterable
from importlib.resources import files

from mpiflow.client import Client
from mpiflow.diagnosis.text import count, duration
from mpiflow.errors import JobFailed, MpiflowError
from mpiflow.job import MPIJob
from mpiflow.model.check import Check, all_passed
from mpiflow.model.status import LogLine, RunStatus
from mpiflow.run import OnLog, Run
from mpiflow.workflows.short_job import failed_check, short_job

_HANG_SECONDS = 10
_FAULTS = ["killed", "hang"]


def faulty_job(job: MPIJob) -> MPIJob:
    command = ["sh", "-c", (files(__package__) / "faults.sh").read_text()]
    store = {"checkpoints.to": job.checkpoints.to, "checkpoints.secret": job.checkpoints.secret}
    changes = {"max_restarts": len(_FAULTS), "hang_timeout": _HANG_SECONDS, **store}
    return short_job(job, "mpiflow-acceptance", command, job.workers).merged(changes)


def check(client: Client, job: MPIJob, on_log: OnLog | None) -> list[Check]:
    run = client.submit(faulty_job(job))
    try:
        status, stored = run.wait(on_log), _checkpoint(run)
    except JobFailed as error:
        if error.diagnosis.kind != "collect-failed":
            return [failed_check("restart" if _lines(run.logs(), "fault") else "gang", error)]
        status, stored = error.status, failed_check("checkpoint", error)
    log = list(run.logs())
    checks = [_gang(run, status, log), *_restarts(run, status, log), stored]
    if all_passed(checks):
        run.delete()
    return checks


def _lines(log: Iterable[LogLine], start: str) -> list[LogLine]:
    return [line for line in log if line.rank is not None and line.text.startswith(start)]


def _gang(run: Run, status: RunStatus, log: list[LogLine]) -> Check:
    record, view = run.record(), run.view()
    times = [line.time for line in _lines(log, "up resumed=0")]
    if len(times) == 1:
        return Check.not_checked("gang", "Starting together: it takes two ranks.")
    summary = f"{count(len(times), 'rank')} started within {duration(max(max(times) - min(times), 0.1))} of each other"
    if record.context["backend"] == "local":
        return Check.ok("gang", f"{summary}.")
    nodes = {worker.node for worker in view.attempts[-1].workers}
    summary += (
        f", on {count(len(nodes), 'node')}, {duration(max(times) - status.created.timestamp())} after the submit."
    )
    scheduling = record.job.scheduling
    if not (scheduling.gang or scheduling.queue):
        fix = "Set scheduling.queue or scheduling.gang."
        return Check.warning("gang", f"{summary} With no gang scheduler, some could hold GPUs while others wait.", fix)
    return Check.ok("gang", f"{summary} They were admitted together by {scheduling.gang or 'kueue'}.")


def _restarts(run: Run, status: RunStatus, log: list[LogLine]) -> list[Check]:
    faults = _lines(log, "fault")
    expected = [(kind, line.rank) for kind, line in zip(_FAULTS, faults, strict=False)]
    if status.attempt > 1 or [(each.kind, each.rank) for each in status.recent_restarts] != expected:
        found = "; ".join(each.summary for each in status.recent_restarts) or "none"
        summary = (
            f"{run.id} should have restarted in place for one killed rank, and then one that hung. Found: {found}."
        )
        return [Check.failed("restart", summary, f"See `mpiflow report {run.id}`.")]
    killed, hung = (
        duration(max(line.time for line in _lines(log, f"up resumed={number}")) - fault.time)
        for number, fault in enumerate(faults, 1)
    )
    rank = faults[0].rank
    return [
        Check.ok("restart", f"All ranks ran again in place {killed} after rank {rank} was killed."),
        Check.ok(
            "hang", f"Rank {rank} was stopped, named and restarted after {hung}; hang_timeout was {_HANG_SECONDS}s."
        ),
    ]


def _checkpoint(run: Run) -> Check:
    resumed = "Every rank read each checkpoint back as it was written"
    try:
        model = run.verify()
    except MpiflowError as error:
        return Check.failed("checkpoint", f"{resumed}, but the model of {run.id} cannot be read. {error}")
    if model.problems:
        return Check.failed("checkpoint", f"{resumed}, but {model.path} is damaged: {'; '.join(model.problems)}")
    if not run.record().job.checkpoints.to:
        return Check.ok("checkpoint", f"{resumed}, and the model is intact. Set checkpoints.to to test a store too.")
    return Check.ok("checkpoint", f"{resumed}, and the model is intact in {model.path}.")
