"""Space that is held back, so that on a full disk a run can still end, be explained, and be deleted or pruned."""

import errno
import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

RESERVE_BYTES = 2 << 20
STEP_BYTES = 64 << 10
"""What the small files of one process or task need."""


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def has_room(folder: Path, size: int = STEP_BYTES) -> bool:
    """Found by writing, since a quota does not show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(size))
    except OSError as error:
        return not is_full(error)
    return True


class Reserve:
    def __init__(self, home: Path) -> None:
        self._path = home / "reserve"

    def refill(self) -> None:
        """Grow to the full size, if that leaves as much again free."""
        with suppress(OSError):
            self._path.touch()
        with self._locked() as (descriptor, size):
            if size < RESERVE_BYTES and has_room(self._path.parent, 2 * (RESERVE_BYTES - size)):
                _grow(descriptor, RESERVE_BYTES)

    def is_disk_full(self, folder: Path) -> bool:
        """Space that the reserve has released does not count as free, or another run's release would hide the cause."""
        with self._locked() as (_, held):
            return not has_room(folder, RESERVE_BYTES - held + STEP_BYTES)

    def make_room(self, size: int = 0) -> None:
        """Release enough for `size` bytes and a few small files, unless the disk has that."""
        if not has_room(self._path.parent, size + STEP_BYTES):
            with self._locked() as (descriptor, held), suppress(OSError):
                os.ftruncate(descriptor, max(held - size - STEP_BYTES, 0))

    @contextmanager
    def lent(self) -> Iterator[None]:
        """For replacing a file. The space is taken back at once, or a rank that still writes would use it up."""
        with self._locked() as (descriptor, size):
            with suppress(OSError):
                os.ftruncate(descriptor, 0)
            try:
                yield
            finally:
                _grow(descriptor, size)

    @contextmanager
    def _locked(self) -> Iterator[tuple[int, int]]:
        """The locked file and its size. If it cannot be opened, this is /dev/null, to which writes fail."""
        try:
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        except OSError:
            descriptor = os.open(os.devnull, os.O_RDONLY)
        try:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor, os.fstat(descriptor).st_size
        finally:
            os.close(descriptor)


def _grow(descriptor: int, size: int) -> None:
    """Random bytes, which no file system can compress away."""
    with suppress(OSError):
        os.write(descriptor, os.urandom(max(size - os.fstat(descriptor).st_size, 0)))
