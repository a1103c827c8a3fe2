"""A worker's agent: it does what the launcher says to its ranks, and stops them if the launcher is lost."""

import asyncio
import errno
import os
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mpiflow.agent import idle_gpus, processes
from mpiflow.agent.event_files import Copier
from mpiflow.agent.events import PREFIX
from mpiflow.agent.hangs import sampling
from mpiflow.agent.link import Link, Message
from mpiflow.agent.ranks import Ranks
from mpiflow.agent.settings import Settings
from mpiflow.agent.state import State, refresh_below
from mpiflow.agent.tasks import essential

KILL_SECONDS = 45
"""How long a process may take to go after SIGKILL, as when a GPU's driver cleans up."""


class Worker:
    """`numbers` are its ranks, and `py_spy` is how to run that program, if there is one."""

    def __init__(self, settings: Settings, folder: Path, numbers: range, py_spy: Sequence[str]) -> None:
        self.settings, self.folder = settings, folder
        self.ranks: Ranks | None = None
        self.state: State | None = None
        """The launcher's at the last start. A launcher that replaces it goes on from there."""
        self._numbers, self._py_spy = numbers, py_spy
        self._gpus = idle_gpus.Gauge()
        self._copier: Copier | None = None
        with suppress(OSError):
            (folder / "agent.pid").write_text(str(os.getpid()))

    async def serve(self, link: Link) -> None:
        """Returns once the launcher and the ranks are gone."""
        link.send("hello", state=self.state and vars(self.state), rdma=self.has_rdma())
        while message := await link.receive():
            try:
                await self.handle(message, link)
            except OSError as error:
                kind = "disk-full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "worker-lost"
                worker = self._numbers.start // self.settings.slots
                link.send("say", text=f"{PREFIX}fault kind={kind} worker={worker} -- {error}")
        link.close()
        if self.ranks:
            self.ranks.stop()
            deadline = time.monotonic() + self.settings.grace_period
            while self.ranks.pids() and time.monotonic() < deadline:
                await asyncio.sleep(0.2)
            await self.finish()

    async def handle(self, message: Message, link: Link) -> None:
        match message["kind"]:
            case "prepare":
                self.state = State.of(message["state"])
                # Or over NFS, ranks would save into a folder that the launcher's node has just set aside.
                await asyncio.to_thread(refresh_below, self.settings.checkpoints, self.settings.output)
                self.ranks = Ranks(self.folder, self._numbers, await self.prepare(message, link), link, self.oom_kills)
                self._copier = Copier(self.settings, self.folder, link) if self.settings.log_file else None
                link.send("ready")
            case "run" if self.ranks:
                self.ranks.run(self.settings.world_size)
            case "stop" if self.ranks:
                self.ranks.stop()
            case "sample":
                essential(self._sample(message, link))
            case "gpus":
                essential(self._read_gpus(link))
            case "finish":
                link.send("finished", clean=await self.finish(), rdma=self.has_rdma())

    async def finish(self) -> bool:
        """End the ranks and all that they started. False if something would not go."""
        if ranks := self.ranks:
            ranks.mute()
        clean = await self.clear()
        if ranks:
            ranks.close()
        self.ranks, copier, self._copier = None, self._copier, None
        if copier:
            await copier.close()
        return clean

    async def prepare(self, message: Message, link: Link) -> dict[str, str]:
        """Get ready for a start, and return the variables that it adds to the ranks'."""
        return dict(message["env"])

    async def clear(self) -> bool:
        return await processes.kill_descendants(KILL_SECONDS)

    def has_rdma(self) -> bool:
        return False

    def oom_kills(self) -> int:
        return 0

    async def _read_gpus(self, link: Link) -> None:
        if (percents := await self._gpus.read()) is not None:
            link.send("gpus", percents=percents)

    async def _sample(self, message: Message, link: Link) -> None:
        pids = self.ranks.pids() if self.ranks else {}
        try:
            samples = await sampling.sample(pids, self.folder, self._py_spy, deep=message["deep"])
        except Exception:  # Training does not depend on it, and a rank with no sample counts as unknown.
            traceback.print_exc()
            samples = []
        link.send("samples", number=message["number"], samples=samples)
