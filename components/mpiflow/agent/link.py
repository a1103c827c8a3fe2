"""The connection between the launcher and a worker. It carries messages, and each rank's lines in bulk."""

import asyncio
import hashlib
import hmac
import json
import os
import struct
from contextlib import suppress
from typing import Any

Message = dict[str, Any]

PING_SECONDS = 10
SILENCE_SECONDS = 90
"""A peer that has sent nothing for this long is lost."""
_HEADER = struct.Struct(">iI")
_NO_RANK = -1
_NONCE_BYTES = _PROOF_BYTES = 32


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._silence: float | None = None
        self._pinging: asyncio.Task[None] | None = None

    @property
    def address(self) -> str:
        peer = self._writer.get_extra_info("peername")
        return str(peer[0]) if peer else ""

    async def authenticate(self, key: bytes, own_role: str, other_role: str) -> None:
        """Each side proves that it has the run's key, without sending it. Raises `OSError` if the other cannot."""

        def proof(role: str, nonces: bytes) -> bytes:
            return hashlib.blake2b(role.encode() + nonces, key=hashlib.blake2b(key).digest(), digest_size=32).digest()

        try:
            async with asyncio.timeout(SILENCE_SECONDS / 3):
                self._writer.write(own := os.urandom(_NONCE_BYTES))
                other = await self._reader.readexactly(_NONCE_BYTES)
                self._writer.write(proof(own_role, own + other))
                given = await self._reader.readexactly(_PROOF_BYTES)
        except asyncio.IncompleteReadError:
            raise ConnectionResetError("it closed the connection") from None
        if not hmac.compare_digest(given, proof(other_role, other + own)):
            raise PermissionError(f"it is not this run's {other_role}")
        self._silence, self._pinging = SILENCE_SECONDS, asyncio.create_task(self._ping())

    def send(self, kind: str, **fields: Any) -> None:
        self.send_lines(_NO_RANK, json.dumps({"kind": kind, **fields}).encode())

    def send_lines(self, rank: int, lines: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(_HEADER.pack(rank, len(lines)) + lines)

    async def drain(self) -> None:
        with suppress(OSError):
            await self._writer.drain()

    async def receive(self) -> Message | None:
        """None once the peer is gone. A rank's lines come as the kind `lines`."""
        while True:
            try:
                async with asyncio.timeout(self._silence):
                    rank, size = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
                    data = await self._reader.readexactly(size)
            except (OSError, asyncio.IncompleteReadError):
                return None
            message: Message = json.loads(data) if rank == _NO_RANK else {"kind": "lines", "rank": rank, "lines": data}
            if message["kind"] != "ping":
                return message

    def close(self) -> None:
        if self._pinging:
            self._pinging.cancel()
        self._writer.transport.abort()

    async def _ping(self) -> None:
        while True:
            await asyncio.sleep(PING_SECONDS)
            self.send("ping")
