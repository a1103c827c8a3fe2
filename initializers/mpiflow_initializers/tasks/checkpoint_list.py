"""A live run's newest checkpoints, as the uploader adds them to each line that it prints.

Only a task's last line is read, and that needs no right in its pod.
"""

import json
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

MAX_CHECKPOINTS = 10
MAX_CHARACTERS = 1500
_PREFIX = "\tcheckpoints-v1="


class Listed(NamedTuple):
    name: str
    step: int | None
    revision: int
    """Its revision in the store, which is 1 unless the name was used before. It is 0 while it is not in the store."""


def to_suffix(checkpoints: Iterable[Listed]) -> str:
    """As many of the first ones as fit."""
    rows = [
        (name.encode(errors="backslashreplace").decode(), step, revision)
        for name, step, revision in islice(checkpoints, MAX_CHECKPOINTS)
    ]
    while len(text := json.dumps(rows, separators=(",", ":"))) > MAX_CHARACTERS:
        rows.pop()
    return _PREFIX + text


def split(line: str) -> tuple[str, tuple[Listed, ...] | None]:
    """A line's own text, and the list that follows it, if there is one."""
    text, found, listed = line.rpartition(_PREFIX)
    if not found:
        return line, None
    try:
        rows = json.loads(listed)[:MAX_CHECKPOINTS]
        return text, tuple(Listed(str(name), step and int(step), int(revision)) for name, step, revision in rows)
    except (ValueError, TypeError, LookupError, OverflowError):
        return text, None
