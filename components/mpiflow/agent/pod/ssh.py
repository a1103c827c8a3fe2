"""SSH, through which mpirun reaches the workers."""

import asyncio
from collections.abc import Mapping

from mpiflow.agent import processes
from mpiflow.agent.pod.layout import FOLDER

_CONFIG = FOLDER / "home/.ssh/config"
_MARK = "Host *\n"


def use_addresses(addresses: Mapping[str, str]) -> None:
    """Have ssh reach these hosts, by their long and short names, without DNS."""
    if addresses:
        hosts = (f"Host {host} {host.partition('.')[0]}\n  HostName {ip}\n" for host, ip in addresses.items())
        _CONFIG.write_text("".join(hosts) + _MARK + _CONFIG.read_text().rpartition(_MARK)[2])


async def start_sshd() -> list[str] | None:
    """Returns once it listens, or with what it printed if it has ended."""
    (FOLDER / "sshd.pid").unlink(missing_ok=True)
    with (FOLDER / "sshd.log").open("wb") as log:
        sshd = processes.spawn(["/bin/sh", str(FOLDER / "sshd.sh")], stdout=log, stderr=log)
    while not (FOLDER / "sshd.pid").exists():
        if sshd.ended.done():
            return (FOLDER / "sshd.log").read_text(errors="replace").splitlines()[-5:]
        await asyncio.sleep(0.01)
    return None
