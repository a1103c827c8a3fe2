"""What a backend tells the agents of one attempt."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

FILE = "settings.json"
LEAST_LOCKED_KIB = 1 << 20
"""The locked memory (ulimit -l) that a rank needs for RDMA."""
NO_ACTIVE_PORT = "no port is active"


@dataclass(frozen=True)
class Settings:
    """Times are in seconds, and paths are as the agents see them."""

    workers: int
    slots: int
    mpirun_arguments: list[str]
    needs_mpi: bool
    """The job has flags for mpirun, so its ranks are never started without one."""
    grace_period: float
    timeout: float | None
    stall_timeout: float | None
    hang_timeout: float | None
    restarts: int
    """The run's restarts before this attempt."""
    job: dict[str, Any]
    """As much of the job as a diagnosis needs."""
    checkpoints: str
    output: str
    outcome_file: str
    log_file: str | None
    gpus: int = 0
    """Of all workers."""
    idle_gpus_after: float | None = None

    # Only for pods.
    rdma: Literal["none", "optional", "required"] = "none"
    cores: int | None = None
    own_shm: bool = False
    """Whether /dev/shm is this pod's alone."""
    launcher_timeout: float = 0
    connect_timeout: float = 0

    @property
    def world_size(self) -> int:
        return self.workers * self.slots

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / FILE).read_bytes()))

    def to_json(self) -> str:
        return json.dumps(asdict(self))
