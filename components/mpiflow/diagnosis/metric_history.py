"""Each metric's points, downsampled as they are printed so that memory is bounded and a spike survives."""

import math
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, Self

from mpiflow.diagnosis.metric_lines import MAX_METRICS
from mpiflow.model.series import Series
from mpiflow_initializers.metric_lines import AXES, parse_metrics

MAX_POINTS = 1000
MAX_NUMBERS = 40_000
"""What an attempt's metrics share: 10,000 points with one axis. It bounds the controller's memory and a saved log."""

_Point = tuple[float, ...]
"""Its index among the points printed, its value (NaN if not finite), its time, and its place on each axis."""
_VALUE = itemgetter(1)


class _Track:
    """One metric's points, in one flat array: as tuples they would take five times the memory."""

    def __init__(self, rank: int, axes: Iterable[str], points: Iterable[Iterable[float]] = ()) -> None:
        self.rank = rank
        self.axes = tuple(axes)
        self.numbers = array("d", chain.from_iterable(points))

    @property
    def width(self) -> int:
        return 3 + len(self.axes)

    @property
    def printed(self) -> int:
        return int(self.numbers[-self.width]) + 1 if self.numbers else 0

    def points(self) -> list[_Point]:
        return list(zip(*[iter(self.numbers)] * self.width, strict=True))

    def on(self, axes: Iterable[str]) -> "_Track":
        """The same points, with only those of their axes that are among these."""
        kept = [axis for axis in self.axes if axis in axes]
        columns = itemgetter(0, 1, 2, *(3 + self.axes.index(axis) for axis in kept))
        return _Track(self.rank, kept, map(columns, self.points()))

    def fit(self, limit: int) -> None:
        """Leaves room for a quarter more, so that most points cost only an append."""
        if len(self.numbers) <= limit * self.width:
            return
        points, room = self.points(), limit * 3 // 4
        bucket = 2 ** math.ceil(math.log2(2 * self.printed / room))
        while len(points := _extremes(points, bucket)) > room:
            bucket *= 2
        self.numbers = array("d", chain.from_iterable(points))


def _extremes(points: list[_Point], bucket: int) -> list[_Point]:
    kept = {point[0]: point for point in (points[0], points[-1])}
    for _, group in groupby(points, lambda point: point[0] // bucket):
        members = list(group)
        if finite := [point for point in members if not math.isnan(point[1])]:
            low, high = min(finite, key=_VALUE), max(finite, key=_VALUE)
            kept[low[0]], kept[high[0]] = low, high
        if len(finite) < len(members):
            first = next(point for point in members if math.isnan(point[1]))
            kept[first[0]] = first
    return sorted(kept.values())


class MetricHistory:
    """The metrics of one attempt, each from the lowest rank that prints it."""

    def __init__(self, attempt: int) -> None:
        self.attempt = attempt
        self.tracks: dict[str, _Track] = {}

    def add(self, time: float, rank: int | None, text: str) -> bool:
        """False if the line holds no metric."""
        if rank is None or not (values := parse_metrics(text)):
            return False
        steps = {axis: step for axis in AXES if (step := values.pop(axis, None)) is not None}
        axes = tuple(steps)
        for name, value in values.items():
            track = self.tracks.get(name)
            if rank < track.rank if track else len(self.tracks) < MAX_METRICS:
                track = self.tracks[name] = _Track(rank, axes)
                for other in self.tracks.values():
                    other.fit(self._limit(other))
            if track is None or track.rank != rank:
                continue
            if track.axes != axes and not steps.keys() >= set(track.axes):
                track = self.tracks[name] = track.on(axes)
            place = steps.values() if track.axes == axes else [steps[axis] for axis in track.axes]
            track.numbers.extend((track.printed, math.nan if value is None else value, time, *place))
            track.fit(self._limit(track))
        return True

    def to_json(self) -> dict[str, Any]:
        return {
            name: {
                "rank": track.rank,
                "axes": track.axes,
                "points": [[None if math.isnan(number) else number for number in point] for point in track.points()],
            }
            for name, track in self.tracks.items()
        }

    @classmethod
    def from_json(cls, attempt: int, document: dict[str, Any]) -> Self:
        history = cls(attempt)
        for name, stored in document.items():
            points = ([math.nan if number is None else number for number in point] for point in stored["points"])
            history.tracks[name] = track = _Track(int(stored["rank"]), stored["axes"], points)
            if not track.numbers or len(track.numbers) % track.width:
                raise ValueError(f"The points of {name} do not match its axes.")
        return history

    def _limit(self, track: _Track) -> int:
        return min(MAX_POINTS, MAX_NUMBERS // len(self.tracks) // track.width)


def join_series(histories: Iterable[MetricHistory], submitted: float) -> list[Series]:
    """The series over consecutive attempts. While they are joined, the attempt is each point's first axis."""
    joined: dict[str, _Track] = {}
    for history in histories:
        for name, track in history.tracks.items():
            if name in joined or len(joined) < MAX_METRICS:
                whole = joined.get(name, _Track(0, ("attempt", *track.axes))).on(("attempt", *track.axes))
                whole.numbers.extend(_following(track.on(whole.axes), history.attempt, whole.printed))
                whole.fit(MAX_POINTS)
                joined[name] = whole
    return [_series(name, track, submitted) for name, track in joined.items()]


def _following(track: _Track, attempt: int, earlier: int) -> Iterator[float]:
    for index, value, time, *place in track.points():
        yield from (earlier + index, value, time, attempt, *place)


def _series(name: str, track: _Track, submitted: float) -> Series:
    _, values, times, attempts, *places = zip(*track.points(), strict=True)
    steps = places[0] if places else [time - submitted for time in times]
    return Series(
        name=name,
        axis=track.axes[1] if places else "seconds",
        points=tuple(zip(steps, (None if math.isnan(value) else value for value in values), strict=True)),
        attempts=tuple(map(int, attempts)),
        times=times,
        printed=track.printed,
    )
