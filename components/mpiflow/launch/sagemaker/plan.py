"""What a worker needs to know of the job, and the lines with which a rank takes up its worker's /opt/ml."""

from pydantic import BaseModel

from mpiflow.job import MPIJob, input_names
from mpiflow.job.command import script_index
from mpiflow.job.sagemaker import Channel, SageMaker

FILE = "sagemaker.json"
BEFORE, AFTER = "before.sh", "after.sh"
"""A worker's settings, which are sourced before and after the job's `env` and `command`."""


class Plan(BaseModel, frozen=True):
    settings: SageMaker
    name: str
    program: str
    has_code: bool
    has_launcher: bool
    channels: dict[str, Channel]
    """By the variable that holds the input's folder."""
    workers: int
    slots: int
    gpus: int
    cpu: str | None


def files(job: MPIJob) -> dict[str, str]:
    if not job.sagemaker:
        return {}
    channels = job.sagemaker.channels_of(job.sources)
    plan = Plan(
        settings=job.sagemaker,
        name=job.name,
        program=next((word for word in job.command if word.endswith((".py", ".sh"))), job.command[0]),
        has_code=bool(job.code),
        has_launcher=bool(job.translated_from),
        channels={input_names.variable(name): channel for name, channel in channels.items()},
        workers=job.workers,
        slots=job.slots_per_worker,
        gpus=job.resources.gpus,
        cpu=job.resources.cpu,
    )
    return {FILE: plan.model_dump_json()}


def prefix(worker: int | str) -> str:
    """How the names of a worker's files start, in the ranks' folder."""
    return f"sagemaker-{worker}-"


def around(lines: list[str], job: MPIJob) -> list[str]:
    """Adds to the lines of command.sh. `mpiflow exec` has no RANK, and takes the first worker that has files here."""
    if not job.sagemaker:
        return lines
    own = prefix(f"$((${{RANK:-0}} / {job.slots_per_worker}))")
    find = f'for mpiflow_sm in "$0/{own}{BEFORE}" "$0"/{prefix("*")}{BEFORE}; do [ -f "$mpiflow_sm" ] && break; done'
    # The first word after a shell's script is its $0.
    name = ['set -- "$@" sh'] if script_index(job.command) == len(job.command) - 1 else []
    return [find, '. "$mpiflow_sm"', *lines, *name, f'. "${{mpiflow_sm%{BEFORE}}}{AFTER}"']
