"""What a download asks for, and what it finds in one place."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from mpiflow_initializers.checksums import Checksum
from mpiflow_initializers.sources.base import Listing, RemoteFile, Source

LATEST = "latest"
"""The checkpoint that the run would resume from, unless one has this name."""


@dataclass(frozen=True)
class Wanted:
    kind: Literal["model", "checkpoint", "logs", "list"]
    """`list` asks only for the names of the checkpoints."""
    checkpoint: str = ""
    digest: str | None = None
    """The model's, as the run recorded it."""
    world_size: int | None = None


@dataclass(frozen=True)
class Place:
    """A run's folder: `<to>/<run>` in a store, or `runs/<run>` in its workspace."""

    uri: str
    in_store: bool
    secret: str | None = None


@dataclass(frozen=True)
class Found:
    """`files` is empty if the place does not have what is wanted. Each file has a SHA-256, which is its version too."""

    files: list[RemoteFile] = field(default_factory=list)
    path: str = ""
    """Where it is, below the place."""
    checkpoint: str | None = None
    checkpoints: list[dict[str, Any]] = field(default_factory=list)
    """All that the place has, newest first, as `name`, `step`, `path`, `bytes` and `metrics`."""
    warnings: list[str] = field(default_factory=list)


class Results(Source, Protocol):
    """What is wanted from one place."""

    def find(self) -> Found: ...

    def listing(self) -> Listing:
        found = self.find()
        return Listing(found.path, found.files)

    def check(self, file: RemoteFile, exact: bool) -> Checksum | None:
        return file.check


Opened = AbstractContextManager[Results]
Route = tuple[str, Callable[[], Opened]]
"""A way to reach a place: its name for messages, such as `from this machine`, and what opens it."""
