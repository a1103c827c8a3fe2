"""Background tasks. Asyncio keeps a task's exception to itself, and whatever waits on that task would wait for ever."""

import asyncio
import traceback
from collections.abc import Coroutine
from typing import Any

_running: set["asyncio.Task[None]"] = set()


def essential(work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
    """Start a task whose exception ends the agent."""
    _running.add(task := asyncio.create_task(work))
    task.add_done_callback(_on_end)
    return task


def _on_end(task: "asyncio.Task[None]") -> None:
    _running.discard(task)
    if not task.cancelled() and (error := task.exception()):
        try:
            traceback.print_exception(error)
        finally:
            raise SystemExit(f"The agent failed: {error!r}")
