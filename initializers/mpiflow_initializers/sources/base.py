"""What every source offers: one consistent listing, and the bytes of exactly the versions listed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from mpiflow_initializers import manifest
from mpiflow_initializers.checksums import Checksum
from mpiflow_initializers.errors import Corrupt, MpiflowError, NotFound
from mpiflow_initializers.files import is_ours

UNKNOWN_SIZE = -1

Span = tuple[int, int]
"""From the first byte up to, not including, the second."""

Folders = Callable[[Path, str], bool]
"""Whether to look inside a folder, given the source's root and the folder's path below it."""


class RangesIgnored(MpiflowError):
    """The server sends only whole files."""


class RemoteFile(NamedTuple):
    path: str
    size: int
    version: str
    """Equal versions of a path have equal bytes. Empty if the source cannot tell."""
    key: str
    """What the source calls the file."""
    pin: str = ""
    """What a read must still find, or raise `SourceChanged`."""
    check: Checksum | None = None
    executable: bool = False


class Body(NamedTuple):
    chunks: Iterator[bytes]
    check: Checksum | None = None
    """Known only when the whole file was asked for."""


@dataclass(frozen=True)
class Listing:
    uri: str
    """Pinned, where the source has revisions."""
    files: list[RemoteFile]
    unusable: dict[str, MpiflowError] = field(default_factory=dict)
    """Paths that cannot be had. Each is an error unless the selection leaves it out."""
    unlisted: tuple[str, ...] = ()
    """Files that lie in a published folder without being in its manifest."""
    nested: tuple[str, ...] = ()
    """Our own files in folders further down."""

    def within(self, path: str) -> "Listing":
        """One folder, or one file, of the listing."""
        if not path:
            return self

        def inner(name: str) -> str:
            return name.rpartition("/")[2] if name == path else name[len(path) + 1 :]

        def inside(name: str) -> bool:
            return name == path or name.startswith(f"{path}/")

        files = [file._replace(path=inner(file.path)) for file in self.files if inside(file.path)]
        unusable = {inner(name): error for name, error in self.unusable.items() if inside(name)}
        if not (files or unusable):
            raise NotFound(f"{self.uri} has no file or folder {path!r}. Check the name.")
        return Listing(f"{self.uri}/{path}", files, unusable)


class Source(Protocol):
    def listing(self) -> Listing: ...

    def read(self, file: RemoteFile, span: Span | None) -> AbstractContextManager[Body]:
        """One try, of the whole file or of a span. Raises `Transient` for what may pass."""

    def check(self, file: RemoteFile, exact: bool) -> Checksum | None:
        """The digest of a file that is read in spans. `exact` spares no request to get it right."""

    def read_many(self, files: list[RemoteFile]) -> Iterator[tuple[RemoteFile, bytes, Checksum | None]]:
        """Those of the files that a faster way can bring, if the source has one."""
        return iter(())


def as_published(listing: Listing, read_manifest: Callable[[], bytes]) -> Listing:
    """Leave out our own files. If the folder has our manifest, that says what it holds, and vouches for each file."""
    ours = tuple(file.path for file in listing.files if is_ours(file.path))
    if not ours:
        return listing
    found = {file.path: file for file in listing.files if not is_ours(file.path)}
    if manifest.PATH in ours:
        return _by_manifest(
            listing, found, manifest.Manifest.from_bytes(read_manifest(), f"{listing.uri}/{manifest.PATH}")
        )
    unusable = dict(listing.unusable)
    for root in {path.removesuffix(manifest.UNFINISHED) for path in ours if path.endswith(manifest.UNFINISHED)}:
        if not root:
            raise NotFound(f"{listing.uri} is unfinished: it has no manifest yet. Finish the transfer that writes it.")
        if root + manifest.PATH not in ours:
            error = MpiflowError(f"{listing.uri}/{root} is unfinished. Finish its transfer, or `exclude` it.")
            unusable |= {path: error for path in found if path.startswith(root)}
    return replace(listing, files=list(found.values()), unusable=unusable, nested=ours)


def _by_manifest(listing: Listing, found: dict[str, RemoteFile], record: manifest.Manifest) -> Listing:
    files, unusable = [], dict[str, MpiflowError]()
    for entry in record.files:
        file = found.pop(entry.path, None)
        if file and file.size == entry.size:
            check = Checksum("manifest-sha256", "sha256", entry.sha256)
            files.append(file._replace(version=f"sha256:{entry.sha256}", check=check, executable=entry.executable))
        else:
            problem = f"has {file.size} bytes, not the {entry.size} of" if file else "is missing, although it is in"
            unusable[entry.path] = Corrupt(f"{listing.uri}/{entry.path} {problem} the folder's manifest. {REMEDY}")
    for path in record.extra.get("mirror", {}).get("omitted", ()):
        unusable[path] = NotFound(f"{path} was left out when {record.source} was mirrored. Mirror it, or `exclude` it.")
    return Listing(listing.uri, files, unusable, unlisted=tuple(found))


REMEDY = "Restore the file or, if the change was meant, remove that folder's .mpiflow."
