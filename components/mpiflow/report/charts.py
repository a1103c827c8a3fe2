"""The geometry of a metric's chart, which templates/chart.html.jinja draws as SVG."""

import math
from collections.abc import Callable
from typing import NamedTuple

from mpiflow.diagnosis.text import count
from mpiflow.model.series import Series
from mpiflow.report.content import number

PLOT = {"width": 440, "height": 210, "left": 62, "right": 420, "top": 12, "bottom": 170}
_LARGEST = 1e300

Ticks = list[tuple[str, float]]
"""Each tick's label and coordinate."""


class Chart(NamedTuple):
    series: Series
    summary: str
    x_ticks: Ticks
    y_ticks: Ticks
    lines: list[tuple[int, list[tuple[float, float]]]]
    """Each line's attempt and coordinates. A new one begins where the steps go back, as after a restart in place."""


def lay_out(series: Series) -> Chart | None:
    """None if fewer than two points can be drawn."""
    points = [
        (attempt, step, value)
        for attempt, (step, value) in zip(series.attempts, series.points, strict=True)
        if value is not None and max(abs(step), abs(value)) < _LARGEST
    ]
    if len(points) < 2:
        return None
    x_ticks, x = _axis([step for _, step, _ in points], PLOT["left"], PLOT["right"])
    y_ticks, y = _axis([value for _, _, value in points], PLOT["bottom"], PLOT["top"])
    summary = f"from {number(series.points[0][1])} to {number(series.points[-1][1])}"
    if missing := len(series.points) - len(points):
        summary += f"; {'at least ' * (series.printed > len(series.points))}{count(missing, 'value')} not finite"
    lines: list[tuple[int, list[tuple[float, float]]]] = []
    for attempt, step, value in points:
        if not lines or lines[-1][0] != attempt or x(step) < lines[-1][1][-1][0]:
            lines.append((attempt, []))
        lines[-1][1].append((x(step), y(value)))
    return Chart(series, summary, x_ticks, y_ticks, lines)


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
