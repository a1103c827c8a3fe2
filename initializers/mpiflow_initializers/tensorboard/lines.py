"""Turns what is new in a start's event files into lines of metrics, as if its ranks had printed them.

It keeps nothing itself: the launcher's agent passes the `cursor` of one answer to the next question.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from mpiflow_initializers.metric_lines import AXES, FROM_EVENT_FILE, MAX_NAME, RANK_TAG, parse_metrics
from mpiflow_initializers.tensorboard import records, scalars

_ANSWER_BYTES = 256 << 10
_READ_BYTES = 64 << 20
_LINE_VALUES = 25
_MAX_NAMES = 1000
_CLOCK_SKEW = 300
"""A file that was begun this long before the start is a copy of an old one, such as a base model's."""


def read_lines(run: Path, files: Sequence[tuple[str, int]], cursor: dict[str, Any], *, last: bool) -> dict[str, Any]:
    """`files` are paths below the run's folder, each with its rank. `last` says that their writers are gone.

    A first cursor has the time when the start `began`, its saved `log`, and that log's size as `log_offset`.
    """
    reader = _Reader(cursor)
    if cursor["log"]:
        reader.note_printed_names(run / cursor["log"])
    for path, rank in files:
        with suppress(OSError), (run / path).open("rb") as file:
            reader.read(file, path, rank, last=last)
    return {"lines": reader.lines, "warnings": reader.warnings, "more": reader.is_full, "cursor": reader.cursor()}


class _Reader:
    def __init__(self, cursor: dict[str, Any]) -> None:
        self.lines: list[tuple[int, str]] = []
        self.warnings: list[str] = []
        self._cursor = dict(cursor)
        self._offsets: dict[str, int] = dict(cursor.get("offsets", {}))
        self._folders: dict[str, str] = dict(cursor.get("folders", {}))
        self._printed = set(cursor.get("printed", ()))
        self._answered = self._read = 0

    @property
    def is_full(self) -> bool:
        return self._answered > _ANSWER_BYTES or self._read > _READ_BYTES

    def cursor(self) -> dict[str, Any]:
        return self._cursor | {"offsets": self._offsets, "folders": self._folders, "printed": sorted(self._printed)}

    def note_printed_names(self, log: Path) -> None:
        """A metric that is printed too would get each point twice. A line with no step may be the settings."""
        with suppress(OSError), log.open("rb") as file:
            file.seek(self._cursor["log_offset"])
            while (line := file.readline()).endswith(b"\n"):
                self._cursor["log_offset"] += len(line)
                text = line[:-1].decode(errors="replace") if b"}" in line[-16:] else ""
                tag = RANK_TAG.match(text)
                if tag and len(self._printed) < _MAX_NAMES and not text.startswith(FROM_EVENT_FILE, tag.end()):
                    values = parse_metrics(text[tag.end() :])
                    self._printed.update(values if values.keys() & set(AXES) else ())

    def read(self, file: BinaryIO, path: str, rank: int, *, last: bool) -> None:
        """A file is known by its name and its first record, so that one which is moved or copied is read once."""
        first, _ = next(records.read(file, 0), (None, 0))
        if not first or not (head := scalars.decode(first)) or 0 < head.time < self._cursor["began"] - _CLOCK_SKEW:
            return
        folder, _, name = path.rpartition("/")
        key = hashlib.sha256(name.encode(errors="replace") + first).hexdigest()[:12]
        step, values, damaged = 0, dict[str, float](), False
        for data, end in records.read(file, self._offsets.setdefault(key, 0)):
            if self.is_full:
                break
            self._read += end - self._offsets[key]
            self._offsets[key] = end
            if data is None or (event := scalars.decode(data)) is None:
                damaged = True
                continue
            for tag, value in event.values.items():
                if metric := self._name(tag, folder, rank):
                    if event.step != step or metric in values or len(values) == _LINE_VALUES:
                        self._add(rank, step, values)
                        step, values = event.step, {}
                    values[metric] = value
        self._add(rank, step, values)
        if damaged or (last and not self.is_full and records.is_damaged_at(file, self._offsets[key])):
            self.warnings.append(f"The event file {path} is damaged, so some of its points are left out.")

    def _name(self, tag: str, folder: str, rank: int) -> str | None:
        """A tag that a rank writes to several folders, as for training and validation, gets the later ones' names."""
        short = hashlib.sha256(folder.encode(errors="replace")).hexdigest()[:6]
        key = f"{rank} {tag[:MAX_NAME]}"
        if tag in AXES or (key not in self._folders and len(self._folders) >= _MAX_NAMES):
            return None
        name = tag if self._folders.setdefault(key, short) == short else f"{folder.rpartition('/')[2]}/{tag}"
        return None if name in self._printed else name[-MAX_NAME:]

    def _add(self, rank: int, step: int, values: dict[str, float]) -> None:
        if values:
            self.lines.append((rank, FROM_EVENT_FILE + json.dumps({"step": step, **values})[1:]))
            self._answered += len(self.lines[-1][1])
