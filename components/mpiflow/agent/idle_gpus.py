"""Notices GPUs that a run holds and does not use. It only tells: ranks that print or compute on the CPU never hang."""

import asyncio
from collections import deque
from collections.abc import Callable
from statistics import fmean

from mpiflow.agent import processes
from mpiflow.agent.gang import Gang

BUSY_PERCENT = 5
_SAMPLES = 60
"""In one window. A sample covers at most a second, so it takes many to see work that comes in bursts."""
_QUERY = ("nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits")
_QUERY_SECONDS = 20
_MAX_FAILURES = 3


class Gauge:
    """Reads a worker's GPUs. It gives up if nvidia-smi keeps failing: with a stuck driver, each would stay for ever."""

    def __init__(self) -> None:
        self._failures = 0
        self._reading = False

    async def read(self) -> list[int] | None:
        """Each one's percentage. Empty if that is unknown, as for a MIG slice, and None during another read."""
        if self._reading:
            return None
        if self._failures >= _MAX_FAILURES:
            return []
        self._reading = True
        try:
            printed = await processes.output_of(_QUERY, _QUERY_SECONDS)
        except OSError:
            printed = None
        finally:
            self._reading = False
        self._failures = self._failures + 1 if printed is None else 0
        words = (printed or b"").split()
        return list(map(int, words)) if all(word.isdigit() for word in words) else []


class Window:
    """One worker's newest samples. Pure."""

    def __init__(self, gpus: int, size: int) -> None:
        self._gpus = gpus
        self._samples: deque[list[int]] = deque(maxlen=size)

    def add(self, percents: list[int]) -> None:
        if not percents or (self._samples and len(percents) != len(self._samples[0])):
            self._samples.clear()
        if percents:
            self._samples.append(percents)

    @property
    def idle(self) -> int:
        """The worker may see more GPUs than are its own, as on a laptop, so it is the busy ones that are counted."""
        if len(self._samples) != self._samples.maxlen:
            return 0
        busy = sum(fmean(percents) >= BUSY_PERCENT for percents in zip(*self._samples, strict=True))
        return max(min(self._gpus, len(self._samples[0])) - busy, 0)


async def watch(gang: Gang, gpus: int, seconds: float, note: Callable[[str], None]) -> None:
    """Never returns. It notes an `idle` event whenever the number of idle GPUs changes. `gpus` are the whole run's."""
    interval = max(seconds / _SAMPLES, 0.5)
    windows = [Window(gpus // gang.size, max(round(seconds / interval), 1)) for _ in range(gang.size)]
    told = 0
    while True:
        gang.send("gpus")
        await asyncio.sleep(interval)
        for peer in gang.live:
            if reply := peer.replies.pop("gpus", None):
                windows[peer.index].add(reply["percents"])
        if (idle := sum(window.idle for window in windows)) != told:
            told, span = idle, f"{seconds / 60:g} min" if seconds >= 60 else f"{seconds:g} s"
            text = (
                f"{idle} of its {gpus} were under {BUSY_PERCENT}% busy for {span}" if idle else "all are in use again"
            )
            note(f"idle gpus={idle} -- {text}")
