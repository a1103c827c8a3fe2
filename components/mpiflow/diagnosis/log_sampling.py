"""Reduces a log to a size limit, keeping the lines that diagnosis and reports need."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from mpiflow.diagnosis.metric_lines import parse_metrics
from mpiflow.diagnosis.text import shorten
from mpiflow.launch.events import parse_event
from mpiflow.model.status import LogLine

LINE_OVERHEAD = 40
"""The assumed size of a line's time, attempt and rank, in bytes."""

_LINE_LIMIT = 4000
_SUSPECTS = 4
_ALARM = re.compile(r"Traceback \(most recent call last\)|MPI_ABORT was invoked")


class _Entry(NamedTuple):
    number: int
    size: int
    line: LogLine
    metrics: tuple[str, ...]


def sample(lines: Iterable[LogLine], max_bytes: int) -> list[LogLine]:
    """At most `max_bytes` of the lines, in their order, using a small multiple of that much memory.

    It favours the wrappers' events, the last lines of the ranks that failed first, an even spread of metrics, how each
    attempt began, and then each rank's newest lines. It can be applied again to its own result plus newer lines.
    """
    held: list[_Entry] = []
    size = 0
    limit = max(80, min(_LINE_LIMIT, max_bytes // 16))
    for number, line in enumerate(lines):
        metrics = () if line.rank is None else tuple(parse_metrics(line.text))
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
    ranked: list[tuple[int, int, _Entry]] = []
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
            failed.pop(line.attempt, None)
        routine = event.name == "exit" and not event.number("code")
        name = f"{line.attempt} {event.name} {routine}"
        seen[name] += 1
        if event.name == "exit" and not routine and seen[name] <= _SUSPECTS:
            failed[line.attempt].append(event.number("rank"))
        ranked.append((max(seen[name], _SUSPECTS), -line.attempt, entry))
    last = entries[-1].line.attempt
    suspects = [(last, rank) for rank in dict.fromkeys([*failed[last], *list(alarmed[last])[:_SUSPECTS]])]
    suspects += [(attempt, rank) for attempt in sorted(failed, reverse=True)[1:3] for rank in failed[attempt][1:2]]
    return [entry for *_, entry in sorted(ranked)], suspects


def _spread(entries: list[_Entry], max_bytes: int) -> Iterator[_Entry]:
    """For each set of metric names, the lines of the lowest rank that prints it, thinned evenly over time."""
    groups: dict[tuple[int, tuple[str, ...]], list[_Entry]] = defaultdict(list)
    for entry in entries:
        lines = groups[entry.line.attempt, entry.metrics]
        if lines and (entry.line.rank or 0) < (lines[0].line.rank or 0):
            lines.clear()
        if not lines or entry.line.rank == lines[0].line.rank:
            lines.append(entry)
    return _round_robin(_thin(lines, max_bytes // len(groups)) for lines in groups.values())


def _thin(entries: list[_Entry], max_bytes: int) -> list[_Entry]:
    """The last line first, so that the latest value survives any budget."""

    def moment(entry: _Entry) -> float:
        return entry.line.time - entries[0].line.time + entry.number * 1e-6

    room = max(1, max_bytes // max(entry.size for entry in entries) - 2)
    width = (moment(entries[-1]) - moment(entries[0])) / room
    if len(entries) <= room or width <= 0:
        return entries[::-1]
    slots = {int((moment(entry) - moment(entries[0])) / width): entry for entry in reversed(entries)}
    return [entries[-1], *slots.values()]


def _round_robin(groups: Iterable[Iterable[_Entry]]) -> Iterator[_Entry]:
    return (entry for turn in zip_longest(*groups) for entry in turn if entry is not None)
