"""Gives the job exactly as many ranks as an mpirun line started, or says why their number cannot be known."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mpiflow.convert.arithmetic import HOSTFILE
from mpiflow.convert.result import Result
from mpiflow.errors import BadInput
from mpiflow.job.launchers import hosts
from mpiflow.job.launchers.line import Line
from mpiflow.job.shell_words import Word
from mpiflow.job.spec import MAX_SLOTS, MAX_WORKERS

WHERE = "The mpirun line"

_BY_HARDWARE = re.compile(r"ppr:|n_?persocket|pernode|PERHOST|rank_?file|no-?local|NOLOCAL|no_schedule_local")
_SETTING = re.compile(r"(?:OMPI|PRTE)_MCA_rmaps_|I_MPI_PERHOST")
_OPERATORS_HOSTFILE = re.compile(rf"{HOSTFILE}|\$.*(?:default_hostfile|HYDRA_HOST_FILE)\W?")


class Asked(NamedTuple):
    """What a line says. Where it says nothing, it fills the workers' slots."""

    total: int | None = None
    per_worker: int | None = None


def asked(line: Line, env: Mapping[str, Word]) -> Asked:
    total, each = (count.value if count else None for count in (line.total, line.slots))
    if flag := line.unknown_counts.get("total") or (None if total else line.unknown_counts.get("slots")):
        raise _unknown(f"only a running shell knows {flag}")
    for flag in line.mpirun_flags:
        if re.fullmatch(r"(?:np|n|c|N|ppn)\d+|app|configfile", flag.name):
            raise _unknown(f"{flag} is not understood")
    if total:
        return Asked(total, each)
    settings = [f"{name}={word.text}" for name, word in (*env.items(), *line.env.items()) if _SETTING.match(name)]
    for text in (*(flag.typed for flag in line.mpirun_flags), *settings):
        if _BY_HARDWARE.search(text):
            raise _unknown(f"`{text}` decides it")
    if line.hosts:
        if (named := hosts.from_list(line, line.hosts)) is None:
            raise _unknown(f"only a running shell knows {line.hosts}")
        return Asked(sum(each or slots or 1 for slots in named.values()), each)
    if line.hostfile and not _OPERATORS_HOSTFILE.fullmatch(line.hostfile.value):
        if not each:
            raise _unknown(f"it is in the file of {line.hostfile}")
        line.warn(f"The file of {line.hostfile} is taken to name every worker.")
    return Asked(None, each)


def fit(ranks: Asked, workers: int, slots: int, result: Result) -> None:
    """Sets the job's workers and slots. A job fills every slot, and its workers are all alike."""
    slots = ranks.per_worker or slots
    total = ranks.total or workers * slots
    if total % workers == 0 and not ranks.per_worker:
        each = total // workers
    else:
        each = next(size for size in range(min(slots, total, MAX_SLOTS), 0, -1) if total % size == 0)
    if each > MAX_SLOTS or total // each > MAX_WORKERS:
        raise BadInput(
            f"A job cannot have {total:,} ranks as {total // each:,} workers of {each:,}. Check the numbers."
        )
    fields = {"workers": total // each, "slots_per_worker": each}
    if (total // each, each) != (workers, slots):
        # More workers need no more GPUs for each rank.
        if total // each > workers and each < slots and (gpus := result.job.resources.gpus) and gpus % slots == 0:
            fields["resources.gpus"] = gpus // slots * each
        now = ", ".join(f"{name}: {value}" for name, value in fields.items())
        result.note(
            WHERE,
            f"It starts {total} ranks on {workers} workers of {slots} slots, and mpiflow fills every slot. "
            f"The job has {now}.",
        )
    result.job = result.job.merged(fields)


def _unknown(why: str) -> BadInput:
    return BadInput(f"{WHERE}: The number of ranks cannot be told, since {why}. Write it out, as in `-np 16`.")
