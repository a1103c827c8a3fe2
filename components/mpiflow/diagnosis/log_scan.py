"""One pass over an attempt's log that holds on to little: the wrappers' events and each rank's last lines."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mpiflow.diagnosis.text import shorten
from mpiflow.launch.events import Event, parse_event
from mpiflow.model.status import LogLine

LINE_LIMIT = 1000
_LINES_IN_ALL = 20_000
_MAX_FAULTS = 20


class Exit(NamedTuple):
    rank: int
    code: int
    time: float


@dataclass
class LogScan:
    """The newest start of an attempt, up to the moment when its ranks were told to stop."""

    depth: int
    tails: dict[int | None, deque[LogLine]] = field(init=False)
    hosts: dict[int, str] = field(default_factory=dict)
    exits: dict[int, Exit] = field(default_factory=dict)
    """In the order in which they were logged."""
    faults: list[tuple[Event, float]] = field(default_factory=list)
    started: float | None = None
    stopping: bool = False
    mpirun_code: int | None = None

    def __post_init__(self) -> None:
        self.tails = defaultdict(lambda: deque(maxlen=self.depth))

    def add(self, line: LogLine) -> None:
        # Events and output travel apart, so a failed rank's last lines may arrive after the order to stop.
        if self.stopping and line.rank is not None and line.rank not in self.exits:
            return
        if len(line.text) > LINE_LIMIT:
            line = line._replace(text=shorten(line.text, LINE_LIMIT))
        self.tails[line.rank].append(line)

    def note(self, event: Event, time: float) -> None:
        rank, code = event.number("rank"), event.number("code")
        if event.name == "start" and rank is not None:
            self.hosts[rank] = event.fields.get("host", "")
            self.started = time if self.started is None else self.started
        elif event.name == "exit" and rank is not None and code is not None and not self.stopping:
            self.exits.setdefault(rank, Exit(rank, code, time))
        elif event.name == "fault" and len(self.faults) < _MAX_FAULTS:
            self.faults.append((event, time))
        elif event.name == "stopping":
            self.stopping = True
        elif event.name == "end":
            self.mpirun_code = code


def scan_log(lines: Iterable[LogLine], attempt: int, world_size: int) -> LogScan:
    depth = max(60, min(300, _LINES_IN_ALL // world_size))
    scan = LogScan(depth)
    for line in lines:
        if line.attempt != attempt:
            continue
        event = parse_event(line) if line.rank is None else None
        if event is None:
            scan.add(line)
        elif event.name != "launch":
            scan.note(event, line.time)
        elif scan.hosts or scan.stopping:  # A start after a preemption: what came before is no cause.
            scan = LogScan(depth)
    return scan
