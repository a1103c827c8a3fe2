"""Reduces a log to a size limit, keeping the lines that diagnosis and reports need."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from mpiflow.diagnosis.text import shorten
from mpiflow.launch.events import parse_event
from mpiflow.model.status import LogLine
from mpiflow_initializers.metric_lines import parse_metrics

LINE_OVERHEAD = 40
"""The assumed size of a line's time, attempt and rank, in bytes."""

_LINE_LIMIT = 4000
_SUSPECTS = 4
_OF_THE_START = ("launch", "resume", "start", "exit", "fault", "stopping", "warning", "restart", "end")
_ALARM = re.compile(r"Traceback \(most recent call last\)|MPI_ABORT was invoked")


class _Entry(NamedTuple):
    number: int
    size: int
    line: LogLine
    metrics: dict[str, float | None]


def sample(lines: Iterable[LogLine], max_bytes: int) -> list[LogLine]:
    """At most `max_bytes` of the lines, in their order, using a small multiple of that much memory.

    It favours the wrappers' events, the last lines of the ranks that failed first, the extremes of metrics over time,
    how each attempt began, and then each rank's newest lines. It can be applied to its own result plus newer lines.
    """
    held: list[_Entry] = []
    size = 0
    limit = max(80, min(_LINE_LIMIT, max_bytes // 16))
    for number, line in enumerate(lines):
        metrics = {} if line.rank is None else parse_metrics(line.text)
        if len(line.text) > limit:
            line = line._replace(text=shorten(line.text, limit))
        held.append(_Entry(number, len(line.text.encode(errors="replace")) + LINE_OVERHEAD, line, metrics))
        size += held[-1].size
        if size > 4 * max_bytes:
            held = _select(held, max_bytes)
            size = sum(entry.size for entry in held)
    return [entry.line for entry in (held if size <= max_bytes else _select(held, max_bytes))]


def _select(entries: list[_Entry], max_bytes: int) -> list[_Entry]:
    streams: dict[tuple[int, int | None], list[_Entry]] = defaultdict(list)
    for entry in entries:
        if not entry.line.from_event_file:
            streams[entry.line.attempt, entry.line.rank].append(entry)
    events, suspects = _events(entries)
    newest_first = sorted(streams, key=lambda stream: -stream[0])
    shares = (
        (0.2, events),
        (0.3, _round_robin(reversed(streams[stream][-150:]) for stream in suspects if stream in streams)),
        (0.25, _spread([entry for entry in entries if entry.metrics], max_bytes // 4)),
        (0.05, _round_robin(streams[stream][:20] for stream in newest_first)),
        (1.0, _round_robin(reversed(streams[stream]) for stream in newest_first)),
    )
    chosen: dict[int, _Entry] = {}
    left = max_bytes
    for share, candidates in shares:
        allowance = min(left, int(share * max_bytes))
        for entry in candidates:
            if entry.number in chosen:
                continue
            if entry.size > allowance:
                break
            chosen[entry.number] = entry
            allowance -= entry.size
            left -= entry.size
    return sorted(chosen.values())


def _events(entries: list[_Entry]) -> tuple[list[_Entry], list[tuple[int, int | None]]]:
    """The wrappers' events, the most informative first, and the streams that are likely to hold a cause."""
    ranked: list[tuple[int, int, bool, _Entry]] = []
    launches = 0
    failed: dict[int, list[int | None]] = defaultdict(lambda: [None])
    alarmed: dict[int, dict[int | None, None]] = defaultdict(dict)
    seen: Counter[str] = Counter()
    for entry in entries:
        line = entry.line
        event = parse_event(line)
        if event is None:
            if _ALARM.search(line.text):
                alarmed[line.attempt][line.rank] = None
            continue
        if event.name == "launch":
            seen.clear()
            launches += 1
            failed.pop(line.attempt, None)
        routine = event.name == "exit" and not event.number("code")
        name = f"{line.attempt} {event.name} {routine}"
        seen[name] += 1
        if event.name == "exit" and not routine and seen[name] <= _SUSPECTS:
            failed[line.attempt].append(event.number("rank"))
        ranked.append((seen[name], launches, event.name in _OF_THE_START and seen[name] == 1, entry))
    newest = {entry.line.attempt: launch for _, launch, _, entry in ranked}

    def order(number: int, launch: int, outlines: bool, entry: _Entry) -> tuple[int, int, int]:
        """Of a start that another followed, its outline comes first: the record counts restarts and times by it."""
        superseded = launch < newest[entry.line.attempt]
        return max(number, _SUSPECTS) + (superseded and not outlines), -launch, entry.number

    ranked.sort(key=lambda each: order(*each))
    last = entries[-1].line.attempt
    suspects = [(last, rank) for rank in dict.fromkeys([*failed[last], *list(alarmed[last])[:_SUSPECTS]])]
    suspects += [(attempt, rank) for attempt in sorted(failed, reverse=True)[1:3] for rank in failed[attempt][1:2]]
    return [entry for *_, entry in ranked], suspects


def _spread(entries: list[_Entry], max_bytes: int) -> Iterator[_Entry]:
    """For each set of metric names, the lines of the lowest rank that prints it, thinned over time."""
    groups: dict[tuple[int, tuple[str, ...]], list[_Entry]] = defaultdict(list)
    for entry in entries:
        lines = groups[entry.line.attempt, tuple(entry.metrics)]
        if lines and (entry.line.rank or 0) < (lines[0].line.rank or 0):
            lines.clear()
        if not lines or entry.line.rank == lines[0].line.rank:
            lines.append(entry)
    return _round_robin(_thin(lines, max_bytes // len(groups)) for lines in groups.values())


def _thin(entries: list[_Entry], max_bytes: int) -> list[_Entry]:
    """The extremes of each of as many equal spans of time as fit, so that a spike survives.

    The last line comes first, so that the latest value survives any budget.
    """
    room = max(1, max_bytes // max(entry.size for entry in entries) - 2)
    moments = [entry.line.time - entries[0].line.time + entry.number * 1e-6 for entry in entries]
    if len(entries) <= room or (length := moments[-1] - moments[0]) <= 0:
        return entries[::-1]
    count = max(1, room // 2)
    while True:
        spans: dict[int, list[_Entry]] = defaultdict(list)
        for moment, entry in zip(moments, entries, strict=True):
            spans[min(int((moment - moments[0]) / length * count), count - 1)].append(entry)
        kept = {entry.number: entry for span in spans.values() for entry in _extremes(span)}
        if len(kept) <= room or count == 1:
            return [entries[-1], entries[0], *kept.values()]
        count = max(1, int(0.9 * count * room / len(kept)))


def _extremes(entries: list[_Entry]) -> Iterator[_Entry]:
    """For each metric, the lines with its lowest and its highest value, and the first where it is not finite."""
    for name in entries[0].metrics:
        values = [entry.metrics[name] for entry in entries]
        finite = [value for value in values if value is not None]
        for wanted in (min(finite, default=None), max(finite, default=None), None):
            if wanted in values:
                yield entries[values.index(wanted)]


def _round_robin(groups: Iterable[Iterable[_Entry]]) -> Iterator[_Entry]:
    return (entry for turn in zip_longest(*groups) for entry in turn if entry is not None)
