"""Scans an attempt's log once, in bounded memory, for the wrappers' events and each rank's last lines."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from mpiflow.diagnosis.text import shorten
from mpiflow.launch.events import Event, parse_event
from mpiflow.model.status import LogLine

_LINE_LIMIT = 1000
_TOTAL_LINES = 20_000


class Exit(NamedTuple):
    rank: int
    code: int
    time: float


@dataclass
class LogScan:
    """The newest start of an attempt, up to the moment when its ranks were told to stop."""

    tails: defaultdict[int | None, deque[LogLine]]
    hosts: dict[int, str] = field(default_factory=dict)
    exits: dict[int, Exit] = field(default_factory=dict)
    """In the order in which they were logged."""
    first_fault: tuple[Event, float] | None = None
    started: float | None = None
    world_size: int | None = None
    stopping: bool = False
    mpirun_code: int | None = None

    def add_line(self, line: LogLine) -> None:
        # Events and output use different pipes, so a failed rank's last lines may arrive after the `stopping` event.
        if self.stopping and line.rank is not None and line.rank not in self.exits:
            return
        if len(line.text) > _LINE_LIMIT:
            line = line._replace(text=shorten(line.text, _LINE_LIMIT))
        self.tails[line.rank].append(line)

    def joined_tail(self, rank: int | None) -> str:
        """A rank's or the launcher's tail as one line, because each mpirun version wraps its messages differently."""
        return " ".join(word for line in self.tails[rank] for word in line.text.split())

    def add_event(self, event: Event, time: float) -> None:
        rank, code = event.number("rank"), event.number("code")
        if event.name == "start" and rank is not None:
            self.hosts[rank] = event.fields.get("host", "")
            self.world_size = event.number("size")
            self.started = time if self.started is None else self.started
        elif event.name == "exit" and rank is not None and code is not None and not self.stopping:
            self.exits.setdefault(rank, Exit(rank, code, time))
        elif event.name == "fault" and self.first_fault is None:
            self.first_fault = event, time
        elif event.name == "stopping":
            self.stopping = True
        elif event.name == "end":
            self.mpirun_code = code


def scan_log(lines: Iterable[LogLine], attempt: int, world_size: int) -> LogScan:
    new_tail = partial(deque[LogLine], maxlen=max(60, min(300, _TOTAL_LINES // world_size)))
    scan = LogScan(defaultdict(new_tail))
    for line in lines:
        if line.attempt != attempt or line.from_event_file:
            continue
        event = parse_event(line)
        if event is None:
            scan.add_line(line)
        elif event.name != "launch":
            scan.add_event(event, line.time)
        elif scan.hosts or scan.stopping:  # A start after a preemption: earlier lines are not evidence.
            scan = LogScan(defaultdict(new_tail))
    return scan
