"""Metrics from the lines that ranks print: one JSON object to a line."""

import json
import math
import re
from collections.abc import Iterable

from mpiflow.diagnosis.text import printable
from mpiflow.status import LogLine

MAX_METRICS = 100
_MAX_NAME = 80
_MAX_LINE = 16_384
_BOOKKEEPING = frozenset({"rank", "local_rank", "world_size", "pid", "lineno", "timestamp", "ts"})
_PYTHON_PAIR = re.compile(r"[{ ]'([^']+)': '?(-?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|inf|nan))'?(?=[,}])")


def parse_metrics(text: str) -> dict[str, float | None]:
    """The numbers in one line. A Python dict counts too, since that is what Hugging Face Trainer prints."""
    if "}" not in text[-8:]:
        return {}
    text = printable(text[-_MAX_LINE:]).strip()
    if text.startswith("{'"):
        values = {name: float(value) for name, value in _PYTHON_PAIR.findall(text)}
    elif text.startswith("{"):
        try:
            values = json.loads(text, parse_int=float)
        except (ValueError, RecursionError):
            return {}
    else:
        return {}
    return {
        name: value if math.isfinite(value) else None
        for name, value in values.items()
        if isinstance(value, float) and 0 < len(name) <= _MAX_NAME and name.isprintable() and name not in _BOOKKEEPING
    }


def last_metrics(lines: Iterable[LogLine]) -> dict[str, float | None]:
    """Each metric's latest value, from the lowest rank that prints it, so that it does not depend on a race."""
    values: dict[str, float | None] = {}
    sources: dict[str, tuple[int, int]] = {}
    for line in lines:
        if line.rank is None:
            continue
        source = (line.attempt, -line.rank)
        for name, value in parse_metrics(line.text).items():
            if source >= sources[name] if name in sources else len(sources) < MAX_METRICS:
                values[name], sources[name] = value, source
    return values
