"""Ranks that are found in the process table, so that mpiflow and its peers are watched and struck in the same way."""

import os
import secrets
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from support.waiting import until

SAVE = """
    if [ "$RANK" = 0 ] && [ -n "$MPIFLOW_CHECKPOINTS" ]; then
        save=$MPIFLOW_CHECKPOINTS/step-$(date +%s); mkdir $save; date >$save/weights; touch $save/_SUCCESS
    fi
"""
"""A fault that repeats with no new checkpoint would be restarted only after a wait."""


class Rank(NamedTuple):
    pid: int
    started: float


class Ranks:
    """Those of one job, whose command is `script`. Each notes the time in its environment as it starts."""

    def __init__(self, count, program="sleep 1d"):
        self._count, self._mark = count, secrets.token_hex(8)
        self.script = f"{SAVE} STARTED=$(date +%s.%N) BENCHMARK={self._mark} exec {program}"

    def running(self):
        found = {}
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError, KeyError, ValueError):  # It ended while it was read.
                text = Path("/proc", pid, "environ").read_text(errors="replace")
                if f"BENCHMARK={self._mark}" in (pairs := text.split("\0")):
                    env = dict(pair.partition("=")[::2] for pair in pairs)
                    found[int(env["OMPI_COMM_WORLD_RANK"])] = Rank(int(pid), float(env["STARTED"]))
        return found

    def wait(self, since=0.0):
        """When the last of them started, once all that run have started after `since`."""

        def last_start():
            time.sleep(0.4)
            times = [rank.started for rank in self.running().values() if rank.started > since]
            return len(times) == self._count and max(times)

        return until(last_start, "the ranks", 300)

    def seconds_to_recover(self, fault):
        began = time.time()
        fault()
        return self.wait(began) - began

    def seconds_after_a_kill(self):
        victim = self.running()[self._count // 2]
        return self.seconds_to_recover(lambda: os.kill(victim.pid, signal.SIGKILL))
