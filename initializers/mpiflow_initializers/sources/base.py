"""The interface of a source: one consistent listing, and the bytes of exactly the versions listed."""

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
REMEDY = "Restore the file or, if the change was meant, remove that folder's .mpiflow."

Span = tuple[int, int]
"""A byte range, with an exclusive end."""

FolderFilter = Callable[[Path, str], bool]
"""Whether to descend into a folder, given the source's root and the folder's path below it."""


class RangesIgnored(MpiflowError):
    """The server sends only whole files."""


class RemoteFile(NamedTuple):
    path: str
    size: int
    version: str
    """Equal versions of a path have equal bytes. Empty if the source cannot tell."""
    key: str
    """The file's name at the source."""
    pin: str = ""
    """A validator such as an ETag. A read raises `SourceChanged` if it finds another."""
    check: Checksum | None = None
    executable: bool = False


class Body(NamedTuple):
    chunks: Iterator[bytes]
    check: Checksum | None = None
    """Known only when the whole file was requested."""


@dataclass(frozen=True)
class Listing:
    uri: str
    """Pinned, where the source has revisions."""
    files: list[RemoteFile]
    unusable: dict[str, MpiflowError] = field(default_factory=dict)
    """Paths that cannot be read. Each is an error unless the selection leaves it out."""
    unlisted: tuple[str, ...] = ()
    """Files in a published folder that its manifest does not list."""
    nested: tuple[str, ...] = ()
    """mpiflow's own files in subfolders."""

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
        """One try, of the whole file or of a span. Raises `Transient` for errors worth retrying."""

    def check(self, file: RemoteFile, exact: bool) -> Checksum | None:
        """The checksum of a file that is read in spans. With `exact`, each part's size is requested, not inferred."""

    def read_many(self, files: list[RemoteFile]) -> Iterator[tuple[RemoteFile, bytes, Checksum | None]]:
        """The fast path for small files, if the source has one. The caller reads those that it leaves out."""
        return iter(())


def apply_manifest(listing: Listing, read_manifest: Callable[[], bytes]) -> Listing:
    """Leave out mpiflow's own files. If the folder has a manifest, that defines its files and their checksums."""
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
