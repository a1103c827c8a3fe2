"""A short job that checks something on a user's image and nodes, and what it found."""

from mpiflow.errors import JobFailed
from mpiflow.job import MPIJob, input_names
from mpiflow.model.check import Check
from mpiflow.run import Run

SHORT_JOB = {
    **dict.fromkeys(("code", "dataset", "model", "inputs", "checkpoints", "resume_from", "webhook", "stall_timeout")),
    "translated_from": None,  # Or the new command would take out the counts and flags that a launch line gave.
    "requirements": None,
    "tracking": None,
    "register": None,
    "max_restarts": 0,
    "timeout": "5m",
    "grace_period": "5s",
}


def short_job(job: MPIJob, name: str, command: list[str], workers: int) -> MPIJob:
    """In the shape of `job`'s workers and in its queue, where it waits ten minutes unless `job` has a limit."""
    changes = {
        "name": name,
        "command": command,
        "workers": workers,
        "scheduling.queue_timeout": job.scheduling.queue_timeout or "10m",
    }
    about_inputs = {f"env.{name}": None for name, value in job.env.items() if input_names.PREFIX in value}
    return job.merged(SHORT_JOB | changes | about_inputs)


def reported(run: Run, word: str) -> dict[int, dict[str, str]]:
    """For each rank that printed one, its line of the form `WORD name=value ...`."""
    lines = (line for line in run.logs() if line.text.startswith(f"{word} "))
    return {line.rank or 0: dict(pair.partition("=")[::2] for pair in line.text.split()[1:]) for line in lines}


def failed_check(name: str, error: JobFailed) -> Check:
    diagnosis = error.diagnosis
    summary = " ".join([f"{error.status.run}: {diagnosis.summary} ({diagnosis.kind}).", *diagnosis.evidence[:1]])
    return Check.failed(name, summary, diagnosis.next_step)
