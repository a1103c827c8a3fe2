"""The geometry of a metric's chart, which templates/chart.html.jinja draws as SVG."""

import math
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

from mpiflow.diagnosis.text import count
from mpiflow.report.view_model import Curve, number

PLOT = {"width": 440, "height": 210, "left": 62, "right": 420, "top": 12, "bottom": 170}
_LARGEST = 1e300

Ticks = list[tuple[str, float]]
"""Each tick's label and coordinate."""


class Chart(NamedTuple):
    curve: Curve
    summary: str
    x_ticks: Ticks
    y_ticks: Ticks
    lines: list[tuple[int, list[tuple[float, float]]]]
    """Each attempt's number and its points' coordinates."""


def lay_out(curve: Curve) -> Chart | None:
    """None if fewer than two points can be drawn."""
    points = [point for point in curve.points if point.y is not None and max(abs(point.x), abs(point.y)) < _LARGEST]
    if len(points) < 2:
        return None
    x_ticks, x = _axis([point.x for point in points], PLOT["left"], PLOT["right"])
    y_ticks, y = _axis([point.y or 0 for point in points], PLOT["bottom"], PLOT["top"])
    summary = f"from {number(curve.points[0].y)} to {number(curve.points[-1].y)}"
    if missing := len(curve.points) - len(points):
        summary += f"; {count(missing, 'value')} not finite"
    lines = [
        (attempt, [(x(point.x), y(point.y or 0)) for point in group])
        for attempt, group in groupby(points, key=lambda point: point.attempt)
    ]
    return Chart(curve, summary, x_ticks, y_ticks, lines)


def _axis(values: list[float], start: float, end: float) -> tuple[Ticks, Callable[[float], float]]:
    """Round ticks that cover the values, and the function from a value to its coordinate."""
    low, high = min(values), max(values)
    if high - low <= max(abs(high) * 1e-9, 1 / _LARGEST):
        return [(number(low), (start + end) / 2)], lambda _: (start + end) / 2
    unit = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 5 >= high - low)
    ticks = [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]

    def scale(value: float) -> float:
        return round(start + (value - ticks[0]) / (ticks[-1] - ticks[0]) * (end - start), 1)

    return [(number(tick), scale(tick)) for tick in ticks], scale
