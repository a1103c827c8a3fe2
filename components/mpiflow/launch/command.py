"""How a job's command becomes a rank: the files that each worker holds, and mpirun's flags.

A backend puts `rank_files` in a folder that the ranks can write, and has mpirun start `sh FOLDER/rank.sh`.

    env          optional; sh that exports the worker's environment
    events       the wrappers append their events here
    RANK.out     a FIFO for each rank that belongs on this worker, made and read by the backend
    RANK.pid     the command's process, to be signalled directly
    stopping     while it exists, wrappers whose command has ended stay alive
"""

import re
import shlex
from importlib.resources import files

from mpiflow.job import MPIJob

FOLDER_VARIABLES = (
    "MPIFLOW_CODE",
    "MPIFLOW_DATASET",
    "MPIFLOW_MODEL",
    "MPIFLOW_CHECKPOINTS",
    "MPIFLOW_OUTPUT",
    "MPIFLOW_RESUME_FROM",
)
RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
SECRET_PREFIX = "MPIFLOW_SECRET_"
LEAST_LOCKED_KIB = 1 << 20
"""The locked memory that a rank needs for RDMA."""

_REFERENCE = re.compile(r"\$\(([A-Za-z_][A-Za-z0-9_]*)\)")


def rank_files(job: MPIJob) -> dict[str, str]:
    here = files("mpiflow.launch")
    return {
        "rank.sh": (here / "rank.sh").read_text(),
        "sitecustomize.py": (here / "rank_python.py").read_text(),
        "command.sh": _command_script(job),
    }


def mpirun_arguments(job: MPIJob) -> list[str]:
    return ["-np", str(job.world_size), *job.mpirun_flags]


def mpirun_script() -> str:
    """What every mpirun is started through. It finds out which MPI that is, and adds its flags."""
    return (files("mpiflow.launch") / "mpirun.sh").read_text()


def names_secrets(job: MPIJob) -> bool:
    """Whether the command may refer to a key of one of the job's secrets, whose names only the worker knows."""
    names = {name for argument in job.command for name in _REFERENCE.findall(argument)}
    return bool(job.secrets and names - _known(job))


def _known(job: MPIJob) -> set[str]:
    return {*FOLDER_VARIABLES, *RANK_VARIABLES, *job.env}


def _command_script(job: MPIJob) -> str:
    lines = [f"export {name}={shlex.quote(value)}" for name, value in job.env.items()]
    lines.append("set -- " + " ".join(_word(argument, job) for argument in job.command))
    return "\n".join(lines) + "\n"


def _word(argument: str, job: MPIJob) -> str:
    """One sh word. A reference to anything else, such as `$(hostname)` in a shell script, stays as it was typed."""
    known, word = _known(job), ""
    for index, part in enumerate(_REFERENCE.split(argument)):
        if index % 2 == 0:
            word += shlex.quote(part) if part else ""
        elif part in known:
            word += f'"${{{part}}}"'
        elif job.secrets:
            word += f'"${{{SECRET_PREFIX}{part}-\\$({part})}}"'
        else:
            word += f"'$({part})'"
    return word or "''"
