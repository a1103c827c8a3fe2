"""The launcher's pod."""

import asyncio
import os
import shutil
import signal
import socket
import sys
import time
from itertools import starmap

from mpiflow.agent import checks, control, processes
from mpiflow.agent.events import PREFIX
from mpiflow.agent.launcher import Launcher
from mpiflow.agent.link import Link, Message
from mpiflow.agent.log import Batch, Log, tagged
from mpiflow.agent.pod import layout, ssh
from mpiflow.agent.recovery import Recovery, Streams
from mpiflow.agent.settings import Settings
from mpiflow.agent.state import AttemptFiles
from mpiflow.agent.tasks import essential
from mpiflow.agent.view import View
from mpiflow.agent.worker import KILL_SECONDS

_CONNECT_SECONDS = 2
_SIDECAR_SECONDS = 60
_IN_THE_IMAGES_ENVIRONMENT = ("/bin/sh", "-c", f'. {layout.FOLDER}/env; exec /bin/sh "$@"', "sh")


class Pods:
    """The workers' pods, as a `Host`."""

    fence_seconds = layout.FENCE_SECONDS

    def __init__(self, settings: Settings) -> None:
        self._settings, self._began = settings, time.time()
        self._lines = layout.HOSTFILE.read_text().splitlines()
        self._hosts = [line.partition(" ")[0] for line in self._lines]
        self._key = layout.KEY.read_bytes()
        self.agents = settings.workers
        self.has_mpirun = shutil.which("mpirun") is not None

    def fault(self) -> str | None:
        workers, slots = self._settings.workers, self._settings.slots
        if (listed := sum(line.endswith(f" slots={slots}") for line in self._lines)) != workers:
            return f"wrong-world-size -- the hostfile lists {listed} of {workers} workers with {slots} slots"
        if self.has_mpirun and not shutil.which("ssh"):
            return "program-missing -- the image has mpirun, and no ssh on its PATH"
        if not self.has_mpirun and (self._settings.needs_mpi or checks.expects_mpirun()):
            return "program-missing -- the job or the image is made for an MPI, and the image has no mpirun on its PATH"
        return None

    async def connect(self, index: int) -> Link:
        """While a pod is being replaced, its name may have the old address too, where nothing answers."""
        host, loop = self._hosts[index], asyncio.get_running_loop()
        try:
            found = await loop.getaddrinfo(host, layout.PORT, type=socket.SOCK_STREAM)
        except OSError as error:
            raise OSError(f"Could not resolve hostname {host}: {error.strerror}") from error
        for *_, address in found:
            link = None
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    link = Link(*await asyncio.open_connection(str(address[0]), layout.PORT, limit=1 << 18))
                await link.authenticate(self._key, "launcher", f"worker {index}")
                link.send("claim", began=self._began)
                return link
            except OSError as error:
                reason = os.strerror(error.errno) if error.errno else str(error) or "timed out"
                if link:
                    link.close()
        raise OSError(f"Could not connect to {host}: {reason}")

    def prepare(self, moved: dict[int, str]) -> Message:
        addresses = {self._hosts[index]: address for index, address in moved.items()}
        ssh.use_addresses(addresses)
        return {"env": {"MASTER_ADDR": moved[0]} if 0 in moved else {}, "addresses": addresses}

    def start_mpirun(self, arguments: list[str], output: int) -> processes.Child:
        script = str(layout.FOLDER / "mpirun.sh"), "mpirun", str(layout.HOSTFILE)
        return processes.spawn([*_IN_THE_IMAGES_ENVIRONMENT, *script, *arguments], stdout=output, stderr=output)

    async def end_mpirun(self) -> None:
        await processes.kill_descendants(KILL_SECONDS)


async def run(settings: Settings) -> int:
    if outcome := AttemptFiles(settings.outcome_file).outcome():  # The attempt was preempted just as it ended.
        print(f"{PREFIX}end outcome={outcome} code=0", flush=True)
        return int(outcome != "succeeded")
    view = View(settings.world_size)

    def show(batch: Batch) -> None:
        """With no saved log, nothing is left out."""
        sys.stdout.buffer.write(view.render(batch) if settings.log_file else b"".join(starmap(tagged, batch)))
        sys.stdout.buffer.flush()

    pods, log = Pods(settings), Log(show, settings.log_file, settings.world_size)
    launcher = Launcher(settings, layout.FOLDER, pods, log, Recovery(_connect_to_sidecar))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, launcher.terminate)
    await control.serve(layout.FOLDER, {"stacks": launcher.stacks})
    if fault := pods.fault():
        launcher.note(f"fault kind={fault}")
    elif not pods.has_mpirun:
        log.say("mpiflow: the image has no mpirun, so the ranks are started directly")
    guard = essential(_exit_once_replaced(launcher))
    ended = await launcher.run()
    guard.cancel()
    await launcher.end(ended)
    return {"succeeded": 0, "failed": 1, "terminated": layout.REPLACE_ME}[ended]


async def _exit_once_replaced(launcher: Launcher) -> None:
    """With no word in the saved log, which is now its successor's."""
    while not await asyncio.to_thread(launcher.is_replaced):
        await asyncio.sleep(layout.GUARD_SECONDS)
    time.sleep(layout.FENCE_SECONDS)  # Its workers go first: its exit would have their ranks save once more.
    print(f"{PREFIX}fault kind=launcher-lost -- the run has gone on without this launcher", flush=True)
    os._exit(1)


async def _connect_to_sidecar() -> Streams:
    deadline = time.monotonic() + _SIDECAR_SECONDS
    while True:
        try:
            return await asyncio.open_unix_connection(layout.RECOVERY_SOCKET, limit=1 << 20)
        except OSError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.05)
