"""Renders the files with which a worker runs the job's command as a rank, and mpirun's arguments.

A backend puts `rank_files` in a folder that the ranks can write, and has mpirun start `sh FOLDER/rank.sh`.

    env          optional; sh that exports the worker's environment
    start.env    sh that exports the variables of this start, such as the checkpoint; written by the agent
    shell.sh     present if the command is a shell script; signals must then go to its process group
    events       the wrappers write their events to this FIFO
    RANK.out     a FIFO for each rank that belongs on this worker, made and read by the agent
    RANK.pid     the command's process, to be signalled directly
    RANK.tensorboard   the event files that a Python rank has opened, each path ended by a NUL
    stopping     while it exists, wrappers whose command has ended stay alive
"""

import shlex
from collections.abc import Iterable
from datetime import timedelta
from importlib.resources import files
from pathlib import PurePath, PurePosixPath

from mpiflow.agent.settings import Settings
from mpiflow.job import MPIJob, variables
from mpiflow.job.command import script_index
from mpiflow.job.variables import Reference
from mpiflow.launch import launcher_variables
from mpiflow.launch.fail_fast import add_checks
from mpiflow.launch.sagemaker import plan as sagemaker
from mpiflow.model.record import Record
from mpiflow_initializers import workspace as layout

SECRET_PREFIX = "MPIFLOW_SECRET_"
_FOR_A_DIAGNOSIS = ("name", "workers", "slots_per_worker", "max_restarts", "timeout", "stall_timeout", "hang_timeout")


def rank_files(job: MPIJob) -> dict[str, str]:
    here = files("mpiflow.launch")
    return {
        "rank.sh": (here / "rank.sh").read_text(),
        "sitecustomize.py": (here / "rank_python.py").read_text(),
        "command.sh": _command_script(job),
        **({"shell.sh": (here / "shell.sh").read_text()} if script_index(job.command) else {}),
        **({"mpiflow_mlflow.py": (here / "rank_mlflow.py").read_text()} if job.tracking else {}),
        **sagemaker.files(job),
    }


def mpirun_arguments(job: MPIJob) -> list[str]:
    return ["-np", str(job.world_size), *job.mpirun_flags]


def agent_settings(
    record: Record, workspace: PurePath, *, saves_log: bool = True, idle_gpus_after: timedelta | None = None
) -> Settings:
    """For the newest attempt. `workspace` is where the ranks see it."""
    job, attempt, whole = record.job, record.attempt, record.job.to_dict()
    known = {name: whole[name] for name in _FOR_A_DIAGNOSIS if name in whole}
    return Settings(
        workers=job.workers,
        slots=job.slots_per_worker,
        mpirun_arguments=mpirun_arguments(job),
        needs_mpi=job.needs_mpi,
        grace_period=job.grace_period.total_seconds(),
        timeout=attempt.timeout,
        stall_timeout=job.stall_timeout.total_seconds() if job.stall_timeout else None,
        hang_timeout=job.hang_timeout.total_seconds() if job.hang_timeout else None,
        restarts=record.restarts,
        job=known | {"slots_per_worker": job.slots_per_worker, "command": ["true"]},
        checkpoints=str(workspace / layout.checkpoints(record.id)),
        output=str(workspace / layout.output(record.id)),
        outcome_file=str(workspace / layout.outcome_file(record.id, attempt.number, record.incarnation)),
        log_file=str(workspace / layout.logs(record.id) / f"attempt-{attempt.number}.log") if saves_log else None,
        gpus=attempt.gpus,
        idle_gpus_after=idle_gpus_after.total_seconds() if idle_gpus_after else None,
    )


def mpirun_script() -> str:
    """The wrapper around mpirun. It detects the MPI implementation and adds the flags for it."""
    return (files("mpiflow.launch") / "mpirun.sh").read_text()


def refers_to_secrets(job: MPIJob) -> bool:
    """Whether the job may refer to a key of one of its secrets, whose names only the worker knows."""
    texts = (*variables.in_command(job.command, job.env), *variables.in_env(job.env).values())
    return bool(job.secrets) and any(isinstance(part, Reference) and not part.known for text in texts for part in text)


def plain_env(job: MPIJob) -> dict[str, str]:
    """The variables that a backend may set before the ranks start. The others need the worker's values to expand."""
    texts = variables.in_env(job.env)

    def as_text(part: str | Reference) -> str:
        return part if isinstance(part, str) else "" if part.known or part.if_unset or job.secrets else part.typed

    return {name: value for name, value in job.env.items() if "".join(map(as_text, texts[name])) == value}


def _command_script(job: MPIJob) -> str:
    lines = list(launcher_variables.exports(job))
    lines += [f"export {name}={_word(text, job)}" for name, text in variables.in_env(job.env).items()]
    if to := job.tracking:
        lines.append(f"export MLFLOW_TRACKING_URI={shlex.quote(to.mlflow)}")
        lines.append(f"export MLFLOW_EXPERIMENT_NAME={shlex.quote(to.experiment or job.name)}")
        lines.append((files("mpiflow.launch") / "tracking.sh").read_text())
    if job.requirements:
        lines.append('export PATH="$MPIFLOW_PACKAGES/bin:$PATH"')
        lines.append('export PYTHONPATH="$MPIFLOW_PACKAGES/hook${PYTHONPATH:+:$PYTHONPATH}"')
    command = list(job.command)
    if index := script_index(command):
        command[index], needs_bash = add_checks(command[index])
        lines.append('export MPIFLOW_SHELL="$0/shell.sh"')
    lines.append("set -- " + " ".join(_word(text, job) for text in variables.in_command(command, job.env)))
    if index and PurePosixPath(command[0]).name == "sh":
        # Bash replaces sh if the image has it. It is required if sh would misread the script, as dash does `&>`.
        lacks_bash_syntax = """ || ! "$1" -c '[[ 1 ]]' 2>/dev/null""" if needs_bash else ""
        lines.append(f'if command -v bash >/dev/null{lacks_bash_syntax}; then shift; set -- bash --norc "$@"; fi')
    return "\n".join(sagemaker.around(lines, job)) + "\n"


def _word(parts: Iterable[str | Reference], job: MPIJob) -> str:
    """One sh word. An expanded value is never read as code."""
    return "".join(shlex.quote(part) if isinstance(part, str) else _expansion(part, job) for part in parts) or "''"


def _expansion(reference: Reference, job: MPIJob) -> str:
    name, typed = reference.name, reference.typed.replace("$", "\\$").replace("}", "\\}")
    if reference.known:
        return f'"${{{name}}}"'
    if reference.if_unset == "empty":  # With no colon left over, which in a search path means the working folder.
        return f'"${{{name}:+{reference.before}${name}{reference.after}}}"'
    if reference.if_unset == "fail":
        return f'"${{{name}?is not set for the ranks. Set it under env, or write \\$\\${name} to pass it as text.}}"'
    if reference.if_unset == "keep":
        return f'"${{{name}-{typed}}}"'
    return f'"${{{SECRET_PREFIX}{name}-{typed}}}"' if job.secrets else shlex.quote(reference.typed)
