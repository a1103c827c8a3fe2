"""Reads what is new in a run's saved logs, and in the files of a script that logs to MLflow itself."""

import json
import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mpiflow_initializers.metric_lines import AXES, RANK_TAG, parse_metrics
from mpiflow_initializers.tracking.curves import LOGGED, PRINTED, Reading, valid_key

_LOG_NAME = re.compile(r"attempt-(\d+)\.log")
_SCRIPT_NAME = re.compile(r"(\d+)\.(\d+)\.v1\.jsonl")
"""The start and the rank. mpiflow/launch/rank_mlflow.py writes these."""
_LAUNCH = b"[mpiflow] launch "
_LOG_BYTES = 1 << 20
_SCRIPT_BYTES = 2 << 20
"""The most that one read takes in, which bounds memory. The ranks share the second."""


@dataclass
class News:
    cursors: dict[str, int]
    """By file name, the offset after these lines."""
    start: str
    """The start of the ranks that the log has come to."""
    readings: list[Reading] = field(default_factory=list)
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)


class Sources:
    def __init__(self, logs: Path, script: Path, attempt: int) -> None:
        self._logs, self._script, self._attempt = logs, script, attempt
        self._growth: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)

    def note_growth(self) -> dict[str, int]:
        """Each log's size. A saved log has no times, so a line's is when the file was seen to reach past it."""
        for _, path in _numbered(self._logs, _LOG_NAME):
            status, marks = path.stat(), self._growth[path.name]
            if not marks or status.st_size > marks[-1][0]:
                marks.append((status.st_size, status.st_mtime))
        return {name: marks[-1][0] for name, marks in self._growth.items()}

    def read(self, cursors: dict[str, int], start: str) -> News:
        """A stream's later file is read only once the earlier ones have nothing new, so that starts stay in order."""
        news, busy = News(dict(cursors), start), set()
        script = _numbered(self._script, _SCRIPT_NAME)
        share = _SCRIPT_BYTES // max(len({rank for (_, rank), _ in script}), 1)
        for (began, rank), path in script:
            for line in _lines(path, news.cursors, share) if rank not in busy else ():
                busy.add(rank)
                _take_logged(line, rank, str(began), news)
        sizes = self.note_growth()
        for (attempt,), path in _numbered(self._logs, _LOG_NAME):
            if attempt > self._attempt:  # Of a deleted run with the same name, and restored from the store.
                news.cursors[path.name] = sizes.get(path.name, 0)
                continue
            marks = self._growth[path.name]
            del marks[: min(bisect_left(marks, (cursors.get(path.name, 0),)), len(marks) - 1)]
            for line in _lines(path, news.cursors, _LOG_BYTES) if marks else ():
                offset = news.cursors[path.name]
                if line.startswith(_LAUNCH):
                    news.start = f"{path.name}:{offset}"
                elif b"}" in line[-16:]:
                    _take_printed(line, marks[min(bisect_left(marks, (offset,)), len(marks) - 1)][1], news)
            if news.cursors.get(path.name) != cursors.get(path.name):
                break
        return news


def _numbered(folder: Path, pattern: re.Pattern[str]) -> list[tuple[tuple[int, ...], Path]]:
    named = ((pattern.fullmatch(path.name), path) for path in folder.glob("*"))
    return sorted((tuple(map(int, name.groups())), path) for name, path in named if name)


def _lines(path: Path, cursors: dict[str, int], most: int) -> Iterator[bytes]:
    """Whole lines. The cursor is moved past each before it is yielded."""
    with path.open("rb") as file:
        offset = first = file.seek(cursors.get(path.name, 0))
        while offset - first <= most and (line := file.readline()).endswith(b"\n"):
            cursors[path.name] = offset = offset + len(line)
            yield line[:-1]


def _take_printed(line: bytes, time: float, news: News) -> None:
    text = line.decode(errors="replace")
    if tag := RANK_TAG.match(text):
        values = parse_metrics(text[tag.end() :])
        *steps, epoch = (values.pop(axis, None) for axis in AXES)
        step = next((each for each in steps if each is not None), None)
        for name, value in values.items():
            number = math.nan if value is None else value
            news.readings.append(
                Reading(valid_key(name), number, time, [PRINTED, int(tag[1])], news.start, step, epoch)
            )


def _take_logged(line: bytes, rank: int, start: str, news: News) -> None:
    with suppress(ValueError, TypeError, LookupError, AttributeError):  # A full disk may have cut a line short.
        call = json.loads(line)
        news.readings += [
            Reading(valid_key(name), float(value), int(time) / 1000, [LOGGED, rank], start, int(step))
            for name, value, step, time in call["metrics"]
        ]
        news.params = {valid_key(name): str(value) for name, value in call["params"].items()} | news.params
        news.tags |= {valid_key(name): str(value) for name, value in call["tags"].items()}
