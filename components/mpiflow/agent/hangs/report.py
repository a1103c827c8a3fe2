"""Groups the ranks by their stacks, and puts that into words. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

MAX_GROUPS = 8
_MAX_RANGES = 6
_STATES = {
    "running": "running",
    "idle": "idle",
    "blocked": "blocked on a device or a file system",
    "stopped": "stopped by a signal",
    "traced": "held by a debugger",
    "communication": "waiting for other ranks",
    "gpu": "waiting for the GPU",
    "backward": "waiting in a backward pass",
    "flushing": "writing to storage",
    "finished": "finished and waiting to exit",
    "unknown": "not observable",
}
_WAITS_FOR_OTHERS = ("communication", "gpu", "backward", "finished", "unknown")


def summarise(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Deep samples as JSON data:

    {"ranks": 4,          how many were sampled
     "odd_rank": 2,       the one that differs from the others, or None
     "groups": [          ranks with one stack and state: the odd rank's first, then the largest; at most 8
       {"ranks": [2], "workers": [1],
        "state": "idle",  or another key of _STATES
        "where": "at train.py:12 in step (clock_nanosleep)",
        "python": ["train.py:12 in step", "train.py:20 in <module>"],    innermost first; may be empty
        "native": ["clock_nanosleep (libc.so.6)"]}],                     what that frame called; may be empty
     "other_ranks": 0}    how many are in groups that are left out
    """
    alike = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: sample["rank"]):
        alike[sample["state"], sample.get("stack") or sample.get("where")].append(sample)
    groups = [_group(members) for members in alike.values()]
    odd = _odd_group(groups)
    groups.sort(key=lambda group: (group is not odd, -len(group["ranks"])))
    return {
        "ranks": len(samples),
        "odd_rank": odd["ranks"][0] if odd else None,
        "groups": groups[:MAX_GROUPS],
        "other_ranks": sum(len(group["ranks"]) for group in groups[MAX_GROUPS:]),
    }


def lines(summary: dict[str, Any]) -> list[str]:
    text = []
    for group in summary["groups"]:
        workers = f" on {numbered('worker', group['workers'])}" if group["workers"] else ""
        odd = ", unlike the others" if summary["odd_rank"] in group["ranks"] else ""
        text.append(f"{numbered('rank', group['ranks'])}{workers}: {_doing(group)}{odd}")
        text += [f"    {frame}" for frame in (*group["native"], *group["python"])]
    if summary["other_ranks"]:
        text.append(f"Other stacks are left out, for {summary['other_ranks']:,} of the ranks.")
    return [_printable(line) for line in text] or ["No rank is running."]


def sentence(summary: dict[str, Any]) -> str:
    """The first groups, such as `rank 2 is idle at train.py:12 in step; ranks 0-1 are waiting for other ranks ...`."""
    clauses = [
        f"{numbered('rank', group['ranks'])} {'is' if len(group['ranks']) == 1 else 'are'} {_doing(group)}"
        for group in summary["groups"][:3]
    ]
    return _printable("; ".join(clauses))


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as `rank 2`, or `ranks 0-1, 3`."""
    ranges: list[list[int]] = []
    for number in sorted(numbers):
        if ranges and ranges[-1][-1] == number - 1:
            ranges[-1].append(number)
        else:
            ranges.append([number])
    shown = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in ranges[:_MAX_RANGES])
    more = sum(map(len, ranges[_MAX_RANGES:]))
    return f"{noun}{'' if shown.isdecimal() else 's'} {shown}{f' and {more} more' if more else ''}"


def _group(members: list[dict[str, Any]]) -> dict[str, Any]:
    fullest = max(members, key=lambda sample: (bool(sample.get("native")), bool(sample.get("frames"))))
    return {
        "ranks": [sample["rank"] for sample in members],
        "workers": sorted({sample["worker"] for sample in members if sample.get("worker") is not None}),
        "state": fullest["state"],
        "where": fullest.get("where", ""),
        "python": fullest.get("frames", []),
        "native": fullest.get("native", []),
    }


def _odd_group(groups: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The stopped ranks, else those that do not wait for others, else the fewest."""
    if len(groups) < 2:
        return None
    if stopped := [group for group in groups if group["state"] == "stopped"]:
        return stopped[0]
    suspects = [group for group in groups if group["state"] not in _WAITS_FOR_OTHERS] or groups
    first, *rest = sorted(suspects, key=lambda group: len(group["ranks"]))
    return None if rest and len(rest[0]["ranks"]) == len(first["ranks"]) else first


def _doing(group: dict[str, Any]) -> str:
    return f"{_STATES.get(group['state'], group['state'])} {group['where']}".strip()


def _printable(text: str) -> str:
    """A program chooses the names of its files and functions, and they must not break or forge a line of the log."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
