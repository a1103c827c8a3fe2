"""The launcher's socket, on which `mpiflow stacks` asks."""

import asyncio
import json
import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_NAME = "control"
_ANSWER_SECONDS = 300


@contextmanager
def _address(folder: Path) -> Iterator[str]:
    """A socket's path may have only about 100 bytes."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield os.path.join(short if os.path.isdir(short := f"/proc/self/fd/{descriptor}") else folder, _NAME)
    finally:
        os.close(descriptor)


async def serve(folder: Path, answers: dict[str, Callable[[], Awaitable[dict[str, Any]]]]) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            if asked := answers.get((await reader.readline()).decode(errors="replace").strip()):
                writer.write(json.dumps(await asked()).encode())
        writer.close()

    with suppress(OSError), _address(folder) as address:  # Training does not depend on it.
        await asyncio.start_unix_server(answer, address)
        os.chmod(address, 0o600)


def ask(folder: Path, question: str) -> dict[str, Any]:
    try:
        with _address(folder) as address, socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_ANSWER_SECONDS)
            connection.connect(address)
            connection.sendall(f"{question}\n".encode())
            with connection.makefile("rb") as reply:
                return dict(json.load(reply))
    except (OSError, ValueError):
        return {"error": "No rank is running just now."}
