"""Parses metrics from the lines that ranks print: one JSON object per line."""

import json
import math
import re
from collections.abc import Iterable, Mapping

from mpiflow.diagnosis.text import printable
from mpiflow.launch.events import parse_event
from mpiflow.model.status import LogLine

MAX_METRICS = 100
_MAX_NAME = 80
_MAX_LINE = 16_384
_BOOKKEEPING = frozenset({"rank", "local_rank", "world_size", "pid", "lineno", "timestamp", "ts"})
_PYTHON_PAIR = re.compile(r"[{ ]'([^']+)': '?(-?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|inf|nan))'?(?=[,}])")
_PROGRESS_BAR = re.compile(r"(?=[^{]*?(?:\d%|\d/[\d?]|it/s|s/it|\dit \[))(?:.*?\](?=\s*\{)|[^{]*)\s*(?=\{)")
"""A progress bar ends with no newline, so what is printed next shares its line."""
_BRACKET = re.compile(r"""'[^']*'|"[^"]*"|[][{}()]""")


def _top_level(text: str) -> str:
    """A printed dict without what is nested in it."""
    kept, depth, start = [], 0, 0
    for found in _BRACKET.finditer(text):
        if found[0] in ("{", "[", "(") and (depth := depth + 1) == 2:
            kept.append(text[start : found.start()])
        elif found[0] in ("}", "]", ")") and (depth := depth - 1) == 1:
            start = found.end()
    return "?".join([*kept, text[start:]] if depth < 2 else kept)


def parse_metrics(text: str) -> dict[str, float | None]:
    """The numbers in one line. A Python dict counts too, since that is what Hugging Face Trainer prints."""
    if "}" not in text[-8:]:
        return {}
    text = printable(text[-_MAX_LINE:]).strip()
    if not text.startswith("{") and (bar := _PROGRESS_BAR.match(text)):
        text = text[bar.end() :]
    if text.startswith("{'"):
        values = {name: float(value) for name, value in _PYTHON_PAIR.findall(_top_level(text))}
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


def last_metrics(
    lines: Iterable[LogLine], earlier: Mapping[str, float | None] | None = None
) -> dict[str, float | None]:
    """Each metric's latest value, from the lowest rank that prints it, so that it does not depend on a race.

    A start with no checkpoint discards earlier values, because the training that they describe was lost.
    """
    values = dict(earlier or {})
    sources: dict[str, tuple[int, int]] = {}
    for line in lines:
        if line.rank is None:
            if (event := parse_event(line)) and event.name == "resume" and not event.fields.get("checkpoint"):
                values, sources = {}, {}
            continue
        source = (line.attempt, -line.rank)
        for name, value in parse_metrics(line.text).items():
            if source >= sources[name] if name in sources else len(sources) < MAX_METRICS:
                values[name], sources[name] = value, source
    return values
