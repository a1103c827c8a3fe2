"""One start of the ranks, as the launcher sees it: who has started and exited, and when it is over. It does no I/O."""

import math
import time
from dataclasses import dataclass, field

from mpiflow.agent.events import Event

TEARDOWN_SECONDS = 10.0
"""How long mpirun gets to end the other ranks after one has failed, and to say why. Hydra may never do so."""
SETTLE_SECONDS = 2.0
"""With no mpirun, how long the other ranks get to report their own errors, of which one may be the cause."""


@dataclass
class Start:
    world_size: int
    direct: bool = False
    is_restart: bool = False
    launched: float | None = None
    started: set[int] = field(default_factory=set)
    exits: dict[int, int] = field(default_factory=dict)
    mpirun_code: int | None = None
    failed: bool = False
    final: bool = False
    """It failed in a way that no restart follows."""
    stopping: bool = False
    finishing: bool = False
    deadline: float = math.inf
    terminated_worker: int | None = None

    def add(self, event: Event) -> None:
        rank, code = event.number("rank"), event.number("code")
        if event.name == "start" and rank is not None:
            self.started.add(rank)
        elif event.name == "exit" and rank is not None and code is not None:
            self.exits.setdefault(rank, code)
            if code:  # After a SIGKILL there is nothing more to learn.
                self._fail(0 if code == 137 else SETTLE_SECONDS if self.direct else TEARDOWN_SECONDS)
            elif len(self.exits) >= self.world_size:  # Hydra would wait for a daemon that a rank has left behind.
                self.deadline = min(self.deadline, time.monotonic() + TEARDOWN_SECONDS)
        elif event.name == "fault":
            self._fail(0)

    def stop(self, grace_period: float) -> None:
        self.stopping = True
        self.deadline = min(self.deadline, time.monotonic() + grace_period)

    def is_over(self, lost: set[int]) -> bool:
        """`lost` are the ranks of workers that are gone."""
        if self.mpirun_code is not None or time.monotonic() >= self.deadline:
            return True
        if self.stopping:
            return self.started - lost <= self.exits.keys()
        return self.direct and len(self.exits) >= self.world_size

    @property
    def all_ended_well(self) -> bool:
        return not (self.failed or self.stopping or self.code)

    @property
    def code(self) -> int:
        """mpirun's exit code, or the first of the ranks' that is not 0."""
        if self.mpirun_code is not None:
            return 128 - self.mpirun_code if self.mpirun_code < 0 else self.mpirun_code
        return next(filter(None, self.exits.values()), int(len(self.exits) < self.world_size))

    def _fail(self, patience: float) -> None:
        self.failed = True
        if not self.stopping:
            self.deadline = min(self.deadline, time.monotonic() + patience)
