"""Sitting out a store that fails, and saying so in a way that the lifecycle passes on."""

import errno
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from mpiflow_initializers import files
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.progress import note
from mpiflow_initializers.retries import Backoff, Transient
from mpiflow_initializers.tasks.spec import UPLOADS_FAIL, UPLOADS_WORK

R = TypeVar("R")

REFUSAL_PATIENCE = 15.0
"""A store that refuses is not likely to change its mind, but one that restarts may refuse for a moment."""
_SUSPICIOUS_AFTER = 15.0
_MOUNT_FAULTS = (errno.EIO, errno.ESTALE, errno.EHOSTDOWN, errno.ENOTCONN, errno.ETIMEDOUT)


def is_outage(error: BaseException | None) -> bool:
    """Whether the server could not be reached or was failing, and did not refuse."""
    return error is not None and (isinstance(error, Transient) or is_outage(error.__cause__))


def explained(error: Exception) -> str:
    return " ".join(str(files.explain(error) if isinstance(error, OSError) else error).split())


def report(error: Exception | str) -> None:
    note(f"{UPLOADS_FAIL}{error if isinstance(error, str) else explained(error)}")


def patiently(work: Callable[[], R], patience: float) -> R:
    """Repeat `work` through an outage of `patience` seconds."""
    backoff = Backoff(1, 30)
    while True:
        try:
            return work()
        except BadInput:
            raise
        except (MpiflowError, OSError) as error:
            passing = is_outage(error) or getattr(error, "errno", None) in _MOUNT_FAULTS
            report(error)
            if not backoff.wait(patience if passing else REFUSAL_PATIENCE):
                raise


@contextmanager
def watched(probe: Callable[[], object]) -> Iterator[None]:
    """A transfer waits a minute for a server before it fails. Meanwhile, ask the store whether it still answers."""
    over, state = threading.Event(), dict[str, str | float]()

    def ask() -> None:
        while not over.wait(_SUSPICIOUS_AFTER):
            state["asked"] = time.monotonic()
            try:
                probe()
                if state.pop("trouble", None) and not over.is_set():
                    note(UPLOADS_WORK)
            except (MpiflowError, OSError) as error:
                state["trouble"] = explained(error)
            del state["asked"]

    def tell() -> None:  # Again and again, since only a task's last line is read.
        while not over.wait(3):
            if time.monotonic() - float(state.get("asked", "inf")) > _SUSPICIOUS_AFTER:
                state.setdefault("trouble", "The store does not answer.")
            if trouble := state.get("trouble"):
                report(str(trouble))

    for work in (ask, tell):
        threading.Thread(target=work, daemon=True).start()
    try:
        yield
    finally:
        over.set()
