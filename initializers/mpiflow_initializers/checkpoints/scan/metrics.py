"""Metrics from files that training code wrote, which may hold anything."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from mpiflow_initializers.checkpoints.layouts import MARKER, TRAINER_STATE
from mpiflow_initializers.checkpoints.scan.file_formats import read_json, read_json_object

_METRIC_IN_NAME = re.compile(
    r"((?:[A-Za-z]+_)*[A-Za-z]+(?:\d+(?=[-_=]))?)(?:=|[-_]?(?=\d+\.\d))(-?\d{1,18}(?:\.\d+)?(?:[eE][-+]?\d{1,3}(?!\d))?)"
)
"""As in `val_f1=3`, `acc0.93` and `loss_8.0e-04`."""
_MAX_DEPTH = 8
_MAX_PER_CHECKPOINT = 200


def flatten(document: object) -> dict[str, float | None]:
    """The numbers in nested objects, under dotted names. NaN and infinity become None, and all else is left out."""
    return dict(_numbers(document, "", _MAX_DEPTH)) if isinstance(document, dict) else {}


def _numbers(value: object, name: str, depth: int) -> Iterator[tuple[str, float | None]]:
    if isinstance(value, dict) and depth:
        for key, inner in value.items():
            yield from _numbers(inner, f"{name}.{key}" if name else key, depth - 1)
    elif isinstance(value, float):
        yield name, value if math.isfinite(value) else None
    elif isinstance(value, int) and not isinstance(value, bool):
        yield name, float(value) if value.bit_length() < 1024 else None


def of_checkpoint(path: Path, step: int | None) -> dict[str, float]:
    """A checkpoint's metrics, from its name (Lightning), its Trainer state, or a JSON file inside it."""
    found = flatten({name: float(number) for name, number in _METRIC_IN_NAME.findall(path.name)})
    history = read_json_object(path / TRAINER_STATE).get("log_history")
    for entry in history if isinstance(history, list) else ():
        if isinstance(entry, dict) and entry.get("step") == step:
            found |= flatten(entry)
    for name in ("metrics/metrics", MARKER, "metrics.json"):
        found |= flatten(read_json(path / name))
    return dict([(name, value) for name, value in found.items() if value is not None][:_MAX_PER_CHECKPOINT])
