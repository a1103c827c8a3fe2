"""The launcher's connections to its workers."""

import asyncio
import itertools
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mpiflow.agent.link import Link, Message
from mpiflow.agent.tasks import essential

SAMPLE_SECONDS = 120


@dataclass
class Peer:
    index: int
    link: Link
    replies: dict[str, Message] = field(default_factory=dict)
    """Its newest message of each kind, in this start."""
    closed: bool = False


class Gang:
    """`handle` gets each message, and one of the kind `closed` when a worker is gone."""

    def __init__(self, size: int, handle: Callable[[Peer, Message], Awaitable[None]]) -> None:
        self.size = size
        self.peers: dict[int, Peer] = {}
        self.moved: dict[int, str] = {}
        """The addresses of workers that were replaced. For a while DNS may still give the old ones."""
        self._handle = handle
        self._sleepers: set[asyncio.Event] = set()
        self._sampling = asyncio.Lock()
        self._sample_numbers = itertools.count()

    @property
    def live(self) -> list[Peer]:
        return [peer for peer in self.peers.values() if not peer.closed]

    @property
    def missing(self) -> list[int]:
        return [index for index in range(self.size) if index not in self.peers or self.peers[index].closed]

    @property
    def has_mixed_fabric(self) -> bool:
        """Whether only some of the workers could use RDMA, when each connected or last finished."""
        reports = (peer.replies.get("finished") or peer.replies.get("hello", {}) for peer in self.live)
        return {True, False} <= {report.get("rdma") for report in reports}

    def add(self, index: int, link: Link, hello: Message) -> None:
        if index in self.peers:
            self.moved[index] = link.address
        peer = self.peers[index] = Peer(index, link, {"hello": hello})
        essential(self._read(peer))
        self.wake()

    def drop(self, peer: Peer) -> None:
        peer.closed = True
        peer.link.close()

    def send(self, kind: str, **fields: Any) -> None:
        for peer in self.live:
            peer.link.send(kind, **fields)

    def have_sent(self, kind: str) -> bool:
        return all(peer.closed or kind in peer.replies for peer in self.peers.values())

    def wake(self) -> None:
        for sleeper in self._sleepers:
            sleeper.set()

    async def until(self, condition: Callable[[], object], seconds: float = math.inf) -> bool:
        """The condition is tested on each `wake`, and twice a second."""
        deadline = time.monotonic() + seconds
        self._sleepers.add(changed := asyncio.Event())
        try:
            while not (met := bool(condition())) and time.monotonic() < deadline:
                changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.5):
                        await changed.wait()
            return met
        finally:
            self._sleepers.discard(changed)

    async def sample(self, deep: bool) -> list[Message]:
        """What the ranks are doing, on the workers that answer."""

        def answered() -> list[Peer]:
            return [peer for peer in self.live if peer.replies.get("samples", {}).get("number") == number]

        async with self._sampling:
            self.send("sample", deep=deep, number=(number := next(self._sample_numbers)))
            await self.until(lambda: len(answered()) == len(self.live), SAMPLE_SECONDS)
            return [sample for peer in answered() for sample in peer.replies.pop("samples")["samples"]]

    async def _read(self, peer: Peer) -> None:
        while message := await peer.link.receive():
            await self._handle(peer, message)
            if message["kind"] != "lines":
                peer.replies[message["kind"]] = message
                self.wake()
        if not peer.closed:
            self.drop(peer)
            await self._handle(peer, {"kind": "closed"})
        self.wake()
