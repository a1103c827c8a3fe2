"""The command line that runs a user's command with the ranks' environment and working folder."""

import os
from collections.abc import Sequence
from importlib.resources import files

from mpiflow.job import MPIJob


def beside_ranks(
    job: MPIJob, ranks_folder: str, worker: int, command: Sequence[str], terminal: os.terminal_size | None = None
) -> list[str]:
    """With no command, a shell. `terminal` is the size to give a new terminal before the command can read it.

    The job's `env` expands as it does for the worker's first rank. RANK and the like are not exported: a program that
    found them would try to join the live ranks.
    """
    first = job.slots_per_worker * worker
    values = dict.fromkeys(("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"), first)
    values |= dict.fromkeys(("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"), 0)
    values |= {"WORLD_SIZE": job.world_size, "LOCAL_WORLD_SIZE": job.slots_per_worker}
    lines = [] if job.manifest else [f"{name}={value}" for name, value in values.items()]
    if terminal:
        lines.append(f"stty rows {terminal.lines} cols {terminal.columns} 2>/dev/null")
    script = (files("mpiflow.launch") / "exec.sh").read_text().splitlines()
    lines += (line.strip() for line in script if line and not line.startswith("#"))  # On a cluster it goes in a URL.
    return ["/bin/sh", "-c", "\n".join(lines), ranks_folder, *command]
