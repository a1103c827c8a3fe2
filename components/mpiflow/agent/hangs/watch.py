"""Enforces `hang_timeout` and `stall_timeout` for one start of the ranks."""

import asyncio
import heapq
import math
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpiflow.agent.hangs import blocking, report
from mpiflow.agent.hangs.verdict import Evidence, Sample, Verdict

_MAX_ENTRIES = 20_000
_SCAN_SECONDS = 10
_WRITTEN_DURING_A_HANG = ("wandb",)


def newest_file(folder: Path, skip: Callable[[str], bool] = lambda _: False) -> float | None:
    """The latest mtime of a file under the folder. It blocks, and of a huge tree it sees only the newest folders."""
    newest, left, waiting = None, _MAX_ENTRIES, [(0.0, os.fspath(folder))]
    while waiting and left > 0:
        with suppress(OSError), os.scandir(heapq.heappop(waiting)[1]) as entries:
            for entry in entries:
                with suppress(OSError):
                    changed = entry.stat(follow_symlinks=False).st_mtime
                    if not entry.is_dir(follow_symlinks=False):
                        newest = newest if skip(entry.name) else max(newest or changed, changed)
                    elif entry.name not in _WRITTEN_DURING_A_HANG:
                        heapq.heappush(waiting, (-changed, entry.path))
                if (left := left - 1) <= 0:
                    break
    return newest


class Watch:
    """`look(deep)` gives a sample of each live rank.

    A rank with no sample is taken to have exited 0. So for ranks that it cannot reach or that are yet to start, `look`
    gives `{"rank": N, "state": "unknown"}`, or raises OSError or TimeoutError.
    """

    def __init__(
        self,
        hang_timeout: float | None,
        stall_timeout: float | None,
        world_size: int,
        folders: Sequence[Path],
        look: Callable[[bool], Awaitable[list[dict[str, Any]]]],
        say: Callable[[str], None],
    ) -> None:
        self._hang_timeout, self._stall_timeout = hang_timeout or math.inf, stall_timeout or math.inf
        self._interval = max(min(self._hang_timeout, self._stall_timeout) / 10, 1.0)
        self._world_size, self._folders, self._look, self._say = world_size, folders, look, say
        self._printed = time.monotonic()
        self._newest: object = None
        self._scan: asyncio.Future[Any] | None = None
        self._warned = False
        self._begin(self._printed)

    def printed(self) -> None:
        self._printed = time.monotonic()

    async def run(self) -> str:
        """Returns only on a fault, with the text of its event."""
        if math.isinf(self._interval):
            await asyncio.Event().wait()
        while True:
            await self._pause()
            if self._printed > self._quiet_since:
                self._begin(self._printed)
            if time.monotonic() - self._printed >= self._stall_timeout:
                fault = await self._stall()
            elif time.monotonic() - self._quiet_since >= self._interval:
                fault = await self._check()
            else:
                continue
            if fault:
                return fault

    def _begin(self, quiet_since: float) -> None:
        self._quiet_since, self._evidence, self._next_deep = quiet_since, Evidence(self._world_size), 0.0

    async def _pause(self) -> None:
        before = time.monotonic()
        seconds = max(min(self._interval, self._printed + self._stall_timeout - before), 0)
        await asyncio.sleep(seconds)
        if (late := time.monotonic() - before - seconds) > max(self._interval, 5):
            self._printed = min(self._printed + late, time.monotonic())  # We were frozen, and so were the ranks.
            self._begin(time.monotonic())

    async def _check(self) -> str | None:
        if await self._has_new_file():
            self._begin(time.monotonic())
        now = time.monotonic()
        deep = now >= self._next_deep and self._evidence.is_due(self._hang_timeout, now)
        samples = await self._sample(deep=deep)
        if not deep:
            return None
        if await self._has_new_file():
            self._begin(time.monotonic())
        verdict = self._evidence.verdict(self._hang_timeout, time.monotonic())
        if verdict is None or self._printed > self._quiet_since:
            return None
        hung = time.monotonic() - (self._evidence.worked or self._quiet_since)
        if verdict.kind != "unclear":
            return self._fault(verdict, samples, max(hung, self._hang_timeout))
        self._next_deep = now + self._hang_timeout
        if not self._warned:
            self._warned = True
            self._say(
                f"[mpiflow] warning -- The ranks have shown no progress for {hung:.0f} s, but may be working, so they "
                f"are left to run: {report.sentence(self._show(samples))}. `stall_timeout` ends a run that is quiet."
            )
        return None

    async def _stall(self) -> str | None:
        printed = self._printed
        samples = await self._sample(deep=True)
        if self._printed != printed:
            return None
        return self._fault(self._evidence.early_exit() or Verdict("stall"), samples, time.monotonic() - printed)

    async def _sample(self, *, deep: bool) -> list[Sample]:
        try:
            samples = await self._look(deep)
        except OSError:
            samples = [{"rank": rank, "state": "unknown"} for rank in range(self._world_size)]
        self._evidence.add(samples, time.monotonic())
        return samples

    async def _has_new_file(self) -> bool:
        """Compares mtimes with each other, since a file server's clock may differ from ours."""
        self._scan = self._scan or blocking.in_thread(lambda: [newest_file(folder) for folder in self._folders])
        await asyncio.wait([self._scan], timeout=_SCAN_SECONDS)
        if not self._scan.done():
            return False
        before, self._newest, self._scan = self._newest, self._scan.result(), None
        return before is not None and before != self._newest

    def _show(self, samples: list[Sample]) -> dict[str, Any]:
        summary = report.summarise(samples)
        if any(group["state"] != "unknown" for group in summary["groups"]):
            for line in report.lines(summary):
                self._say(line)
        return summary

    def _fault(self, verdict: Verdict, samples: list[Sample], seconds: float) -> str:
        summary = self._show(samples)
        rank = summary["odd_rank"]
        message = report.sentence(summary)
        if verdict.kind == "early-exit":
            waiting = report.summarise([sample for sample in samples if sample["rank"] not in verdict.left])
            rank, message = (
                verdict.left[0],
                f"{report.numbered('rank', verdict.left)} ended; {report.sentence(waiting)}",
            )
        elif verdict.kind == "stall":
            rank, message = None, f"no rank printed anything for {self._stall_timeout:g} s; {message}".rstrip("; ")
        elif len(samples) == 1:
            rank = samples[0]["rank"]
        return f"fault kind={verdict.kind}{'' if rank is None else f' rank={rank}'} hung={seconds:.0f} -- {message}"
