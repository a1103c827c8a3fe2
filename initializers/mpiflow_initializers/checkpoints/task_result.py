"""Makes what a task found small enough for a pod's termination message."""

import json
from typing import Any

_BUDGET = 3800
"""Of 4096 bytes; the rest is for the `TaskResult` around it."""
_MAX_CHECKPOINTS = 10
_MAX_NOTES = 6
_MAX_NOTE_LENGTH = 200


def brief(notes: list[str]) -> list[str]:
    """The first few, each as one short line of ASCII, and how many more there are."""
    lines = [" ".join(note.split()).encode("ascii", "backslashreplace").decode()[:400] for note in notes]
    return _first(lines, 3)


def _valid(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8, and a record may not."""
    return text.encode(errors="backslashreplace").decode()


def _first(notes: list[str], most: int) -> list[str]:
    return notes[:most] + ([f"and {len(notes) - most} more"] if len(notes) > most else [])


def fitted(found: dict[str, Any], first_metric: str | None = None) -> dict[str, Any]:
    """Older checkpoints give way first, then notes, then the most deeply nested metrics. A note says how many."""
    names = sorted(found["metrics"], key=lambda name: (name != first_metric, len(name) > 100, name.count(".")))
    notes = [_valid(note)[:_MAX_NOTE_LENGTH] for note in found["skipped"]]
    found = found | {
        "warnings": [_valid(warning)[:300] for warning in found["warnings"][:3]],
        "checkpoint": found["checkpoint"] and _valid(found["checkpoint"]),
        "checkpoints": [
            each | {"name": _valid(each["name"]), "uri": _valid(each["uri"])}
            for each in found["checkpoints"][:_MAX_CHECKPOINTS]
        ],
    }
    found |= {name: _valid(found[name])[:800] for name in ("error", "unsaved", "note") if name in found}
    counts = {"checkpoints": _MAX_CHECKPOINTS, "notes": _MAX_NOTES, "metrics": min(len(names), _BUDGET // 10)}

    def cut() -> dict[str, Any]:
        skipped = _first(notes, counts["notes"])
        if len(names) > counts["metrics"]:
            skipped.append(f"metrics.json: {len(names) - counts['metrics']} metrics did not fit in the run's record")
        return found | {
            "checkpoints": found["checkpoints"][: counts["checkpoints"]],
            "skipped": skipped,
            "metrics": {name: found["metrics"][name] for name in names[: counts["metrics"]]},
        }

    for part, least in (("checkpoints", 3), ("notes", 2), ("metrics", 20), ("checkpoints", 0), ("notes", 0)):
        while counts[part] > least and len(json.dumps(cut())) > _BUDGET:
            counts[part] -= 1
    while counts["metrics"] and len(json.dumps(cut())) > _BUDGET:
        counts["metrics"] -= 1
    return cut()
