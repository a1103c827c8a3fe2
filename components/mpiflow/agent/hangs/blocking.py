"""Reads that may never return, as those of a dead NFS server do."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

Result = TypeVar("Result")


def in_thread(read: Callable[[], Result]) -> "asyncio.Future[Result | None]":
    """None if it raises. Unlike an executor's thread, this one does not keep the agent from exiting."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[Result | None] = loop.create_future()

    def run() -> None:
        result = None
        with suppress(OSError, ValueError, LookupError):
            result = read()
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(lambda: None if done.done() else done.set_result(result))

    threading.Thread(target=run, daemon=True).start()
    return done


async def within(seconds: float, read: Callable[[], Result]) -> Result | None:
    try:
        return await asyncio.wait_for(in_thread(read), seconds)
    except TimeoutError:
        return None
