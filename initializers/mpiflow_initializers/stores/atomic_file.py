"""Read-modify-write of one small file without lost updates, in any store.

Where the store enforces conditional writes, a change is a compare-and-swap. Some S3 stores ignore `If-Match`. There
the writers agree through a journal beside the file, as in Paxos with the store as its one disk. That needs no clock
and no lock, so a writer may stall or die at any line. It does need listings that show every finished write.

1. Write a claim under a ballot that is higher than any listed.
2. Take the value with the highest ballot, change it, and write it under this writer's ballot.
3. If no higher ballot is listed now, the change is committed, since every later writer will find it. Else start again.
4. Copy the value to the file, for readers that do not read the journal.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from mpiflow_initializers import files
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.retries import Backoff
from mpiflow_initializers.s3.errors import Refused
from mpiflow_initializers.stores.base import ABSENT, Changed, Store

JOURNAL = f"{files.OURS}/journal-v1"

Change = Callable[[bytes | None], bytes | None]
"""Maps the content, if any, to the new content, or to None for no change. It may be called on its own result."""

_TRIES = 50
_ENTRY = re.compile(r"\d{12}-[0-9a-f]{16}\.(claim|value)")


class AtomicFile:
    """`revision` returns how many changes a content has had."""

    def __init__(self, store: Store, name: str, revision: Callable[[bytes], int]) -> None:
        self._store, self._name, self._revision = store, name, revision
        self._journal = store.child(JOURNAL)

    def read(self) -> bytes | None:
        blob = self._store.read(self._name)
        return self._newest(blob.data) if blob else None

    def update(self, change: Change) -> None:
        enforced = False
        for _ in _tries(self._store):
            blob = self._store.read(self._name)
            in_file = blob.data if blob else None
            before = self._newest(blob.data) if blob else None
            after = change(before) or before
            if after is None or after == in_file:  # Else there is a change, or a dead writer's to finish.
                return
            if not (enforced := enforced or self._store.enforces_conditions()):
                self._copy_to_file(self._propose(change))
                return
            with suppress(Changed):
                self._store.put(self._name, after, expect=blob.version if blob else ABSENT)
                return

    def _propose(self, change: Change) -> bytes | None:
        for _ in _tries(self._store):
            highest = max(self._entries(), default="0")
            ballot = f"{int(highest.partition('-')[0]) + 1:012}-{os.urandom(8).hex()}"
            self._journal.put(f"{ballot}.claim", b"")
            if not self._is_highest(ballot):
                continue
            blob = self._store.read(self._name)
            before = self._later(self._journalled(), blob.data if blob else None)
            # Written even if unchanged: `before` may be a value that is not committed yet.
            if (after := change(before) or before) is None:
                return None
            self._journal.put(f"{ballot}.value", after)
            if self._is_highest(ballot):
                with suppress(Refused):  # Without the right to delete, the journal only grows.
                    self._journal.delete(name for name in self._entries() if name < f"{ballot}.value")
                break
        return after

    def _copy_to_file(self, value: bytes | None) -> None:
        """This write may arrive after a later writer's, so it is repeated until it is the newest."""
        while value is not None:
            self._store.put(self._name, value)
            value = None if self._journalled() == value else self._propose(lambda _: None)

    def _newest(self, in_file: bytes) -> bytes | None:
        try:
            return self._later(self._journalled(), in_file)
        except Refused:  # Credentials for the one file alone.
            return in_file

    def _later(self, journalled: bytes | None, in_file: bytes | None) -> bytes | None:
        return max((data for data in (journalled, in_file) if data is not None), key=self._revision, default=None)

    def _journalled(self) -> bytes | None:
        for _ in _tries(self._store):
            newest = max((name for name in self._entries() if name.endswith(".value")), default=None)
            if newest is None:
                break
            if blob := self._journal.read(newest):  # Else a later writer has just removed it.
                return blob.data
        return None

    def _is_highest(self, ballot: str) -> bool:
        return max(self._entries(), default="").startswith(ballot)

    def _entries(self) -> list[str]:
        return [item.path for item in self._journal.list() if _ENTRY.fullmatch(item.path)]


def _tries(store: Store) -> Iterator[None]:
    """Yields once for each try, and raises after the last. The random pauses let one of several writers win."""
    backoff = Backoff(0.03, 2, tries=_TRIES)
    yield
    while backoff.wait():
        yield
    raise MpiflowError(f"Other writers kept changing {store.uri}. Look at its history, and try again.")
