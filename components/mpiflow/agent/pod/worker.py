"""A worker's pod. It holds its node and its quota while ranks and launchers come and go.

It never exits 0: Kubernetes would not start a completed worker again after a preemption.
"""

import asyncio
import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

from mpiflow.agent import checks
from mpiflow.agent.events import PREFIX
from mpiflow.agent.link import Link, Message
from mpiflow.agent.pod import layout, ssh
from mpiflow.agent.settings import Settings
from mpiflow.agent.state import AttemptFiles, State
from mpiflow.agent.tasks import essential
from mpiflow.agent.worker import Worker

_SHM = Path("/dev/shm")


class PodWorker(Worker):
    def __init__(self, settings: Settings) -> None:
        self._index = int(os.environ["JOB_COMPLETION_INDEX"])
        ranks = range(self._index * settings.slots, (self._index + 1) * settings.slots)
        super().__init__(settings, layout.FOLDER, ranks, [str(layout.BUNDLE / "run"), "py-spy"])
        self._files = AttemptFiles(settings.outcome_file)
        self._code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._link: Link | None = None
        self._serving = asyncio.Lock()
        self._launcher = 0.0
        self._alone_since = time.monotonic()
        self._terminated = False
        self._shared = set(_SHM.iterdir())
        """What an init container has put there."""

    async def run(self) -> int:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._terminate)
        await asyncio.start_server(self._accept, None, layout.PORT)
        layout.READY.touch()
        guard = essential(self._guard())
        code = await self._code
        guard.cancel()
        return code

    async def handle(self, message: Message, link: Link) -> None:
        if message["kind"] == "retire":
            self._exit(layout.REPLACE_ME)
        await super().handle(message, link)

    async def prepare(self, message: Message, link: Link) -> dict[str, str]:
        if self.settings.rdma != "none" and (problem := checks.rdma_problem()):
            fault = f"{PREFIX}fault kind={problem[0]} worker={self._index} -- "
            warning = f"mpiflow: worker {self._index} may fall back to TCP, as rdma.allow_tcp permits: "
            link.send("say", text=(fault if self.settings.rdma == "required" else warning) + problem[1])
        if not message["direct"]:
            ssh.use_addresses(message["addresses"])
            if not shutil.which("sshd"):
                missing = "the image has mpirun, and has no sshd; install OpenSSH's server in it"
                link.send("say", text=f"{PREFIX}fault kind=program-missing worker={self._index} -- {missing}")
            elif (printed := await ssh.start_sshd()) is not None:
                for text in (*printed, f"{PREFIX}fault kind=ssh-failed worker={self._index} -- sshd did not start"):
                    link.send("say", text=text)
        env = dict(message["env"])
        if not os.environ.get("OMP_NUM_THREADS"):  # Each rank would start a thread for every core of the node.
            cores = self.settings.cores or len(os.sched_getaffinity(0))
            env["OMP_NUM_THREADS"] = str(max(cores // self.settings.slots, 1))
        return env

    async def clear(self) -> bool:
        """Killed ranks leave their shared memory behind, and it counts towards the pod's limit."""
        clean = await super().clear()
        for path in set(_SHM.iterdir()) - self._shared if self.settings.own_shm else ():
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()
        return clean

    def has_rdma(self) -> bool:
        return self.settings.rdma != "none" and not checks.rdma_problem()

    def oom_kills(self) -> int:
        return checks.oom_kills()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = Link(reader, writer)
        with suppress(OSError):
            await link.authenticate(layout.KEY.read_bytes(), f"worker {self._index}", "launcher")
            claim = await link.receive()
            if claim and claim["began"] >= self._launcher and not self._terminated:
                if self._link:  # A launcher on a lost node never closes its connection.
                    self._link.close()
                self._link, self._launcher = link, claim["began"]
                async with self._serving:
                    await self.serve(link)
                self._alone_since = time.monotonic()
                if self._terminated:
                    self._exit(layout.REPLACE_ME)
        link.close()

    def _terminate(self) -> None:
        """Exiting now would make mpirun kill the ranks that still save on other workers, so the launcher says when."""
        self._terminated = True
        if self.ranks and self._link:
            self._link.send("terminated")
            self.ranks.stop()
        else:
            self._exit(layout.REPLACE_ME)

    async def _guard(self) -> None:
        if await asyncio.to_thread(self._files.outcome) == "failed":
            return self._give_up("the attempt has already failed")
        known: State | None = None
        while True:
            await asyncio.sleep(layout.GUARD_SECONDS)
            # Fencing: after a network partition, these ranks must not write beside newer ones.
            if (ranks := self.ranks) and self.state:
                known = None
                if await asyncio.to_thread(self._files.superseded, self.state.starts) and self.ranks is ranks:
                    return self._give_up("the run has gone on without this worker")
            elif self._serving.locked():
                known = None
            elif time.monotonic() - self._alone_since <= self.settings.launcher_timeout:
                known = known or await asyncio.to_thread(self._files.state)
            else:
                # If a launcher has written meanwhile, this worker is only cut off from it.
                if known in (None, await asyncio.to_thread(self._files.state)):
                    await asyncio.to_thread(self._files.end, "failed")
                return self._give_up(f"no launcher came within {self.settings.launcher_timeout:.0f} seconds")

    def _give_up(self, reason: str) -> None:
        print(f"{PREFIX}fault kind=launcher-lost worker={self._index} -- {reason}", flush=True)
        self._exit(1)

    def _exit(self, code: int) -> None:
        if not self._code.done():
            self._code.set_result(code)
