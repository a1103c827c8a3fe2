"""Tasks that belong to no run: the caller starts one, and waits for it."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mpiflow.backends.base import Backend
from mpiflow.errors import BadInput, MpiflowError, Unavailable
from mpiflow.job import MPIJob
from mpiflow_initializers.tasks.spec import Task

OUTAGE_LIMIT = 600.0


def run_standalone_task(
    backend: Backend,
    task: Task,
    workspace: str | None,
    on_log: Callable[[str], object] | None = None,
    limit: float = float("inf"),
    *,
    job: MPIJob | None = None,
) -> dict[str, Any]:
    """Return the task's value. The task is deleted however the wait ends. Its pod has the identity of `job`'s pods."""
    name = f"mpiflow-{task.kind}-{secrets.token_hex(5)}"
    detail = ""
    began = answered = time.monotonic()
    try:
        while True:
            if time.monotonic() - began > limit:
                raise MpiflowError(f"The task {name} did not finish within {limit:g} s. {detail}".strip())
            try:
                state = backend.standalone_task(name, task, workspace, job)
            except Unavailable:
                if time.monotonic() - answered > OUTAGE_LIMIT:
                    raise
                time.sleep(5)
                continue
            answered = time.monotonic()
            if state.result is not None:
                break
            if on_log and state.detail and state.detail != detail:
                on_log(state.detail)
            detail = state.detail
            time.sleep(backend.poll_interval)
    finally:
        with suppress(MpiflowError):
            backend.drop_standalone_task(name)
    if state.result.error is not None:
        raise (BadInput if state.result.bad_input else MpiflowError)(state.result.error)
    return state.result.value
