"""Keeps `translated_from.filled` true as layers of settings change a job that was translated before."""

from collections.abc import Collection
from typing import Any


def release(data: dict[str, Any], fields: Collection[str]) -> None:
    """These fields, such as `env.LR`, have been set anew, so they are no longer the line's."""
    if filled := _filled(data):
        data["translated_from"]["filled"] = [field for field in filled if field not in fields]


def undo(data: dict[str, Any]) -> None:
    """Takes out what the line filled in, for a command that replaces it."""
    for field in _filled(data):
        section, _, key = field.partition(".")
        if not key:
            data.pop(section, None)
        elif isinstance(data.get(section), dict):
            data[section].pop(key, None)
    data.pop("translated_from", None)


def _filled(data: dict[str, Any]) -> list[str]:
    translation = data.get("translated_from")
    filled = translation.get("filled") if isinstance(translation, dict) else None
    return list(map(str, filled)) if isinstance(filled, list) else []
