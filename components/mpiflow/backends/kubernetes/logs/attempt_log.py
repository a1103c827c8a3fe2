"""An attempt's log and metrics: read from its launcher pods, and saved by the controller for when they are gone.

Each start of an attempt (there is another after each preemption) has a launcher pod, identified by its creation time.
A line's position is its attempt, its start and its timestamp, so a cursor means the same in every process.
"""

import copy
import re
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from mpiflow.backends.kubernetes.api.client import Api, Refused
from mpiflow.backends.kubernetes.api.objects import RUN_LOG, Object, created, deletion_deadline, has_ended, name_of
from mpiflow.backends.kubernetes.logs import saved_log
from mpiflow.backends.kubernetes.logs.launcher_log import LauncherLog
from mpiflow.backends.kubernetes.logs.saved_log import EARLIER_STARTS, SavedLog
from mpiflow.backends.kubernetes.logs.tail import MICROSECONDS, Tail
from mpiflow.backends.kubernetes.observe.pod_facts import has_started, main_name
from mpiflow.diagnosis.metric_history import MetricHistory
from mpiflow.errors import BadInput
from mpiflow.launch.events import read_event
from mpiflow.model.record import Record
from mpiflow.model.status import LogLine
from mpiflow_initializers.metric_lines import RANK_TAG

CLIENT_MEMORY = 16 << 20
"""How many bytes a start's newest lines take, compressed. A reader that falls further behind gets a sample."""
CONTROLLER_MEMORY = 256 << 10
SAVE_SECONDS = 60
LONGEST_SAVE_SECONDS = 300
SAVE_SHARE = 0.001
"""A large log is saved less often, so that saving it takes about this share of a core."""
RELOAD_SECONDS = 1
PATIENCE_SECONDS = 30
"""How long a client holds back a start's lines, for the controller to save the last lines of the start before."""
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


class AttemptLog:
    """The controller calls `read` and `save`. A client calls `follow`, and `seal` once the attempt is over."""

    def __init__(self, api: Api, record: Record, attempt: int, memory: int = CLIENT_MEMORY) -> None:
        self.frugal = memory <= CONTROLLER_MEMORY
        """It shares its process with many runs: it reads at a bounded pace, and only what the saved log lacks."""
        self.sealed = False
        self._api, self._record, self._attempt, self._memory = api, record, attempt, memory
        self._untagged_rank = saved_log.untagged_rank(record)
        self._lock = threading.RLock()
        self._starts: dict[int, LauncherLog] = {}
        self._launchers: set[int] | None = None
        self._last_output: float | None = None
        self._history_lock = threading.Lock()
        self._history, self._history_until = MetricHistory(attempt), (0, 0)
        self._revision: str | None = None
        self._saved: dict[int, tuple[int, bool]] = {}
        self._save_due = self._reload_due = 0.0
        self._awaited: dict[int, float] = {}
        """The starts whose last lines only the controller can have, and since when."""

    @property
    def complete(self) -> bool:
        """True when no launcher is still being read."""
        return all(tail.done for tail in self._tails())

    @property
    def last_output(self) -> float | None:
        """When a rank's line was last read.

        Until one is, or the launch, it is when reading began: the node may have rotated them away.
        """
        return time.time() if any(tail.behind for tail in self._tails()) else self._last_output

    def read(self, cached: list[Object], list_now: Callable[[], list[Object]]) -> None:
        """Follow the launcher pods, and finish with those that have ended or gone.

        A start that has ended is never read again, so a cache that may be behind cannot show that its pod has gone.
        """
        with self._lock:
            if self._launchers is None:
                self._load()
            pods = _by_start(cached)
            if any(key not in pods and not start.ended for key, start in self._starts.items()):
                pods = _by_start(list_now())
            self._read(pods, patient=False)

    def follow(self, launchers: list[Object]) -> None:
        """As `read`, and take from the saved log what a pod printed that went before it was read to its end."""
        with self._lock:
            pods = _by_start(launchers)
            if pods.keys() != self._launchers or (self._awaited and time.monotonic() > self._reload_due):
                self._load()
            self._read(pods, patient=True)

    def seal(self, launchers: list[Object]) -> None:
        """Read what is left of an attempt that is over. Its pods, while they last, have more than the saved sample."""
        with self._lock:
            self._load()
            self._read(_by_start(launchers), patient=False)
            self.close()
            for start in self._starts.values():
                start.ended = True
            self.sealed = True

    def lines(self, after: Position) -> Iterator[tuple[LogLine, str]]:
        with self._lock:
            starts = [(key, start, start.ended and not start.reading) for key, start in sorted(self._starts.items())]
        for key, start, ended in starts:
            if (self._attempt, key) < after[:2]:
                continue
            for stamp, rank, text in start.after(after.stamp if (self._attempt, key) == after[:2] else 0):
                yield LogLine(stamp / MICROSECONDS, self._attempt, rank, text), str(Position(self._attempt, key, stamp))
            if not ended and (start.tail or start.until):
                return  # A cursor in a later start would skip this one's last lines.

    def history(self) -> MetricHistory:
        with self._history_lock:
            return copy.deepcopy(self._history)

    def save(self, *, now: bool) -> None:
        """Save any new lines: at once with `now` or if a start has begun or ended, and else from time to time."""
        with self._lock:
            for _ in range(3):
                state = {key: (start.until, start.ended) for key, start in self._starts.items() if start.until}
                turned = any(key not in self._saved or self._saved[key][1] < ended for key, (_, ended) in state.items())
                grown = not turned and any(until > self._saved[key][0] for key, (until, _) in state.items())
                if not (turned or (grown and (now or time.monotonic() >= self._save_due))):
                    return
                size = sum(start.size for start in self._starts.values())
                with saved_log.turn_to_unpack(size, wait=now or turned) as granted:
                    if not granted:
                        return
                    data = self._encode(sorted(state))
                if self._write(data):
                    self._saved = state
                    return
                self._load()

    def save_before_deletion(self) -> None:
        """A new controller reads its backlog in the background, and may die before the pods do."""
        for tail in self._tails():
            tail.wait_for_backlog()
        self.save(now=True)

    def close(self) -> None:
        for tail in self._tails():
            tail.close()

    def _read(self, pods: dict[int, Object], *, patient: bool) -> None:
        self._launchers = set(pods)
        known = (key for key, start in self._starts.items() if start.until or start.reading)
        keys = sorted({*pods, *known})[-EARLIER_STARTS - 1 :]
        for key in self._starts.keys() - keys:
            if tail := self._starts.pop(key).tail:
                tail.close()
        awaited, self._awaited = self._awaited, {}
        for key in keys:
            pod, start = pods.get(key), self._start(key)
            if pod and not start.tail and has_started(pod) and not (self.frugal and start.ended):
                self._last_output = time.time()
                after, deliver = start.until if self.frugal else 0, partial(self._add, key, start)
                start.tail = Tail(self._api, name_of(pod), main_name(pod), deliver, after=after, paced=self.frugal)
            if start.tail and (pod is None or has_ended(pod) or self._overdue(pod)):
                start.tail.finish()
            elif start.tail:
                start.tail.follow()
            elif pod:
                continue
            if start.reading:
                return
            start.ended |= not patient or bool(start.tail and start.tail.reached_end)
            if not start.ended and start.until:
                # With no tail, this process came after the pod went, which was about when the next was created.
                since = awaited.get(key, self._api.now().timestamp())
                later = [other for other in pods if other > key]
                if not later or self._api.now().timestamp() - (since if start.tail else min(later)) < PATIENCE_SECONDS:
                    self._awaited = {key: since}
                    return
                start.ended = True

    def _add(self, key: int, start: LauncherLog, stamp: int, text: str) -> None:
        wrapped = self._untagged_rank is None
        tag = (RANK_TAG if wrapped else _MPIRUN_TAG).match(text)
        rank, text = (int(tag[1]), text[tag.end() :]) if tag else (None, text)
        if tag or not wrapped:
            self._last_output = time.time()
            with self._history_lock:  # Before the line, so that a saved history is never behind the saved lines.
                source = self._untagged_rank if rank is None else rank
                if (key, stamp) > self._history_until and self._history.add(stamp / MICROSECONDS, source, text):
                    self._history_until = key, stamp
        elif (event := read_event(text)) and event.name == "launch":
            self._last_output = None
        start.add((stamp, rank, text))

    def _load(self) -> None:
        saved = saved_log.fetch(self._api, self._record, self._attempt)
        self._revision, self._reload_due = saved.revision, time.monotonic() + RELOAD_SECONDS
        self._saved = {key: (start.until, start.ended) for key, start in saved.starts.items()}
        for key, start in saved.starts.items():
            self._start(key).merge(start)
        for key, known in self._starts.items():
            known.ended |= key < max(saved.starts, default=0)  # The controller reads starts in order.
        with self._history_lock:
            if saved.history_until >= self._history_until:
                self._history, self._history_until = saved.history, saved.history_until

    def _encode(self, keys: list[int]) -> str:
        began = time.thread_time()
        starts = {key: self._starts[key].to_save(newest=key == keys[-1]) for key in keys[-EARLIER_STARTS - 1 :]}
        with self._history_lock:
            data = saved_log.encode(SavedLog(starts, self._history, self._history_until))
        pause = min(max(SAVE_SECONDS, (time.thread_time() - began) / SAVE_SHARE), LONGEST_SAVE_SECONDS)
        self._save_due = time.monotonic() + pause
        return data

    def _write(self, data: str) -> bool:
        """False if another process wrote first, as a controller that is being replaced may."""
        name = saved_log.name_for(self._record, self._attempt)
        body = saved_log.render(self._record, name, self._api.namespace, data)
        try:
            if self._revision is None:
                stored = self._api.create(RUN_LOG, body)
            else:
                body["metadata"]["resourceVersion"] = self._revision
                stored = self._api.replace(RUN_LOG, body)
        except Refused as error:
            return error.status not in (404, 409)  # A quota on objects must not keep the run from ending.
        self._revision = stored["metadata"]["resourceVersion"]
        return True

    def _start(self, key: int) -> LauncherLog:
        if key not in self._starts:
            self._starts[key] = LauncherLog(self._memory)
        return self._starts[key]

    def _tails(self) -> list[Tail]:
        return [start.tail for start in list(self._starts.values()) if start.tail]

    def _overdue(self, pod: Object) -> bool:
        deadline = deletion_deadline(pod)
        return deadline is not None and (self._api.now() - deadline).total_seconds() > 10


def _by_start(launchers: list[Object]) -> dict[int, Object]:
    return {int(created(pod).timestamp()): pod for pod in launchers}
