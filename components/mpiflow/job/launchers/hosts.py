"""Takes counts from the hosts and GPUs that a line names. mpiflow chooses its own."""

import re
from collections.abc import Iterable, Sequence

from mpiflow.job.launchers.line import Count, Flag, Line, Untranslatable

Hosts = dict[str, int | None]
"""Each host's slots, where they are given."""

CHOSEN = "mpiflow names the hosts."
_HOST = re.compile(r"([\w.@-]+)(?::([1-9]\d{0,8})|\s.*?\bslots\s*=\s*([1-9]\d{0,8}).*|\s.*)?")


def from_list(line: Line, flag: Flag) -> Hosts | None:
    """Reads `a:8,b:8`."""
    line.replace(flag, CHOSEN)
    if (text := line.resolve(flag.value)) is None:
        line.unknown_counts.setdefault("workers", flag)
        return None
    return _hosts(text.split(","), f"{flag} is not a list of hosts. Write it like a:8,b:8.")


def from_file(line: Line, flag: Flag) -> Hosts | None:
    """Reads lines such as `a slots=8` and `a:8`."""
    line.replace(flag, CHOSEN)
    if (text := line.read_file(flag.value)) is None:
        line.unknown_counts.setdefault("workers", flag)
        return None
    entries = (entry.partition("#")[0] for entry in text.splitlines())
    return _hosts(entries, f"The file in {flag} is not a list of hosts. Write each like `a slots=8`, or set workers.")


def count(line: Line, slots: Sequence[int | None], source: str) -> None:
    """Fills one host after another with the line's ranks, as the launchers do."""
    total, each = line.total and line.total.value, slots[0]
    if len(set(slots)) > 1 and not line.slots:
        line.warn(f"The hosts of {source} differ in size, and a job's workers are all alike.")
        line.total = line.total or Count(sum(size or 1 for size in slots), source)
    elif line.slots and total:
        return
    elif each and total and (total <= each or total % each == 0) and total <= each * len(slots):
        line.workers, line.slots = Count(max(total // each, 1), source), Count(min(total, each), source)
    else:
        line.workers = line.workers or Count(min(len(slots), total or len(slots)), source)
        if each and not (total or line.slots):
            line.slots = Count(each, source)


def count_visible_gpus(line: Line) -> None:
    """For a launcher that starts one rank for each GPU that it sees."""
    if devices := visible_gpus(line):
        line.slots = Count(len(devices), f"`CUDA_VISIBLE_DEVICES={','.join(map(str, devices))}`")
        line.device = "gpu"


def visible_gpus(line: Line) -> list[int]:
    text = line.resolve("$CUDA_VISIBLE_DEVICES") or ""
    return list(map(int, text.split(","))) if re.fullmatch(r"[0-9]{1,4}(,[0-9]{1,4})*", text) else []


def _hosts(entries: Iterable[str], complaint: str) -> Hosts:
    hosts: Hosts = {}
    for entry in filter(None, map(str.strip, entries)):
        if not (match := _HOST.fullmatch(entry[:300])):
            raise Untranslatable(complaint)
        name, slots = match[1], int(match[2] or match[3] or 0) or None
        hosts[name] = (hosts[name] or 1) + (slots or 1) if name in hosts else slots
    if not hosts:
        raise Untranslatable(complaint)
    return hosts
