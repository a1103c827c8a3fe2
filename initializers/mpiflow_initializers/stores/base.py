"""The interface of a store. Names are relative to the store's root and use `/`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.progress import Progress
from mpiflow_initializers.thread_pool import ThreadPool

ABSENT = ""
"""The version of a file that does not exist."""


class Changed(MpiflowError):
    """Another writer came first."""

    code = "conflict"


class Item(NamedTuple):
    path: str
    size: int
    version: str
    modified: float


class Blob(NamedTuple):
    data: bytes
    version: str
    """For `put(expect=...)`."""


class Upload(NamedTuple):
    """A local file to upload."""

    name: str
    path: Path
    size: int
    executable: bool
    existing: Item | None
    """What the store has under this name."""
    ours: bool
    """Whether an earlier upload of ours wrote, or began to write, under this name."""


class UploadResult(NamedTuple):
    sha256: str
    checked: str
    """The name of the checksum that verified the upload."""
    version: str
    """As `list` reports it."""


class Store(Protocol):
    @property
    def uri(self) -> str:
        """`s3://bucket/prefix` or an absolute path, with no slash at the end."""

    def child(self, name: str) -> "Store": ...

    def folders(self) -> list[str]:
        """The names of the folders directly below the root."""

    def list(self) -> Iterator[Item]:
        """Every file below the root, mpiflow's own included."""

    def check_names(self, names: Iterable[str]) -> None:
        """Raises `BadInput` if the store cannot hold a file under one of these names. Nothing is contacted."""

    def read(self, name: str) -> Blob | None:
        """A small file, or None if there is none."""

    def put(self, name: str, data: bytes, expect: str | None = None) -> str:
        """Write a small file atomically and return its version. Raises `Changed` if its version is not `expect`."""

    def enforces_conditions(self) -> bool:
        """Whether `put(expect=...)` also holds against a concurrent writer. Finding out may write."""

    def delete(self, names: Iterable[str]) -> None:
        """Names that do not exist are ignored."""

    def upload(self, upload: Upload, pool: ThreadPool, progress: Progress) -> UploadResult:
        """Send what the store lacks of a file. Raises `Changed` rather than replace what is not ours."""

    def upload_many(self, uploads: Sequence[Upload], progress: Progress) -> dict[str, UploadResult]:
        """The fast path for small files, if the store has one. The caller uploads those that it leaves out."""

    def abort_uploads(self, names: Sequence[str]) -> None:
        """Remove the parts that unfinished uploads of these large files have left."""

    def lock(self) -> AbstractContextManager[None]:
        """Keeps other publishers out, where the store has locks."""


def overwrite_error(uri: str) -> Changed:
    return Changed(f"{uri} exists with other content, and this upload did not write it. Choose another destination.")
