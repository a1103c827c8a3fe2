"""Keeps `translated_from.filled` true as layers of settings change a job that was translated before."""

from collections.abc import Collection
from typing import Any

COUNTS = frozenset({"workers", "slots_per_worker", "resources.gpus"})


def release(data: dict[str, Any], fields: Collection[str]) -> None:
    """These fields, such as `env.LR`, have been set anew, so they are no longer the line's."""
    if not isinstance(translation := data.get("translated_from"), dict):
        return
    translation["filled"] = [field for field in _filled(data) if field not in fields]
    if "resources.gpus" in fields:
        translation["expects_gpus"] = False
    if "slots_per_worker" in fields and data["slots_per_worker"] is None:  # The ranks are to follow the GPUs.
        translation["counts"] = {}


def undo(data: dict[str, Any]) -> None:
    """Takes out what the line filled in, for a command that replaces it."""
    for field in _filled(data):
        unset(data, field)
    data.pop("translated_from", None)


def unset(data: dict[str, Any], field: str) -> None:
    section, _, key = field.partition(".")
    if not key:
        data.pop(section, None)
    elif isinstance(data.get(section), dict):
        data[section] = {name: value for name, value in data[section].items() if name != key}


def _filled(data: dict[str, Any]) -> list[str]:
    translation = data.get("translated_from")
    filled = translation.get("filled") if isinstance(translation, dict) else None
    return list(map(str, filled)) if isinstance(filled, list) else []
