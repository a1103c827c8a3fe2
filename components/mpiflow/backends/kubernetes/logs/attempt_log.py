"""An attempt's log: read from its launcher pods, and saved in a ConfigMap for when they are gone.

Each start of an attempt (there is another after each preemption) has a launcher pod, identified by its creation time.
A line's position is its attempt, its start and its timestamp, so a cursor means the same in every process.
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

from mpiflow.backends.kubernetes.api.client import Api, Refused
from mpiflow.backends.kubernetes.api.objects import (
    RUN_LOG,
    Object,
    created,
    deletion_deadline,
    has_ended,
    is_owned_by,
    name_of,
)
from mpiflow.backends.kubernetes.logs.tail import MICROSECONDS, Tail
from mpiflow.backends.kubernetes.observe.pod_facts import has_started, main_name
from mpiflow.backends.kubernetes.render.common import new_object, run_labels
from mpiflow.diagnosis import sample
from mpiflow.errors import BadInput
from mpiflow.launch.events import parse_event
from mpiflow.model.record import Record
from mpiflow.model.status import LogLine

VERSION = 1
SAVE_SECONDS = 60
MEMORY_BYTES = 16 << 20
"""How much of a start's newest output is held in full. A reader that falls further behind gets a sample."""
SAVED_BYTES = 512 << 10
EARLIER_START_BYTES = 32 << 10
EARLIER_STARTS = 8
"""With the two limits above, this keeps a ConfigMap under its 1 MiB even if the text does not compress."""
_LINE_OVERHEAD = 150
_SAMPLED = "... some lines are left out below; a job with a workspace keeps them all there and in its checkpoint store"
_RANK_TAG = re.compile(r"\[rank (\d{1,9})\] ?")
_MPIRUN_TAG = re.compile(r"\[[^\s,\]]+,(\d{1,9})\]<std(?:out|err)>: ?")
"""Open MPI's --tag-output, the only sign of a rank in the log of a user manifest."""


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


class _LauncherLog:
    """One launcher pod's lines: a sample of all of them, and the newest in full."""

    def __init__(self, attempt: int, *, wrapped: bool) -> None:
        self._wrapped = wrapped
        self.tail: Tail | None = None
        self.last_output: float | None = time.time()
        """Until the launch or a rank's line is read, it is when reading began: the node may have rotated them away."""
        self.sampled = False
        self._attempt = attempt
        self._lock = threading.Lock()
        self._sample: list[LogLine] = []
        self._recent: list[LogLine] = []
        self._size = 0

    def add(self, stamp: int, text: str) -> None:
        tag = (_RANK_TAG if self._wrapped else _MPIRUN_TAG).match(text)
        rank, text = (int(tag[1]), text[tag.end() :]) if tag else (None, text)
        line = LogLine(stamp / MICROSECONDS, self._attempt, rank, text)
        with self._lock:
            if tag or not self._wrapped:
                self.last_output = line.time
            elif (event := parse_event(line)) and event.name == "launch":
                self.last_output = None
            self._recent.append(line)
            self._size += len(text) + _LINE_OVERHEAD
            if self._size > 2 * MEMORY_BYTES:
                self._update_sample()
                self._recent = self._recent[len(self._recent) // 2 :]
                self._size = sum(len(line.text) + _LINE_OVERHEAD for line in self._recent)

    def merge(self, saved: list[LogLine], sampled: bool) -> None:
        with self._lock:
            if saved and (not self._sample or saved[-1].time > self._sample[-1].time):
                self._sample, self.sampled = saved, sampled

    def sampled_lines(self) -> list[LogLine]:
        with self._lock:
            self._update_sample()
            return self._sample

    def last_stamp(self) -> int:
        with self._lock:
            return max((_stamp(lines[-1]) for lines in (self._sample, self._recent) if lines), default=0)

    def after(self, stamp: int) -> list[LogLine]:
        with self._lock:
            kept, recent = self._sample, self._recent
            lines = kept[bisect.bisect_right(kept, stamp, key=_stamp) :]
            if not recent:
                return self._with_notice(lines)
            whole = recent[bisect.bisect_right(recent, stamp, key=_stamp) :]
            # Saved lines newer than ours are only a sample, and an open stream will deliver them in full.
            later = [line for line in lines if line.time > recent[-1].time and self.tail and self.tail.done]
            earlier = [line for line in lines if line.time < recent[0].time]
            return [*self._with_notice(earlier), *whole, *self._with_notice(later)]

    def _with_notice(self, lines: list[LogLine]) -> list[LogLine]:
        if not lines or not self.sampled:
            return lines
        return [LogLine((_stamp(lines[0]) - 1) / MICROSECONDS, self._attempt, None, _SAMPLED), *lines]

    def _update_sample(self) -> None:
        sampled_until = _stamp(self._sample[-1]) if self._sample else 0
        if new := self._recent[bisect.bisect_right(self._recent, sampled_until, key=_stamp) :]:
            lines = [*self._sample, *new]
            self._sample = sample(lines, SAVED_BYTES)
            self.sampled |= len(self._sample) < len(lines)


class AttemptLog:
    def __init__(self, api: Api, record: Record, attempt: int) -> None:
        self._api, self._record, self._attempt = api, record, attempt
        self._name = f"{record.id}-{attempt}-log"
        self._lock = threading.RLock()
        self._starts: dict[int, _LauncherLog] = {}
        self._revision: str | None = None
        self._saved_until: dict[int, int] = {}
        self._saved_at = float("-inf")
        self.sealed = False
        """Set by `Attempts` once the attempt is over and all of its lines have been read."""
        self.load()

    @property
    def complete(self) -> bool:
        """True when no launcher is still being read."""
        return all(tail.done for tail in self._tails())

    @property
    def last_output(self) -> float | None:
        with self._lock:
            start = self._starts[max(self._starts)] if self._starts else None
        if start and start.tail and start.tail.disconnected and not start.tail.done:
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
                    break  # Starts are read in order, or a cursor would skip this one's last lines.

    def lines(self, after: Position) -> Iterator[tuple[LogLine, str]]:
        with self._lock:
            starts = sorted(self._starts.items())
        for key, start in starts:
            if (self._attempt, key) >= after[:2]:
                for line in start.after(after.stamp if (self._attempt, key) == after[:2] else 0):
                    yield line, str(Position(self._attempt, key, _stamp(line)))

    def load(self) -> None:
        item = self._api.get(RUN_LOG, self._name)
        with self._lock:
            self._revision = item["metadata"]["resourceVersion"] if item else None
            if item and is_owned_by(item, self._record.uid):
                for key, (lines, sampled) in _decode(item, self._attempt).items():
                    self._start(key).merge(lines, sampled)
                    self._saved_until[key] = _stamp(lines[-1]) if lines else 0

    def save(self, *, now: bool) -> None:
        """Save any new lines: at once with `now`, or else at most every `SAVE_SECONDS`."""
        with self._lock:
            if not now and time.monotonic() - self._saved_at < SAVE_SECONDS:
                return
            for _ in range(3):
                until = {key: start.last_stamp() for key, start in self._starts.items()}
                if all(stamp <= self._saved_until.get(key, 0) for key, stamp in until.items()):
                    return
                self._saved_at = time.monotonic()
                if self._write():
                    self._saved_until = until
                    return
                self.load()

    def close(self) -> None:
        for tail in self._tails():
            tail.close()

    def _write(self) -> bool:
        """False if another process wrote first."""
        labels = run_labels(self._record)
        body = new_object(
            RUN_LOG, self._name, self._api.namespace, labels, self._record, data=self._encode()["log.json.gz"]
        )
        try:
            if self._revision is None:
                stored = self._api.create(RUN_LOG, body)
            else:
                body["metadata"]["resourceVersion"] = self._revision
                stored = self._api.replace(RUN_LOG, body)
        except Refused as error:
            return error.status not in (404, 409)  # A quota on ConfigMaps must not keep the run from ending.
        self._revision = stored["metadata"]["resourceVersion"]
        return True

    def _encode(self) -> dict[str, str]:
        starts: dict[int, Object] = {}
        for key, start in sorted(self._starts.items(), reverse=True):
            if (sampled_lines := start.sampled_lines()) and len(starts) <= EARLIER_STARTS:
                lines = sample(sampled_lines, EARLIER_START_BYTES) if starts else sampled_lines
                rows = [(_stamp(line), line.rank, line.text) for line in lines]
                starts[key] = {"lines": rows, "thinned": start.sampled or len(lines) < len(sampled_lines)}
        text = json.dumps({"version": VERSION, "starts": starts}, separators=(",", ":"), ensure_ascii=False)
        return {"log.json.gz": base64.b64encode(gzip.compress(text.encode(), 6)).decode()}

    def _start(self, key: int) -> _LauncherLog:
        return self._starts.setdefault(key, _LauncherLog(self._attempt, wrapped=not self._record.job.manifest))

    def _tails(self) -> list[Tail]:
        with self._lock:
            return [start.tail for start in self._starts.values() if start.tail]

    def _overdue(self, pod: Object) -> bool:
        deadline = deletion_deadline(pod)
        return deadline is not None and (self._api.now() - deadline).total_seconds() > 10


def _decode(item: Object, attempt: int) -> dict[int, tuple[list[LogLine], bool]]:
    try:
        document = json.loads(gzip.decompress(base64.b64decode(item["data"])))
        return {
            int(key): (
                [LogLine(at / MICROSECONDS, attempt, rank, text) for at, rank, text in start["lines"]],
                start["thinned"],
            )
            for key, start in document["starts"].items()
            if document["version"] <= VERSION
        }
    except (KeyError, ValueError, TypeError, OSError, EOFError):  # A damaged log must not stop the run.
        return {}
