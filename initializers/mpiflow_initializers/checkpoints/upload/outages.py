"""Retries through a store's outage, and reports it in the log line that the lifecycle turns into a warning."""

import errno
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from mpiflow_initializers import files, manifest
from mpiflow_initializers.checkpoints.checkpoint_store import run_store
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.progress import note
from mpiflow_initializers.retries import Backoff, Transient
from mpiflow_initializers.tasks.spec import UPLOADS_FAIL, UPLOADS_WORK, Task

R = TypeVar("R")

_REFUSAL_PATIENCE = 15.0
"""Seconds to retry a refusal. It is usually final, but a store that is restarting may refuse briefly."""
_PROBE_INTERVAL = 15.0
_MOUNT_FAULTS = (errno.EIO, errno.ESTALE, errno.EHOSTDOWN, errno.ENOTCONN, errno.ETIMEDOUT)


def is_outage(error: BaseException | None) -> bool:
    """Whether the server was unreachable or failing, as opposed to refusing the request."""
    return error is not None and (isinstance(error, Transient) or is_outage(error.__cause__))


def describe(error: Exception) -> str:
    return " ".join(str(files.explain(error) if isinstance(error, OSError) else error).split())


def report(error: Exception | str) -> None:
    note(f"{UPLOADS_FAIL}{error if isinstance(error, str) else describe(error)}")


def retry(work: Callable[[], R], patience: float) -> R:
    """Retries `work` through an outage of up to `patience` seconds."""
    backoff = Backoff(1, 30)
    while True:
        try:
            return work()
        except BadInput:
            raise
        except (MpiflowError, OSError) as error:
            transient = is_outage(error) or getattr(error, "errno", None) in _MOUNT_FAULTS
            report(error)
            if not backoff.wait(patience if transient else _REFUSAL_PATIENCE):
                raise


@contextmanager
def monitor(task: Task) -> Iterator[None]:
    """Probes the store in the background, since a transfer to a silent server takes a minute to fail."""
    over, state = threading.Event(), dict[str, str | float]()

    def probe() -> None:
        while not over.wait(_PROBE_INTERVAL):
            state["asked"] = time.monotonic()
            try:
                run_store(task).read(manifest.PATH)  # On a new connection, which times out within seconds.
                if state.pop("trouble", None) and not over.is_set():
                    note(UPLOADS_WORK)
            except (MpiflowError, OSError) as error:
                state["trouble"] = describe(error)
            del state["asked"]

    def repeat_report() -> None:  # Only a task's last log line is read.
        while not over.wait(3):
            if time.monotonic() - float(state.get("asked", "inf")) > _PROBE_INTERVAL:
                state.setdefault("trouble", "The store does not answer.")
            if trouble := state.get("trouble"):
                report(str(trouble))

    for work in (probe, repeat_report):
        threading.Thread(target=work, daemon=True).start()
    try:
        yield
    finally:
        over.set()
