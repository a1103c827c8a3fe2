"""Decides which of a metric's values become points in MLflow, and at which step. Pure.

MLflow cannot delete a point. So when a restart repeats steps, the first points stay and the repeats are dropped.
"""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

LOGGED, PRINTED = 0, 1
"""What a script logs to MLflow itself outranks what it prints under the same name."""
_MAX_STEP = 2**62


class Reading(NamedTuple):
    name: str
    value: float
    time: float
    source: list[int]
    """LOGGED or PRINTED, and the rank. Each metric comes from its lowest source."""
    start: str
    """Differs between starts of the ranks."""
    step: float | None = None
    epoch: float | None = None


def valid_key(name: str) -> str:
    """MLflow allows few signs in a key, and wants it to be a plain relative path."""
    parts = re.sub(r"[^\w./: -]", "_", name).split("/")
    return "/".join(re.sub(r"^\.+", "_", part) for part in parts if part)[:250] or "_"


@dataclass
class Curve:
    """One metric so far. A position is an epoch and a step, with 0 for the one that the metric lacks."""

    source: list[int]
    start: str = ""
    step: int = -1
    """The highest in MLflow."""
    value: float | None = None
    offset: int = 0
    """Added to steps that begin again with each epoch."""
    furthest: list[float] | None = None
    latest: list[float] | None = None
    """The position of this start's newest reading, and then its time."""
    repeats_until: list[float] | None = None
    ordered: bool = True
    """False once it has gone backwards within a start. A repeat can then not be told from a new point."""
    found_until: int = -1
    """The last step of an MLflow run that has outlived its workspace."""

    def add(self, reading: Reading) -> int | None:
        """The point's step, or None if it is not to be sent."""
        if reading.source > self.source:
            return None
        if (reading.source, reading.start) != (self.source, self.start):
            comparable = self.ordered and reading.source[0] == self.source[0]
            self.repeats_until = self.furthest = self.furthest if comparable else None
            self.source, self.start, self.latest = reading.source, reading.start, None
        before = None
        if reading.step is not None or reading.epoch is not None:
            self._check_order(position := [reading.epoch or 0, reading.step or 0], reading)
            if self._is_repeat(position, reading):
                return None
            before = self.furthest if self.furthest is not None and position > self.furthest else None
            self.furthest = max(position, self.furthest or position)
        step = self._step_of(reading, before)
        if step >= self.step:
            self.step, self.value = step, reading.value
        return step

    def close(self, value: float) -> int | None:
        """The step of one more point, if the last does not have the run's final value."""
        if self.source[0] == LOGGED or value == self.value:
            return None
        self.step, self.value = self.step + 1, value
        return self.step

    def _check_order(self, position: list[float], reading: Reading) -> None:
        """What a script logs asynchronously may come out of turn, but has the time of its call."""
        if self.latest and position < self.latest[:2]:
            if reading.source[0] == LOGGED and reading.time <= self.latest[2]:
                return
            self.ordered, self.repeats_until = False, None
        self.latest = [*position, reading.time]

    def _is_repeat(self, position: list[float], reading: Reading) -> bool:
        if reading.step is not None and 0 < reading.step <= self.found_until:
            return True
        if self.repeats_until is None or position > self.repeats_until:
            return False
        return any(self.repeats_until) or reading.value == self.value  # With no step, MLflow's client logs all at 0.

    def _step_of(self, reading: Reading, before: list[float] | None) -> int:
        """`before` is the position that it passes. MLflow's steps are whole, so fractions of epochs are counted."""
        if reading.step is None:
            return max(self.step + 1, _whole(reading.epoch or 0))
        step = _whole(reading.step)
        if before and self.ordered and reading.epoch is not None:
            new_epoch = _whole(reading.epoch) > _whole(before[0])
            if step + self.offset < self.step + new_epoch:
                self.offset = self.step + 1 - step
        return step + self.offset


def _whole(number: float) -> int:
    return max(-_MAX_STEP, min(math.floor(number), _MAX_STEP))
