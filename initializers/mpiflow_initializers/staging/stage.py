"""Staging: fill a folder with one verified version of a source, from the first mirror or origin that has it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mpiflow_initializers import files, locations, manifest
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, Corrupt, MpiflowError, NotFound, Obstructed, SourceChanged
from mpiflow_initializers.locations import Location, S3Location
from mpiflow_initializers.manifest import Entry, Manifest
from mpiflow_initializers.mirrors.config import Mirrors
from mpiflow_initializers.mirrors.source import View, open_mirror
from mpiflow_initializers.models import pointer
from mpiflow_initializers.models.promotion import State
from mpiflow_initializers.progress import Progress, files_text, note, size_text
from mpiflow_initializers.sources import open_source
from mpiflow_initializers.sources.base import Listing, RemoteFile, Source
from mpiflow_initializers.staging.destination import Destination
from mpiflow_initializers.staging.download import Download, save
from mpiflow_initializers.staging.globs import Globs
from mpiflow_initializers.staging.selection import select_files
from mpiflow_initializers.thread_pool import STREAMS, ThreadPool

SMALL_FILE_THREADS = 32
_LISTINGS = 3

Work = Callable[[Source, Listing], Manifest]


class Staged(NamedTuple):
    path: str
    digest: str
    source: str
    files: int
    bytes: int
    bytes_transferred: int

    @classmethod
    def of(cls, path: str, result: Manifest, transferred: int) -> "Staged":
        return cls(path, result.digest, result.source, len(result.files), result.bytes, transferred)

    def __str__(self) -> str:
        amount = f"{files_text(self.files)}, {size_text(self.bytes)}"
        return f"Staged {self.source}: {amount} ({size_text(self.bytes_transferred)} transferred)"


def stage(
    uri: str | Path,
    dest: Path,
    *,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    digest: str | None = None,
    credentials: Credentials | None = None,
    mirrors: Mirrors | None = None,
) -> Staged:
    """Fill `dest` from `uri`. A repeat continues, or transfers what has changed. A failure leaves `dest` as it was."""
    credentials = credentials or Credentials()
    pinned = None if digest is None else manifest.parse_digest(digest)
    request = Request(locations.parse(uri, credentials), credentials, Globs(include, exclude), pinned, mirrors)
    dest = Path(os.path.abspath(dest.expanduser()))
    if isinstance(request.location, Path) and request.location.resolve() == dest.resolve():
        raise BadInput(f"{dest} is both the source and the destination. Choose another destination.")
    if dest.exists() and not dest.is_dir():
        raise BadInput(f"{dest} is a file. The destination must be a folder.")
    with staging_lock(dest, dest / files.OURS / "lock"):
        destination = Destination(dest)
        result = request.fetch_all(destination, avoid=dest)
        destination.commit(result)
    return Staged.of(str(dest), result, request.transferred)


@contextmanager
def staging_lock(what: Path | str, lock: Path) -> Iterator[None]:
    """One process fills a folder at a time. The next one finds the work done, or continues it."""
    try:
        with files.locked(lock, on_wait=lambda: note(f"Waiting for another process that is staging {what}")):
            yield
    except OSError as error:
        raise files.explain(error) from error


class _IsPointer(Exception):
    """The source is a model pointer."""


class Place(NamedTuple):
    """A mirror, or the origin."""

    name: str
    open: Callable[[], View]
    is_origin: bool = False


class Request:
    """What to stage, and the bytes transferred so far."""

    def __init__(
        self,
        location: Location,
        credentials: Credentials,
        selection: Globs | None = None,
        digest: str | None = None,
        mirrors: Mirrors | None = None,
    ) -> None:
        self.location, self.selection, self.digest = location, selection or Globs(), digest
        self.credentials, self.mirrors = credentials, mirrors or Mirrors.configured(credentials)
        self.transferred = 0

    def fetch_all(self, destination: Destination, avoid: Path) -> Manifest:
        """Fetch every file, ready for `destination.commit`. `avoid` is skipped if it lies inside a source folder."""

        def work(source: Source, listing: Listing) -> Manifest:
            if may_point and any(file.path == pointer.FILE for file in listing.files):
                raise _IsPointer
            result = self.fetch(source, listing.uri, select_files(listing, self.selection), destination)
            globs = {"include": list(self.selection.include), "exclude": list(self.selection.exclude)}
            return replace(result, extra={"selection": globs}) if any(globs.values()) else result

        may_point = isinstance(self.location, Path | S3Location)
        try:
            return self.try_places(work, avoid)
        except _IsPointer:
            may_point = False
            self._resolve_pointer()
            return self.try_places(work, avoid)

    def _resolve_pointer(self) -> None:
        """Reads the pointer at its origin, because a mirror's copy may name a model that was rolled back since."""
        if self.mirrors.offline and self.mirrors.targets(self.location):
            raise MpiflowError(
                f"{self.location} is a model pointer, which no mirror can follow. Name the model itself."
            )
        uri = str(self.location).removesuffix(f"/{pointer.FILE}")
        state = pointer.Pointer(uri, self.credentials).read()
        if state == State():
            raise NotFound(f"There is no model pointer at {uri}, only a mirror's copy of one. Name the model itself.")
        if (model := state.current) is None:
            raise BadInput(f"The pointer {uri} names no model yet. `mpiflow models history {uri}` says why.")
        note(f"The pointer {uri} names {model.uri}")
        self.location = locations.parse(model.uri, self.credentials)
        if not (self.selection.include or self.selection.exclude):
            self.digest = self.digest or model.digest

    def try_places(self, work: Work, avoid: Path) -> Manifest:
        failures: list[tuple[Place, MpiflowError]] = []
        places = self._places(avoid)
        for place in places:
            try:
                result = _retry_on_change(place, work)
            except Obstructed:
                raise
            except MpiflowError as error:
                if place.is_origin and not failures:
                    raise
                failures.append((place, error))
                if place is not places[-1]:
                    note(f"The mirror {place.name} failed, trying the next place: {error}")
            else:
                if not place.is_origin:
                    note(f"Took {result.source} from the mirror {place.name}")
                return result
        raise self._all_failed(failures)

    def fetch(self, source: Source, uri: str, wanted: list[RemoteFile], destination: Destination) -> Manifest:
        known = [Entry(f.path, f.size, f.check.value, "", f.executable) for f in wanted if _has_sha256(f) and f.check]
        if self.digest and len(known) == len(wanted):
            self._require_digest(Manifest(tuple(known), uri))
        del known
        if missing := destination.plan(wanted):
            progress = Progress(f"Staging {uri}", sum(max(file.size, 0) for file in missing))
            try:
                download_files(source, missing, destination, progress)
            finally:
                self.transferred += progress.transferred
        return self._require_digest(Manifest(tuple(held.entry for held in destination.held.values()), uri))

    def _require_digest(self, result: Manifest) -> Manifest:
        if self.digest and result.digest != self.digest:
            raise Corrupt(
                f"{result.source} has the digest {result.digest}, not the pinned {self.digest}. The source, or "
                "`include` or `exclude`, has changed. If that is intended, pin the new digest."
            )
        return result

    def _places(self, avoid: Path) -> list[Place]:
        places = [
            Place(target.url, partial(open_mirror, self.location, target, rest, self.mirrors, self.credentials))
            for target, rest in self.mirrors.targets(self.location)
        ]
        if self.mirrors.offline and (places or not self._is_internal()):
            return places
        avoided = avoid.resolve()

        def enter(root: Path, path: str) -> bool:
            return not self.selection.excludes(f"{path}/") and (root / path).resolve() != avoided

        origin = Place("the origin", lambda: View(open_source(self.location, self.credentials, enter)), is_origin=True)
        return [*places, origin]

    def _is_internal(self) -> bool:
        """A folder, or a bucket on the site's own S3 endpoint that no rule names, is not an origin."""
        if not isinstance(self.location, S3Location):
            return isinstance(self.location, Path)
        from mpiflow_initializers.s3.settings import configured_endpoint

        endpoint = configured_endpoint(self.credentials)
        return endpoint is not None and (".amazonaws.com" not in endpoint or self.mirrors.allows(endpoint))

    def _all_failed(self, failures: list[tuple[Place, MpiflowError]]) -> MpiflowError:
        if not failures:
            return NotFound(
                f"No mirror is set for {self.location}, and `offline: true` forbids asking its origin. "
                "Add a rule for it to the mirrors file."
            )
        lines = [f"Cannot stage {self.location}:", *(f"  {place.name}: {error}" for place, error in failures)]
        if self.mirrors.offline:
            lines.append("  The origin was not asked, because the mirrors file says `offline: true`.")
        return MpiflowError("\n".join(lines))


def _has_sha256(file: RemoteFile) -> bool:
    return file.check is not None and file.check.algorithm == "sha256" and not file.check.parts


def _retry_on_change(place: Place, work: Work) -> Manifest:
    """List again when a file changes during the transfer. The other files are not fetched again."""
    source, rename = place.open()
    for _ in range(_LISTINGS - 1):
        try:
            return work(source, rename(source.listing()))
        except SourceChanged as change:
            note(f"{change} Listing the source again.")
    try:
        return work(source, rename(source.listing()))
    except SourceChanged as change:
        raise SourceChanged(f"{change} The source keeps changing: stage it once its writer has ended.") from None


def download_files(source: Source, missing: list[RemoteFile], destination: Destination, progress: Progress) -> None:
    pool = ThreadPool()
    with progress, destination.arrivals() as report:

        def fetch(file: RemoteFile) -> None:
            scratch = destination.scratch(file)
            report(file, scratch, Download(source, file, scratch, pool, progress).run())

        for file, data, check in source.read_many(missing):
            progress.moved(len(data))
            if arrived := save(file, data, check, scratch := destination.scratch(file)):
                report(file, scratch, arrived)
        missing = [file for file in missing if file.path not in destination.held]
        small = [file for file in missing if file.size <= files.SMALL]
        pool.each(fetch, small, SMALL_FILE_THREADS)
        large = sorted((file for file in missing if file.size > files.SMALL), key=lambda file: -file.size)
        pool.each(fetch, large, STREAMS)
