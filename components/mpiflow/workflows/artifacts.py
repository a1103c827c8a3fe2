"""What a run has left, and the files that make up each of those."""

import hashlib
import shlex
import tarfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from mpiflow.backends.base import Backend
from mpiflow.backends.local.backend import LocalBackend
from mpiflow.errors import MpiflowError
from mpiflow.lifecycle.tasks import store_for
from mpiflow.model.record import Record
from mpiflow.model.status import Data
from mpiflow_initializers import files, locations, workspace
from mpiflow_initializers.checkpoints.resume.restore_task import origins_at
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.scan.listing import stats_of
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.errors import Corrupt, NotFound
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.sources import open_source
from mpiflow_initializers.sources.base import RemoteFile, Source
from mpiflow_initializers.stores import open_store, publish


class Artifact(Data, frozen=True):
    kind: Literal["checkpoint", "model", "logs"]
    name: str
    step: int | None = None
    uri: str
    in_store: bool
    command: str
    """Fetches it from a shell."""
    download: str | None = None
    """The address of a tar file of it, if the server can reach it."""


class Member(NamedTuple):
    """A file of an archive."""

    name: str
    size: int
    executable: bool
    read: Callable[[], Iterator[bytes]]


def artifacts_of(backend: Backend, record: Record) -> list[Artifact]:
    """The model, the checkpoints from the newest, and the logs."""
    local = not record.context.get("namespace")

    def artifact(
        kind: Literal["checkpoint", "model", "logs"], name: str, uri: str, step: int | None = None
    ) -> Artifact:
        in_store = not uri.startswith(backend.locate(record.job.workspace, f"{workspace.RUNS}/{record.id}") + "/")
        if in_store and (local or uri.startswith("s3")):
            verb = ["checkpoints", "restore"] if kind == "checkpoint" else ["stage"]
            command = shlex.join(["mpiflow", *verb, uri, f"{record.id}-{kind}"])
        else:
            command = f"{record.command('collect').strip('`')} --to {'results' if local else 's3://BUCKET/PREFIX'}"
        return Artifact(kind=kind, name=name, step=step, uri=uri, in_store=in_store, command=command)

    model, logs = record.collection.model, record.collection.logs
    return [
        *([artifact("model", "model", model)] if model else []),
        *(artifact("checkpoint", saved.name, saved.uri, saved.step) for saved in record.checkpoints),
        *([artifact("logs", "logs", logs)] if logs else []),
    ]


class LocalFiles:
    """The files of a local run, in its workspace or its store. Nothing outside the run's own folders is read."""

    def __init__(self, backend: LocalBackend, record: Record) -> None:
        self._run = record.id
        self._checkpoints = Path(backend.locate(record.job.workspace, str(workspace.checkpoints(record.id))))
        stores = [record.job.checkpoints, *([store_for(record, record.recollection)] if record.recollection else [])]
        self._credentials = backend.credentials(stores[-1].secret or record.job.secret)
        places = [locations.parse(store.to, self._credentials) for store in stores if store.to]
        parents = [self._checkpoints.parents[1], *(place for place in places if isinstance(place, Path))]
        self._own = [parent.resolve() / record.id for parent in parents]

    def members(self, artifact: Artifact) -> list[Member]:
        """A checkpoint comes with every part of its save, under the names that training gave them."""
        found = list(self._stored(artifact) if artifact.in_store else self._in_workspace(artifact))
        if not found:
            raise NotFound(f"{artifact.uri} is no longer there, or no longer whole. Choose another.")
        return found

    def _stored(self, artifact: Artifact) -> Iterator[Member]:
        store = open_store(artifact.uri, self._credentials)
        if artifact.kind != "checkpoint":
            if manifest := publish.published(store):
                yield from self._published(store.uri, manifest, "")
            return
        parts = [part for origin in origins_at(store, self._credentials).values() for part in origin.parts]
        for save in (save for series in series_of(parts) for save in series.saves if save.is_at(store.uri)):
            for part in save.parts:
                if part.stored:
                    yield from self._published(part.stored.store.uri, part.stored.manifest, part.root)
            return

    def _in_workspace(self, artifact: Artifact) -> Iterator[Member]:
        if artifact.kind != "checkpoint":
            folder = Path(artifact.uri)
            names = list(stats_of(folder))
        else:
            folder = self._checkpoints
            saves = (save for series in series_of(Volume(folder).scan().parts) for save in series.saves)
            chosen = next((save for save in saves if folder / save.head.path == Path(artifact.uri)), None)
            names = [name for part in (chosen.parts if chosen else ()) for name in part.files]
        for name in names:
            yield from (self._member(name, *found) for found in self._listed(str(folder / name)))

    def _published(self, uri: str, manifest: Manifest, folder: str) -> Iterator[Member]:
        listed = {file.path: (source, file) for source, file in self._listed(uri)}
        for entry in manifest.files:
            if entry.path not in listed:
                raise Corrupt(f"{uri} lacks its file {entry.path}. Choose another.")
            yield self._member(f"{folder}/{entry.path}".lstrip("/"), *listed[entry.path], entry.sha256)

    def _listed(self, uri: str) -> list[tuple[Source, RemoteFile]]:
        source = open_source(location := locations.parse(uri, self._credentials), self._credentials)
        listed = source.listing().files
        for file in listed if isinstance(location, Path) else ():
            if not any(map(Path(file.key).resolve().is_relative_to, self._own)):
                raise MpiflowError(f"{file.key} leads out of the folders of run {self._run}. Copy it in a shell.")
        return [(source, file) for file in listed]

    def _member(self, name: str, source: Source, file: RemoteFile, sha256: str | None = None) -> Member:
        if not files.is_plain(name):
            raise Corrupt(f"{name!r} is not a name that an archive can hold. Copy it in a shell.")
        return Member(name, file.size, file.executable, partial(_read, source, file, sha256))


class Tar:
    """A tar file that is made as it is read. A damaged file ends it short of its `size`."""

    def __init__(self, folder: str, members: Sequence[Member]) -> None:
        self._members = [(_header(f"{folder}/{member.name}", member), member) for member in members]
        self._end = bytes(2 * tarfile.BLOCKSIZE)
        self.size = len(self._end) + sum(len(head) + each.size + len(_padding(each)) for head, each in self._members)

    def __iter__(self) -> Iterator[bytes]:
        for header, member in self._members:
            yield header
            yield from member.read()
            yield _padding(member)
        yield self._end


def _read(source: Source, file: RemoteFile, sha256: str | None) -> Iterator[bytes]:
    digest = hashlib.sha256()
    with source.read(file, None) as body:
        for chunk in body.chunks:
            digest.update(chunk)
            yield bytes(chunk)
    if sha256 not in (None, digest.hexdigest()):
        raise Corrupt(f"{file.key} does not match its manifest.")


def _header(name: str, member: Member) -> bytes:
    info = tarfile.TarInfo(name)
    info.size, info.mode, info.mtime = member.size, 0o755 if member.executable else 0o644, int(time.time())
    return info.tobuf(tarfile.PAX_FORMAT)


def _padding(member: Member) -> bytes:
    return bytes(-member.size % tarfile.BLOCKSIZE)
