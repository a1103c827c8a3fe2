"""What a run has left, and each of those as a tar file."""

import hashlib
import shlex
import tarfile
import time
from collections.abc import Iterator
from functools import partial
from typing import Literal

from mpiflow.backends.base import Backend
from mpiflow.lifecycle.downloads import open_result
from mpiflow.model.record import Record
from mpiflow.model.status import Data
from mpiflow_initializers import workspace
from mpiflow_initializers.errors import Corrupt
from mpiflow_initializers.retries import retrying
from mpiflow_initializers.sources.base import RemoteFile, Span

SPAN_BYTES = 16 << 20
"""How much is read at a time, and so read again after a fault."""

Kind = Literal["checkpoint", "model", "logs"]


class Artifact(Data, frozen=True):
    kind: Kind
    name: str
    step: int | None = None
    uri: str
    in_store: bool
    command: str
    """Fetches it from a shell."""
    download: str | None = None
    """The address of a tar file of it, if the server can reach it."""


def artifacts_of(backend: Backend, record: Record) -> list[Artifact]:
    """The model, the checkpoints from the newest, and the logs."""

    def artifact(kind: Kind, name: str, uri: str, step: int | None = None) -> Artifact:
        in_store = not uri.startswith(backend.locate(record.job.workspace, f"{workspace.RUNS}/{record.id}") + "/")
        program, verb, run, *where = record.command("download").strip("`").split()
        which = {"checkpoint": [f"--checkpoint={name}"], "logs": ["--logs"], "model": []}[kind]
        command = shlex.join([program, verb, run, _folder_name(record, name), *which, *where])
        return Artifact(kind=kind, name=name, step=step, uri=uri, in_store=in_store, command=command)

    model, logs = record.collection.model, record.collection.logs
    return [
        *([artifact("model", "model", model)] if model else []),
        *(artifact("checkpoint", saved.name, saved.uri, saved.step) for saved in record.checkpoints),
        *([artifact("logs", "logs", logs)] if logs else []),
    ]


class Tar:
    """The files that `mpiflow download` would fetch, in a tar file that is made as it is read.

    A damaged file ends it short of its `size`. Close it, since it may hold a helper pod.
    """

    def __init__(self, backend: Backend, record: Record, artifact: Artifact) -> None:
        checkpoint = artifact.uri if artifact.kind == "checkpoint" else None
        self._results, files, self._held = open_result(backend, record, checkpoint, artifact.kind == "logs")
        self.name = _folder_name(record, artifact.name)
        self._members = [(_header(self.name, file), file) for file in files]
        self._end = bytes(2 * tarfile.BLOCKSIZE)
        self.size = len(self._end) + sum(len(head) + file.size + len(_padding(file)) for head, file in self._members)

    def __iter__(self) -> Iterator[bytes]:
        for header, file in self._members:
            yield header
            digest = hashlib.sha256()
            for start in range(0, file.size, SPAN_BYTES):
                span = (start, min(start + SPAN_BYTES, file.size)) if file.size > SPAN_BYTES else None
                digest.update(data := retrying(partial(self._read, file, span)))
                yield data
            if not file.check or file.check.value != digest.hexdigest():
                raise Corrupt(f"{file.path} does not match its digest.")
            yield _padding(file)
        yield self._end

    def close(self) -> None:
        self._held.close()

    def _read(self, file: RemoteFile, span: Span | None) -> bytes:
        with self._results.read(file, span) as body:
            return b"".join(map(bytes, body.chunks))


def _folder_name(record: Record, name: str) -> str:
    return f"{record.id}-{name.replace('/', '-')}"


def _header(folder: str, file: RemoteFile) -> bytes:
    info = tarfile.TarInfo(f"{folder}/{file.path}")
    info.size, info.mode, info.mtime = file.size, 0o755 if file.executable else 0o644, int(time.time())
    return info.tobuf(tarfile.PAX_FORMAT)


def _padding(file: RemoteFile) -> bytes:
    return bytes(-file.size % tarfile.BLOCKSIZE)
