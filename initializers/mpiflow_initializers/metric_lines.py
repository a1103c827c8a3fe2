"""Parses metrics from the lines that ranks print: one JSON object per line."""

import json
import math
import re

from mpiflow_initializers.terminal import printable

RANK_TAG = re.compile(r"\[rank (\d{1,9})\] ?")
"""What a rank's line begins with, in a launcher's log and in the workspace's."""
FROM_EVENT_FILE = '{"from": "tensorboard", '
"""What a line begins with that mpiflow made of a TensorBoard event. It is a rank's metrics, but not its output."""
AXES = ("step", "global_step", "iteration", "epoch")
MAX_NAME = 80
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


def may_hold_metrics(text: str) -> bool:
    """A quick test, which most other lines fail."""
    return "}" in text[-8:]


def parse_metrics(text: str) -> dict[str, float | None]:
    """The numbers in one line. A Python dict counts too, since that is what Hugging Face Trainer prints."""
    if not may_hold_metrics(text):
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
        if isinstance(value, float) and 0 < len(name) <= MAX_NAME and name.isprintable() and name not in _BOOKKEEPING
    }
