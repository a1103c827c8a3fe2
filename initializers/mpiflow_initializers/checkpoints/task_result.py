"""Shrinks a task's result to fit a pod's termination message."""

import json
from typing import Any

_BUDGET = 3800
"""Bytes of JSON, out of 4096. The rest is for the `TaskResult` around it."""
_MAX_CHECKPOINTS = 10
_MAX_NOTES = 6
_MAX_NOTE_LENGTH = 200
_CUTS = (("checkpoints", 3), ("notes", 2), ("metrics", 20), ("checkpoints", 0), ("notes", 0), ("metrics", 0))


def shorten(notes: list[str]) -> list[str]:
    """The first three notes as one short line each, and a count of the rest."""
    return _trim([_valid(" ".join(note.split()))[:400] for note in _first(notes, 3)])


def _trim(lines: list[str]) -> list[str]:
    """Cuts the longest lines until all of them take no more than half of the budget."""
    while len(json.dumps(lines)) > _BUDGET // 2:  # JSON takes up to 12 bytes for a character.
        longest = max(map(len, lines))
        lines = [line[: longest - 1] for line in lines]
    return lines


def _valid(text: str) -> str:
    """Escapes the bytes of a file name that are not UTF-8, which a run's record cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def _first(notes: list[str], most: int) -> list[str]:
    return notes[:most] + ([f"and {len(notes) - most} more"] if len(notes) > most else [])


def fit_result(result: dict[str, Any], first_metric: str | None = None) -> dict[str, Any]:
    """Drops older checkpoints first, then notes, then the most deeply nested metrics. A note says how many."""
    names = sorted(result["metrics"], key=lambda name: (name != first_metric, len(name) > 100, name.count(".")))
    notes = [_valid(note)[:_MAX_NOTE_LENGTH] for note in result["skipped"]]
    texts = {name: _valid(result[name])[:800] for name in ("error", "unsaved", "note") if name in result}
    lines = _trim([*texts.values(), *(_valid(warning)[:300] for warning in result["warnings"][:3])])
    result = result | dict(zip(texts, lines, strict=False))
    result |= {
        "warnings": lines[len(texts) :],
        "checkpoint": result["checkpoint"] and _valid(result["checkpoint"]),
        "checkpoints": [
            each | {"name": _valid(each["name"]), "uri": _valid(each["uri"])}
            for each in result["checkpoints"][:_MAX_CHECKPOINTS]
        ],
    }
    counts = {"checkpoints": _MAX_CHECKPOINTS, "notes": _MAX_NOTES, "metrics": min(len(names), _BUDGET // 10)}

    def cut() -> dict[str, Any]:
        skipped = _first(notes, counts["notes"])
        if len(names) > counts["metrics"]:
            skipped.append(f"metrics.json: {len(names) - counts['metrics']} metrics did not fit in the run's record")
        return result | {
            "checkpoints": result["checkpoints"][: counts["checkpoints"]],
            "skipped": skipped,
            "metrics": {name: result["metrics"][name] for name in names[: counts["metrics"]]},
        }

    for part, least in _CUTS:
        while counts[part] > least and len(json.dumps(cut())) > _BUDGET:
            counts[part] -= 1
    return cut()
