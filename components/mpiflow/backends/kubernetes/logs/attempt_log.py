"""An attempt's log: read from its launchers while they exist, and kept in a ConfigMap for when they do not.

Each start of an attempt (there is another after each preemption) has a launcher pod, known by its creation time. A
line's position is its attempt, its start and its own time, so a cursor means the same in every process.
"""

import base64
import bisect
import gzip
import json
import re
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from mpiflow.backends.kubernetes.api.client import Api, ApiError
from mpiflow.backends.kubernetes.api.objects import CONFIG_MAP, Object, created, has_ended, is_owned_by, moment, name_of
from mpiflow.backends.kubernetes.logs.tail import MICROSECONDS, Tail
from mpiflow.backends.kubernetes.observe.pod_facts import has_started, main_name
from mpiflow.backends.kubernetes.records import HOLDS_LABEL
from mpiflow.backends.kubernetes.render.common import metadata, run_labels
from mpiflow.diagnosis import sample
from mpiflow.errors import BadInput, Unavailable
from mpiflow.model.record import Record
from mpiflow.model.status import LogLine

VERSION = 1
SAVE_SECONDS = 60
MEMORY_BYTES = 16 << 20
"""The newest lines of a start that are held whole. A reader that falls further behind gets what `keep` selects."""
SAVED_BYTES = 512 << 10
EARLIER_START_BYTES = 32 << 10
EARLIER_STARTS = 8
"""With the two limits above, this keeps a ConfigMap under its 1 MiB even if the text does not compress."""
_LINE_OVERHEAD = 150
_THINNED = "... some lines are left out below; a job with a workspace keeps them all there and in its checkpoint store"
_RANK_TAG = re.compile(r"\[rank (\d{1,9})\] ?")
_MPIRUN_TAG = re.compile(r"\[[^\s,\]]+,(\d{1,9})\]<std(?:out|err)>: ?")
"""Open MPI's --tag-output, the only sign of a rank in the log of a user's own manifest."""


class Position(NamedTuple):
    attempt: int = 0
    start: int = 0
    stamp: int = 0

    @classmethod
    def parse(cls, cursor: str) -> "Position":
        if cursor and not re.fullmatch(r"\d{1,20}\.\d{1,20}\.\d{1,20}", cursor):
            raise BadInput(f"{cursor!r} is not a log cursor. Pass one that this run gave, or none to read it all.")
        return cls(*(int(part) for part in cursor.split(".") if part))

    def __str__(self) -> str:
        return f"{self.attempt}.{self.start}.{self.stamp}"


def _stamp(line: LogLine) -> int:
    return round(line.time * MICROSECONDS)


class _Start:
    """One launcher's lines: a selection of all of them, and the newest ones whole."""

    def __init__(self, attempt: int, *, wrapped: bool) -> None:
        self._wrapped = wrapped
        self.tail: Tail | None = None
        self.last_output: float | None = None
        self.thinned = False
        self._attempt = attempt
        self._lock = threading.Lock()
        self._kept: list[LogLine] = []
        self._recent: list[LogLine] = []
        self._size = 0

    def add(self, stamp: int, text: str) -> None:
        tag = (_RANK_TAG if self._wrapped else _MPIRUN_TAG).match(text)
        rank, text = (int(tag[1]), text[tag.end() :]) if tag else (None, text)
        line = LogLine(stamp / MICROSECONDS, self._attempt, rank, text)
        with self._lock:
            if tag or not self._wrapped:
                self.last_output = line.time
            self._recent.append(line)
            self._size += len(text) + _LINE_OVERHEAD
            if self._size > 2 * MEMORY_BYTES:
                self._select()
                self._recent = self._recent[len(self._recent) // 2 :]
                self._size = sum(len(line.text) + _LINE_OVERHEAD for line in self._recent)

    def merge(self, saved: list[LogLine], thinned: bool) -> None:
        with self._lock:
            if saved and (not self._kept or saved[-1].time > self._kept[-1].time):
                self._kept, self.thinned = saved, thinned

    def selection(self) -> list[LogLine]:
        with self._lock:
            self._select()
            return self._kept

    def reach(self) -> int:
        """The stamp of the last line."""
        with self._lock:
            return max((_stamp(lines[-1]) for lines in (self._kept, self._recent) if lines), default=0)

    def after(self, stamp: int) -> list[LogLine]:
        with self._lock:
            kept, recent = self._kept, self._recent
            lines = kept[bisect.bisect_right(kept, stamp, key=_stamp) :]
            if not recent:
                return self._noted(lines)
            whole = recent[bisect.bisect_right(recent, stamp, key=_stamp) :]
            # Saved lines beyond ours are a selection; an open stream will bring all of them.
            later = [line for line in lines if line.time > recent[-1].time and self.tail and self.tail.done]
            return [*self._noted([line for line in lines if line.time < recent[0].time]), *whole, *self._noted(later)]

    def _noted(self, lines: list[LogLine]) -> list[LogLine]:
        if not lines or not self.thinned:
            return lines
        return [LogLine((_stamp(lines[0]) - 1) / MICROSECONDS, self._attempt, None, _THINNED), *lines]

    def _select(self) -> None:
        selected_to = _stamp(self._kept[-1]) if self._kept else 0
        if new := self._recent[bisect.bisect_right(self._recent, selected_to, key=_stamp) :]:
            lines = [*self._kept, *new]
            self._kept = sample(lines, SAVED_BYTES)
            self.thinned |= len(self._kept) < len(lines)


class AttemptLog:
    def __init__(self, api: Api, record: Record, attempt: int) -> None:
        self._api, self._record, self._attempt = api, record, attempt
        self._name = f"{record.id}-{attempt}-log"
        self._lock = threading.RLock()
        self._starts: dict[int, _Start] = {}
        self._revision: str | None = None
        self._saved_reach: dict[int, int] = {}
        self._saved_at = float("-inf")
        self.sealed = False
        """Set by the owner once the attempt is over and all of its lines are here."""
        self.load()

    @property
    def complete(self) -> bool:
        """True when no launcher is still being read."""
        return all(tail.done for tail in self._tails())

    @property
    def last_output(self) -> float | None:
        with self._lock:
            start = self._starts[max(self._starts)] if self._starts else None
        if start and start.tail and start.tail.blind and not start.tail.done:
            return time.time()
        return start.last_output if start else None

    def read(self, launchers: list[Object]) -> None:
        """Follow these launcher pods, and finish with those that have ended or gone."""
        with self._lock:
            present = {int(created(pod).timestamp()): pod for pod in launchers}
            for key in sorted(present.keys() | self._starts.keys()):
                pod = present.get(key)
                start = self._start(key)
                if pod and not start.tail and has_started(pod):
                    start.tail = Tail(self._api, name_of(pod), main_name(pod), start.add)
                if not start.tail:
                    continue
                if pod is None or has_ended(pod) or self._overdue(pod):
                    start.tail.finish()
                else:
                    start.tail.follow()
                if not start.tail.done:
                    break  # A later start waits its turn, or a cursor would pass over this one's last lines.

    def lines(self, after: Position) -> Iterator[tuple[LogLine, str]]:
        with self._lock:
            starts = sorted(self._starts.items())
        for key, start in starts:
            if (self._attempt, key) >= after[:2]:
                for line in start.after(after.stamp if (self._attempt, key) == after[:2] else 0):
                    yield line, str(Position(self._attempt, key, _stamp(line)))

    def load(self) -> None:
        item = self._api.get(CONFIG_MAP, self._name)
        with self._lock:
            self._revision = item["metadata"]["resourceVersion"] if item else None
            if item and is_owned_by(item, self._record.uid):
                for key, (lines, thinned) in _decode(item, self._attempt).items():
                    self._start(key).merge(lines, thinned)
                    self._saved_reach[key] = _stamp(lines[-1]) if lines else 0

    def save(self, *, now: bool) -> None:
        """Store the lines that the cluster lacks: `now`, or if that has not been done for a while."""
        with self._lock:
            if not now and time.monotonic() - self._saved_at < SAVE_SECONDS:
                return
            for _ in range(3):
                reach = {key: start.reach() for key, start in self._starts.items()}
                if all(stamp <= self._saved_reach.get(key, 0) for key, stamp in reach.items()):
                    return
                self._saved_at = time.monotonic()
                if self._write():
                    self._saved_reach = reach
                    return
                self.load()

    def close(self) -> None:
        for tail in self._tails():
            tail.close()

    def _write(self) -> bool:
        """False if another process wrote first."""
        labels = run_labels(self._record) | {HOLDS_LABEL: "log"}
        about = metadata(self._name, self._api.namespace, labels, self._record)
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": about, "binaryData": self._encode()}
        try:
            if self._revision is None:
                stored = self._api.create(CONFIG_MAP, body)
            else:
                about["resourceVersion"] = self._revision
                stored = self._api.replace(CONFIG_MAP, body)
        except Unavailable:
            raise
        except ApiError as error:
            return error.status not in (404, 409)  # A quota on ConfigMaps must not keep the run from ending.
        self._revision = stored["metadata"]["resourceVersion"]
        return True

    def _encode(self) -> dict[str, str]:
        starts: dict[int, Object] = {}
        for key, start in sorted(self._starts.items(), reverse=True):
            if (selection := start.selection()) and len(starts) <= EARLIER_STARTS:
                lines = sample(selection, EARLIER_START_BYTES) if starts else selection
                rows = [(_stamp(line), line.rank, line.text) for line in lines]
                starts[key] = {"lines": rows, "thinned": start.thinned or len(lines) < len(selection)}
        text = json.dumps({"version": VERSION, "starts": starts}, separators=(",", ":"), ensure_ascii=False)
        return {"log.json.gz": base64.b64encode(gzip.compress(text.encode(), 6)).decode()}

    def _start(self, key: int) -> _Start:
        return self._starts.setdefault(key, _Start(self._attempt, wrapped=not self._record.job.manifest))

    def _tails(self) -> list[Tail]:
        with self._lock:
            return [start.tail for start in self._starts.values() if start.tail]

    def _overdue(self, pod: Object) -> bool:
        deadline = moment(pod["metadata"].get("deletionTimestamp"))
        return deadline is not None and (self._api.now() - deadline).total_seconds() > 10


def _decode(item: Object, attempt: int) -> dict[int, tuple[list[LogLine], bool]]:
    try:
        document = json.loads(gzip.decompress(base64.b64decode(item["binaryData"]["log.json.gz"])))
        return {
            int(key): (
                [LogLine(at / MICROSECONDS, attempt, rank, text) for at, rank, text in start["lines"]],
                start["thinned"],
            )
            for key, start in document["starts"].items()
            if document["version"] <= VERSION
        }
    except (KeyError, ValueError, TypeError, OSError, EOFError):  # Damaged evidence must not stop the run.
        return {}
