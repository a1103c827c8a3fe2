"""Finds a run's model, a checkpoint or its logs in a place that this process can read. It writes nothing."""

import hashlib
import os
import posixpath
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from mpiflow_initializers import files, locations
from mpiflow_initializers.checkpoints import checkpoint_store
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.save import FileStats, Part, Save
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.scan.listing import stats_of
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.checksums import Checksum
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import Corrupt, SourceChanged
from mpiflow_initializers.manifest import Entry, Manifest, is_executable
from mpiflow_initializers.progress import some
from mpiflow_initializers.results.base import LATEST, Found, Place, Results, Wanted
from mpiflow_initializers.sources import open_source
from mpiflow_initializers.sources.base import Body, RemoteFile, Source, Span
from mpiflow_initializers.staging.globs import Globs
from mpiflow_initializers.staging.selection import select_files
from mpiflow_initializers.stores import Store, open_store, publish
from mpiflow_initializers.thread_pool import ThreadPool


def open_results(place: Place, wanted: Wanted, credentials: Credentials) -> Results:
    if place.in_store:
        return _InStore(open_store(place.uri, credentials), wanted, credentials)
    return _InWorkspace(Path(place.uri), wanted)


class _InStore(Results):
    def __init__(self, run: Store, wanted: Wanted, credentials: Credentials) -> None:
        self._run, self._wanted, self._credentials = run, wanted, credentials
        self._reader = self._source(run)

    def find(self) -> Found:
        if self._wanted.kind == "model":
            return self._model()
        if self._wanted.kind == "logs":
            logs = self._run.child("logs")
            return Found(self._files(logs), "logs") if publish.published(logs) else Found()
        parts = checkpoint_store.CheckpointStore(self._run.child(checkpoint_store.CHECKPOINTS)).refresh().parts()
        found, save = _choose(parts, self._wanted)
        if save is None:
            return found
        listed = [
            file._replace(path=_path_in(save, part, file.path))
            for part in save.parts
            if part.stored
            for file in self._files(part.stored.store)
        ]
        return replace(found, files=listed)

    def read(self, file: RemoteFile, span: Span | None) -> AbstractContextManager[Body]:
        return self._reader.read(file, span)

    def read_many(self, files: list[RemoteFile]) -> Iterator[tuple[RemoteFile, bytes, Checksum | None]]:
        return self._reader.read_many(files)

    def _model(self) -> Found:
        """A run with the key of a deleted one finds `model` taken, and publishes `model.v2`."""
        names = [name for name in self._run.folders() if re.fullmatch(r"model(\.v\d+)?", name)]
        for name in sorted(names, key=lambda name: (len(name), name), reverse=True):
            published = publish.published(model := self._run.child(name))
            if published and published.digest == self._wanted.digest:
                return Found(self._files(model), name)
        return Found()

    def _files(self, published: Store) -> list[RemoteFile]:
        return select_files(self._source(published).listing(), Globs())

    def _source(self, store: Store) -> Source:
        """A file's key is absolute, so one source reads the files that another has listed."""
        return open_source(locations.parse(f"{store.uri}/", self._credentials), self._credentials)


class _InWorkspace(Results):
    """Digests come from the run's journal. What it does not have, such as a live run's log, is hashed now."""

    def __init__(self, run: Path, wanted: Wanted) -> None:
        self._run, self._wanted = run, wanted
        self._volume = Volume(run / checkpoint_store.CHECKPOINTS, wanted.world_size)

    def find(self) -> Found:
        try:
            if self._wanted.kind == "model":
                return self._model()
            if self._wanted.kind == "logs":
                return Found(_hashed(logs := self._run / "logs", stats_of(logs)), "logs")
            return self._checkpoint()
        except OSError as error:
            raise files.explain(error) from error

    @contextmanager
    def read(self, file: RemoteFile, span: Span | None) -> Iterator[Body]:
        """A log may have grown since it was listed. Any other change fails the file's checksum."""
        try:
            descriptor = os.open(file.key, os.O_RDONLY)
        except FileNotFoundError:
            raise SourceChanged(f"{file.path} was removed during the download.") from None
        except OSError as error:
            raise files.explain(error) from error
        try:
            yield Body(files.read_span(descriptor, *(span or (0, file.size))))
        finally:
            os.close(descriptor)

    def _model(self) -> Found:
        folder, entry = self._volume.outputs, self._volume.journal.model()
        if not (stats := stats_of(folder)):
            return Found()
        unchanged = entry and entry.stats == stats
        listed = _recorded(folder, entry.digests) if entry and entry.digests and unchanged else _hashed(folder, stats)
        if self._wanted.digest not in (None, Manifest(tuple(map(entry_of, listed))).digest):
            before = entry.stats if entry else {}
            changed = sorted({path for path, _ in stats.items() ^ before.items()})
            raise Corrupt(f"The model has changed since the run ended{f': {some(changed)}' if changed else ''}.")
        links = [path for path, status in files.walk(folder) if stat.S_ISLNK(status.st_mode)]
        warnings = [f"Left out links that lead to nothing in the run's folder: {some(links)}."] if links else []
        return Found(listed, folder.name, warnings=warnings)

    def _checkpoint(self) -> Found:
        found, save = _choose(self._volume.scan().parts, self._wanted)
        if save is None:
            return found
        listed: list[RemoteFile] = []
        for part in save.parts:
            if not (digests := part.digests or self._volume.digests_of(part)):
                raise SourceChanged(f"{part.path} is being written.")
            own = _recorded(self._volume.folder / part.root, digests)
            listed += (file._replace(path=_path_in(save, part, file.path)) for file in own)
        return replace(found, files=listed)


def entry_of(file: RemoteFile) -> Entry:
    assert file.check
    return Entry(file.path, file.size, file.check.value, executable=file.executable)


def _choose(parts: Sequence[Part], wanted: Wanted) -> tuple[Found, Save | None]:
    """Of several saves with one name, the newest. A step stands for a name if no checkpoint is named like that."""
    series = series_of(parts)
    resumable = [save for save in selection.resumable(series) if not any(part.gone for part in save.parts)]
    whole = [save for save in selection.newest_first(series) if save.whole and not any(p.gone for p in save.parts)]
    listed = [
        {"name": save.head.path, "step": save.step, "path": _place_of(save), "metrics": save.metrics}
        | {"bytes": sum(size for part in save.parts for size in part.sizes.values())}
        for save in resumable
    ]
    name = wanted.checkpoint
    matches = [
        *(save for save in (*resumable, *whole) if name in (save.head.path, save.path)),
        *(save for save in whole if _place_of(save) == f"{checkpoint_store.CHECKPOINTS}/{name}"),
        *(save for save in resumable if name == LATEST or (save.step is not None and name == str(save.step))),
    ]
    if wanted.kind == "list" or not matches:
        return Found(checkpoints=listed), None
    save = matches[0]
    warnings = [f"{save.head.path} may be inconsistent: {save.doubt}"] if save.doubt else []
    return Found([], _place_of(save), save.head.path, listed, warnings), save


def _place_of(save: Save) -> str:
    revision = save.head.stored.revision if save.head.stored else 1
    return f"{checkpoint_store.CHECKPOINTS}/{checkpoint_store.revision_path(save.head.path, revision)}"


def _path_in(save: Save, part: Part, name: str) -> str:
    """A file's path below the innermost folder that holds all of the save."""
    top = posixpath.commonpath([f"/{each.root}" for each in save.parts])
    return posixpath.relpath(posixpath.join("/", part.root, name), top)


def _recorded(folder: Path, digests: Manifest) -> list[RemoteFile]:
    return [_file(folder, entry) for entry in digests.files]


def _hashed(folder: Path, stats: FileStats) -> list[RemoteFile]:
    def describe(name: str) -> RemoteFile:
        whole, size = hashlib.sha256(), 0
        with open(folder / name, "rb", buffering=0) as stream:
            for chunk in files.read_span(stream.fileno(), 0, stats[name][0]):
                whole.update(chunk)
                size += len(chunk)
            executable = is_executable(os.fstat(stream.fileno()))
        return _file(folder, Entry(name, size, whole.hexdigest(), executable=executable))

    return ThreadPool().each(describe, list(stats), threads=4)


def _file(folder: Path, entry: Entry) -> RemoteFile:
    check = Checksum("sha256", "sha256", entry.sha256)
    key = str(folder / entry.path)
    return RemoteFile(entry.path, entry.size, f"sha256:{entry.sha256}", key, "", check, entry.executable)
