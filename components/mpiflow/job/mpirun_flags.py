"""Extra flags for mpirun. Those that mpiflow must set itself are refused."""

import re
import shlex

_PLACEMENT = re.compile(
    r"--?(np|n|c|N|H|f|host|hosts|hostfile|machinefile|default-hostfile|rankfile|app|configfile"
    r"|npernode|npersocket|pernode|ppn|perhost)(=.*)?|:"
)
_ENVIRONMENT = re.compile(r"--?(x|env|genv|envlist|genvlist)(=.*)?")


def split(flags: object) -> object:
    if not isinstance(flags, str):
        return flags
    try:
        return shlex.split(flags)
    except ValueError:
        raise ValueError("A quote is not closed. Close it, or write the flags as a list of words.") from None


def validate(flags: tuple[str, ...]) -> tuple[str, ...]:
    if flags and not flags[0].startswith("-"):
        raise ValueError("Give only mpirun's flags, such as [--mca, pml, ucx]. What a rank runs goes in command.")
    for flag in flags:
        if _PLACEMENT.fullmatch(flag):
            raise ValueError(f"mpiflow places the ranks itself. Remove {flag}, and set workers and slots_per_worker.")
        if _ENVIRONMENT.fullmatch(flag):
            raise ValueError(f"Every rank gets the job's env. Remove {flag}, and put the variable there.")
        if re.match(r"-[\w-]+\s", flag):
            raise ValueError("An item holds a flag and its value. List one word in each item, or write one string.")
    return flags
