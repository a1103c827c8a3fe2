"""Recognises a launcher among a command's words."""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from mpiflow.job.shell_parser import ASSIGNMENT

MPI = ("mpirun", "horovodrun")
"""The launchers whose ranks find each other through MPI."""
MENTION = re.compile("mpirun|mpiexec|[op]rterun|horovodrun|torchrun|deepspeed|accelerate|torch.distributed")
PYTHON = re.compile(r"(?:.*/)?python[\d.]*")

_MPIRUN = re.compile(r"(mpirun|mpiexec)([.-](?!py$|sh$)\w+)?|orterun|prterun")
_PROGRAMS = {name: name for name in ("horovodrun", "torchrun", "deepspeed")} | {"accelerate-launch": "accelerate"}
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torch.distributed.launch",
    "accelerate.commands.launch": "accelerate",
    "deepspeed.launcher.runner": "deepspeed",
}
_WRAPPERS = {
    *("env", "exec", "time", "nice", "nohup", "timeout", "stdbuf", "numactl", "taskset", "srun"),
    *("uv", "poetry", "conda", "mamba", "micromamba", "pixi", "run"),
}
_QUESTIONS = ("--version", "-V", "--help", "-h", "--check-build", "-cb")


class Found(NamedTuple):
    launcher: str
    start: int
    end: int
    """`words[start:end]` name the launcher, and its flags follow."""


def at(words: Sequence[str], start: int = 0) -> Found | None:
    """The launcher that begins at this word, unless it is only asked for its version or its help."""
    name, end = posixpath.basename(words[start]), start + 1
    launcher = "mpirun" if _MPIRUN.fullmatch(name) else _PROGRAMS.get(name)
    if name == "accelerate" and "launch" in words[end : end + 1]:
        launcher, end = name, end + 1
    elif PYTHON.fullmatch(name):
        while end < len(words) and re.fullmatch("-[uBOEsI]+|-[WX].*", words[end]):
            end += 2 if words[end] in ("-W", "-X") else 1
        if end + 1 < len(words) and words[end] == "-m":
            launcher, end = _MODULES.get(words[end + 1]), end + 2
    if launcher is None or any(word in _QUESTIONS for word in words[end : end + 1]):
        return None
    return Found(launcher, start, end)


def find(words: Sequence[str]) -> Found | None:
    """The launcher that a command runs, also behind wrappers and assignments, as in `env A=1 timeout 1h mpirun`."""
    for index, word in enumerate(words):
        if found := at(words, index):
            return found
        if posixpath.basename(word) in _WRAPPERS or ASSIGNMENT.match(word):
            continue
        is_option = index and (re.match(r"-|\d", word) or re.fullmatch("-[^=]+", words[index - 1]))
        if not is_option or PYTHON.fullmatch(word) or word.endswith((".py", ".sh")):
            break
    return None
