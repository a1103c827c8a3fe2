"""Asking the recovery process, which has all of mpiflow: whether to restart, and from which checkpoint."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from mpiflow.agent.link import Message

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Recovery:
    """A connection is a process of its own, so it takes memory only between a fault and the next start."""

    def __init__(self, connect: Callable[[], Awaitable[Streams]]) -> None:
        self._connect = connect
        self._streams: Streams | None = None

    def another(self) -> "Recovery":
        return Recovery(self._connect)

    async def ask(self, kind: str, **fields: Any) -> Message:
        """backends/recovery/ describes the questions. A process that dies is replaced once, and then gives `lost`."""
        for _ in range(2):
            try:
                reader, writer = self._streams = self._streams or await self._connect()
                writer.write(json.dumps({"kind": kind, **fields}).encode() + b"\n")
                return dict(json.loads(await reader.readline()))
            except (OSError, ValueError):
                self.close()
        return {"lost": True}

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None
