"""What /proc says about a rank's processes. Reading it does not disturb them."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpiflow.agent import processes

_PYTHON = re.compile(r"(python|pypy|platform-python)[\d.]*[a-z]?")
_PAGE = 4096


def fields_of(path: str) -> dict[str, str]:
    """A file of `name: value` lines. Empty if it cannot be read."""
    pairs = (line.partition(":") for line in _text(path).splitlines())
    return {name: value.strip() for name, _, value in pairs}


def read(pid: int, by_parent: dict[int, list[int]]) -> dict[str, Any] | None:
    """The counters of a command and its descendants. None if it is gone, or there is no /proc.

    The main process is the first Python, or else the one that a wrapping shell waits for.
    """
    tree = {each: stat for each in (pid, *processes.descendants(pid, by_parent)) if (stat := processes.stat(each))}
    if pid not in tree:
        return None
    python = next((each for each, stat in tree.items() if _is_python(each, stat[0])), None)
    main = python or next((each for each in tree if not _waits_for_child(each, by_parent)), pid)
    helpers = [each for each in tree if each != main]
    watched = tree if not python or _waits_for_child(main, by_parent) else [main]
    cpu = _seconds(tree[main][12:14])
    return {
        "pid": main,
        "python": bool(python),
        "program": tree[main][0],
        "kernel_state": tree[main][1],
        "wchan": _wchan(main),
        "wakes": int(fields_of(f"/proc/{main}/status").get("voluntary_ctxt_switches", 0)),
        "cpu": cpu,
        "helper_cpu": sum(_seconds(stat[12:16]) for stat in tree.values()) - cpu,
        "helper_runs": any(tree[each][1] == "R" for each in helpers),
        "own_io": sum(_bytes(f"/proc/{each}/task/{each}/io") for each in watched),
        "io": sum(_bytes(f"/proc/{each}/io") + _PAGE * int(stat[10]) for each, stat in tree.items()),
        "io_known": bool(fields_of(f"/proc/{main}/io")),
    }


def _text(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""


def _is_python(pid: int, name: str) -> bool:
    with suppress(OSError):  # A script that starts with #! has its own name.
        name = os.path.basename(os.readlink(f"/proc/{pid}/exe")).removesuffix(" (deleted)")
    return bool(_PYTHON.fullmatch(name))


def _wchan(pid: int) -> str:
    return _text(f"/proc/{pid}/wchan").partition(".")[0].strip("0\n")


def _waits_for_child(pid: int, by_parent: dict[int, list[int]]) -> bool:
    return bool(by_parent.get(pid)) and bool(re.search("do_wait|sigsuspend|pipe_(read|wait)", _wchan(pid)))


def _seconds(ticks: list[str]) -> float:
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _bytes(path: str) -> int:
    io = fields_of(path)
    return sum(int(io.get(name, 0)) for name in ("rchar", "wchar", "read_bytes"))
