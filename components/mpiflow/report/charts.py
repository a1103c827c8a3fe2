"""Metric curves as inline SVG. Attempts differ by their dashes and labels, not by colour alone."""

import math
from collections.abc import Callable, Iterator
from itertools import groupby

from mpiflow.diagnosis.text import count
from mpiflow.report.markup import Html, tag
from mpiflow.report.view_model import Curve, Point, number

_WIDTH, _HEIGHT = 440, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 420, 12, 170
_DASHES = ("none", "7 4", "2 4", "10 3 2 3")
_LARGEST = 1e300

Scale = Callable[[float], float]


def chart(curve: Curve) -> Html:
    points = [point for point in curve.points if point.y is not None and max(abs(point.x), abs(point.y)) < _LARGEST]
    if len(points) < 2:
        return Html()
    x_ticks, x = _axis([point.x for point in points], _LEFT, _RIGHT)
    y_ticks, y = _axis([point.y or 0 for point in points], _BOTTOM, _TOP)
    attempts = [list(group) for _, group in groupby(points, key=lambda point: point.attempt)]
    summary = f"from {number(curve.points[0].y)} to {number(curve.points[-1].y)}"
    if missing := len(curve.points) - len(points):
        summary += f"; {count(missing, 'value')} not finite"
    picture = tag(
        "svg",
        (tag("line", x1=_LEFT, x2=_RIGHT, y1=y(tick), y2=y(tick), class_="grid") for tick in y_ticks),
        (tag("text", number(tick), x=_LEFT - 6, y=y(tick) + 4, text_anchor="end") for tick in y_ticks),
        (tag("text", number(tick), x=x(tick), y=_BOTTOM + 18, text_anchor="middle") for tick in x_ticks),
        tag("text", curve.axis, x=(_LEFT + _RIGHT) // 2, y=_HEIGHT - 4, text_anchor="middle"),
        (_line(attempt, x, y) for attempt in attempts),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{curve.name} by {curve.axis}, {summary}",
    )
    legend = (
        tag("p", (_key(attempt[0].attempt) for attempt in attempts), class_="legend") if len(attempts) > 1 else None
    )
    return tag("figure", tag("figcaption", tag("b", curve.name), tag("span", summary)), picture, legend)


def _axis(values: list[float], start: float, end: float) -> tuple[list[float], Scale]:
    """Round ticks that cover the values, and the function from a value to its place."""
    low, high = min(values), max(values)
    if high - low <= max(abs(high) * 1e-9, 1 / _LARGEST):
        return [low], lambda _: (start + end) / 2
    unit = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 5 >= high - low)
    ticks = [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return ticks, lambda value: round(start + (value - ticks[0]) / (ticks[-1] - ticks[0]) * (end - start), 1)


def _line(points: list[Point], x: Scale, y: Scale) -> Iterator[Html]:
    places = [(x(point.x), y(point.y or 0)) for point in points]
    yield tag("polyline", points=" ".join(f"{a},{b}" for a, b in places), stroke_dasharray=_dash(points[0].attempt))
    for a, b in (places[0], places[-1]):
        yield tag("circle", cx=a, cy=b, r=3)


def _key(attempt: int) -> Html:
    sample = tag("polyline", points="0,5 32,5", stroke_dasharray=_dash(attempt))
    return tag("span", tag("svg", sample, viewBox="0 0 32 10", aria_hidden="true"), f"attempt {attempt}")


def _dash(attempt: int) -> str:
    return _DASHES[(attempt - 1) % len(_DASHES)]
