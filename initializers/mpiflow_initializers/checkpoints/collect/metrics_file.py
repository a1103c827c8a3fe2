"""Every metric that any rank printed, as JSON lines beside the logs. A value that was not finite is null.

{"attempt": 1, "rank": 0, "metrics": {"step": 10, "loss": 0.25}}
"""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

from mpiflow_initializers import files
from mpiflow_initializers.metric_lines import RANK_TAG, parse_metrics

NAME = "metrics-v1.jsonl"
_LOG_NAME = re.compile(r"attempt-(\d+)\.log")
_LONGEST_LINE = 1 << 20
_ROWS_PER_WRITE = 500


def write(logs: Path) -> None:
    """Writes it anew from the logs in the folder, unless they hold no metric."""
    rows = _rows(logs)
    pieces = iter(lambda: "".join(islice(rows, _ROWS_PER_WRITE)).encode(), b"")
    if first := next(pieces, None):
        files.write_atomic(logs / NAME, chain([first], pieces))


def _rows(logs: Path) -> Iterator[str]:
    named = ((_LOG_NAME.fullmatch(path.name), path) for path in logs.iterdir() if path.is_file())
    for attempt, path in sorted((int(name[1]), path) for name, path in named if name):
        for line in _lines(path):
            if (tag := RANK_TAG.match(line)) and (values := parse_metrics(line[tag.end() :])):
                metrics = {name: _plain(value) for name, value in values.items()}
                yield json.dumps({"attempt": attempt, "rank": int(tag[1]), "metrics": metrics}) + "\n"


def _lines(path: Path) -> Iterator[str]:
    """Of a very long line, such as a progress bar's, the start has the rank and the end any metrics."""
    with path.open("rb") as file:
        held = b""
        for piece in iter(partial(file.readline, _LONGEST_LINE), b""):
            held = held[:32] + held[32:][-_LONGEST_LINE:] + piece
            if held.endswith(b"\n"):
                yield held[:-1].decode(errors="replace")
                held = b""


def _plain(value: float | None) -> float | None:
    """Step 10, and not 10.0."""
    return int(value) if value is not None and value.is_integer() and abs(value) < 2**53 else value
