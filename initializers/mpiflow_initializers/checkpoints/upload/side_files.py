"""Stores the files that are not part of a whole save: logs, samples, pointers, and whatever was left unfinished.

They are plain objects under their own paths, overwritten when they change. One index holds their digests.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mpiflow_initializers import files, manifest
from mpiflow_initializers.checkpoints.checkpoint_store import CHECKPOINTS
from mpiflow_initializers.checkpoints.scan.listing import Listing, stats_of
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError, NotFound
from mpiflow_initializers.mirrors.config import Mirrors
from mpiflow_initializers.progress import Progress, note
from mpiflow_initializers.staging import stage
from mpiflow_initializers.stores import Changed, Store
from mpiflow_initializers.stores.base import Upload
from mpiflow_initializers.thread_pool import ThreadPool

VERSION = 1
INDEX = f"{files.OURS}/side-files.json"
LEFTOVERS = f"{files.OURS}/leftovers"
"""The prefix of files that a restore does not put back among the checkpoints."""
_MAX_IN_MEMORY = 8 << 20


class LocalFile(NamedTuple):
    path: Path
    size: int
    time: int


class StoredFile(NamedTuple):
    size: int
    time: int
    sha256: str
    executable: bool = False
    removed: bool = False
    """Training code has deleted it since."""


def key_for(path: str) -> str:
    """S3 keys must be UTF-8, so other bytes are escaped."""
    return os.fsencode(path).decode(errors="backslashreplace")


def leftover_path(path: str) -> str:
    return f"{LEFTOVERS}/{CHECKPOINTS}/{path}"


def leftovers(volume: Volume, *, with_output: bool) -> dict[str, LocalFile]:
    """What was set aside, and the output of a run that has no model."""
    folders = {"set-aside": volume.journal.aside} | ({"output": volume.outputs} if with_output else {})
    return {
        f"{LEFTOVERS}/{name}/{path}": LocalFile(folder / path, *stats)
        for name, folder in folders.items()
        for path, stats in stats_of(folder).items()
    }


class SideFiles:
    """Unless the store is `owned` by one run, only the files that the index lists may be overwritten."""

    def __init__(self, store: Store, *, owned: bool = False) -> None:
        self.store, self._owned = store, owned
        self.files: dict[str, StoredFile] = {}
        self.links: dict[str, str] = {}
        self.removed_parts: set[str] = set()
        self._written = b""

    def refresh(self) -> "SideFiles":
        blob = self.store.read(INDEX)
        self.files, self.links, self.removed_parts = {}, {}, set()
        self._written = blob.data if blob else self._index()
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # Without it, they are uploaded again.
            document = json.loads(self._written)
            self.files = {path: StoredFile(**each) for path, each in document["files"].items() if files.is_plain(path)}
            self.links = {path: str(to) for path, to in document["links"].items() if files.is_plain(path)}
            self.removed_parts = set(document["removed_parts"])
        return self

    def holds(self, path: str, size: int, time: int) -> bool:
        return path in self.files and self.files[path][:2] == (size, time)

    def upload(self, sources: Mapping[str, LocalFile]) -> dict[str, Exception]:
        """Returns the failures by path. A file that changes meanwhile is left for the next pass."""
        wanted = {path: source for path, source in sources.items() if not self.holds(path, source.size, source.time)}
        failures: dict[str, Exception] = {}
        if not wanted:
            return failures
        stored = {item.path: item for item in self.store.list()}
        pool = ThreadPool()

        def send(path: str) -> None:
            source, key = wanted[path], key_for(path)
            try:
                executable = manifest.is_executable(source.path.stat())
                upload = Upload(
                    key, source.path, source.size, executable, stored.get(key), self._owned or path in self.files
                )
                sha256 = self.store.upload(upload, pool, progress).sha256
                self.files[path] = StoredFile(source.size, source.time, sha256, executable)
            except (MpiflowError, OSError) as error:
                if stats_of(source.path).get(source.path.name) != source[1:]:
                    return
                if not isinstance(error, BadInput | Changed) and os.access(source.path, os.R_OK):
                    raise
                failures[path] = error

        with Progress("Uploading side files", sum(source.size for source in wanted.values())) as progress:
            pool.each(send, list(wanted), threads=16)
        return failures

    def remove(self, paths: Iterable[str]) -> None:
        """For files that a published part now holds."""
        if paths := [path for path in paths if path in self.files]:
            self.store.delete(map(key_for, paths))
            self.files = {path: each for path, each in self.files.items() if path not in paths}

    def commit(self, listing: Listing, parts: Iterable[str]) -> None:
        """Writes the index, which also records the side files and published `parts` that training code has deleted."""
        self.files = {
            path: each._replace(removed=not (path in listing.side_files or files.is_ours(path)))
            for path, each in self.files.items()
        }
        self.links, self.removed_parts = listing.links, set(parts) - listing.files.keys() - listing.folders.keys()
        if (index := self._index()) != self._written:
            self.store.put(INDEX, index)
            self._written = index

    def _index(self) -> bytes:
        listed = {path: each._asdict() for path, each in self.files.items()}
        index = {"version": VERSION, "files": listed, "links": self.links, "removed_parts": sorted(self.removed_parts)}
        return json.dumps(index, sort_keys=True).encode()

    def restore(self, folder: Path, credentials: Credentials, wanted: Callable[[str], bool]) -> None:
        """Downloads the side files, and recreates the links, that the folder lacks."""
        paths = (path for path, each in self.files.items() if not (each.removed or files.is_ours(path)))
        targets = {path: folder / path for path in paths if wanted(path) and not path.endswith((".lock", ".pid"))}
        self._download(targets, credentials)
        for path, target in self.links.items():
            if target.startswith("/") and "/checkpoints/" in target:
                target = os.path.relpath(target.partition("/checkpoints/")[2], os.path.dirname(path) or ".")
            inside = (folder / path).parent.joinpath(target).resolve().is_relative_to(folder.resolve())
            if inside and wanted(path) and not os.path.lexists(folder / path):
                files.make_folder((folder / path).parent)
                (folder / path).symlink_to(target)

    def restore_output(self, folder: Path, credentials: Credentials) -> None:
        """Downloads a failed run's output, if the workspace has lost it."""
        prefix = f"{LEFTOVERS}/output/"
        if not folder.exists():
            targets = {path: folder / path.removeprefix(prefix) for path in self.files if path.startswith(prefix)}
            self._download(targets, credentials)

    def _download(self, targets: Mapping[str, Path], credentials: Credentials) -> None:
        def download(path: str) -> None:
            try:
                self._fetch(path, targets[path], credentials)
            except NotFound as error:
                note(f"Cannot restore {path}: {error}")

        absent = [path for path, target in targets.items() if not os.path.lexists(target)]
        ThreadPool().each(download, absent, threads=8)

    def _fetch(self, path: str, target: Path, credentials: Credentials) -> None:
        each, key = self.files[path], key_for(path)
        if each.size > _MAX_IN_MEMORY:
            draft = target.parent / files.OURS / target.name
            stage.stage(f"{self.store.uri}/{key}", draft, credentials=credentials, mirrors=Mirrors())
            (draft / key.rpartition("/")[2]).rename(target)
            shutil.rmtree(draft, ignore_errors=True)
            files.remove_empty_parents(draft, target.parent)
        elif blob := self.store.read(key):
            files.write_atomic(target, blob.data)
        else:
            raise NotFound("it is no longer in the store.")
        files.set_mode(target, files.PROGRAM_MODE if each.executable else files.FILE_MODE)
        if manifest.sha256_of(target) == each.sha256:  # Otherwise the index is behind a newer upload.
            os.utime(target, ns=(each.time, each.time))
