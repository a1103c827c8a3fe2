"""What a worker checks before its ranks start."""

import glob
import os
import resource
import shutil
from contextlib import suppress
from pathlib import Path

from mpiflow.agent.settings import LEAST_LOCKED_KIB, NO_ACTIVE_PORT

_IPC_LOCK = 14


def has_library(name: str, beside: str | None = None) -> bool:
    """Whether the ranks could load it. A conda environment has it near the program `beside`."""
    with suppress(OSError):
        if b"\0" + name.encode() in Path("/etc/ld.so.cache").read_bytes():
            return True
    program = beside and shutil.which(beside)
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), program and f"{os.path.dirname(program)}/../lib"]
    patterns = [*map(glob.escape, filter(None, folders)), "/usr/lib", "/usr/lib64", "/usr/lib/*-linux-gnu"]
    return any(glob.glob(f"{folder}/{name}*") for folder in patterns)


def rdma_problem() -> tuple[str, str] | None:
    """The kind of fault and its message."""
    if not (devices := sorted(Path("/dev/infiniband").glob("uverbs*"))):
        return "rdma-missing", "no device in /dev/infiniband"
    if down := ports_down(Path("/sys/class"), [device.name for device in devices]):
        return "rdma-missing", f"{NO_ACTIVE_PORT}: {', '.join(down)}"
    if not any(has_library("libibverbs.so", beside) for beside in ("mpirun", "python")):
        return "rdma-missing", "the image has no libibverbs"
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    capabilities = int(Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0], 16)
    if 0 <= limit < LEAST_LOCKED_KIB << 10 and not capabilities >> _IPC_LOCK & 1:
        return "locked-memory", f"ulimit -l is {limit >> 10} KiB, and RDMA needs at least {LEAST_LOCKED_KIB}"
    return None


def ports_down(classes: Path, devices: list[str]) -> list[str]:
    """The state of each port of these devices, unless one is active. sysfs also lists those of other pods."""
    down = []
    for device in devices:
        try:
            name = (classes / "infiniband_verbs" / device / "ibdev").read_text().strip()
            for port in sorted((classes / "infiniband" / name / "ports").iterdir()):
                state = (port / "state").read_text().partition(":")[2].strip()
                if state.startswith("ACTIVE"):
                    return []
                down.append(f"{name} port {port.name} is {state}")
        except OSError:  # Not every runtime shows them.
            return []
    return down


def expects_mpirun() -> bool:
    """With an MPI's library and no mpirun, each rank of an MPI program would silently train alone."""
    return any(has_library(name, "python") for name in ("libmpi.so", "libmpich.so"))


def oom_kills() -> int:
    """How many processes of this container the kernel has killed for lack of memory."""
    for name in ("memory.events", "memory/memory.oom_control"):
        with suppress(OSError, IndexError):
            return int(Path("/sys/fs/cgroup", name).read_text().partition("\noom_kill ")[2].split()[0])
    return 0
