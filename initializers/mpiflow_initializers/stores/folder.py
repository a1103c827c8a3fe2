"""A folder as a store."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from mpiflow_initializers import files, manifest
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.progress import Progress
from mpiflow_initializers.stores.base import ABSENT, Blob, Changed, Item, Upload, UploadResult, overwrite_error
from mpiflow_initializers.thread_pool import ThreadPool


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._partial = root / files.OURS / "uploading"

    @property
    def uri(self) -> str:
        return str(self.root)

    def child(self, name: str) -> "FolderStore":
        return FolderStore(self._path(name.strip("/")))

    def folders(self) -> list[str]:
        if not self.root.is_dir():
            return []
        return sorted(path.name for path in self.root.iterdir() if path.is_dir() and path.name != files.OURS)

    def list(self) -> Iterator[Item]:
        for path, status in files.walk(self.root):
            yield Item(path, status.st_size, files.stamp(status), status.st_mtime)

    def check_names(self, names: Iterable[str]) -> None:
        """A folder accepts any file name."""

    def read(self, name: str) -> Blob | None:
        try:
            data = self._path(name).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        return Blob(data, hashlib.sha256(data).hexdigest())

    def put(self, name: str, data: bytes, expect: str | None = None) -> str:
        path = self._path(name)
        if expect is None:
            files.write_atomic(path, data)
        else:
            with _temporary_lock(path.with_name(f".{path.name}.lock")):
                current = self.read(name)
                if (current.version if current else ABSENT) != expect:
                    raise Changed(f"{path} was changed by another writer.")
                files.write_atomic(path, data)
        return hashlib.sha256(data).hexdigest()

    def enforces_conditions(self) -> bool:
        return True

    def delete(self, names: Iterable[str]) -> None:
        for path in map(self._path, names):
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()
            files.remove_empty_parents(path, self.root.parent)

    def upload(self, upload: Upload, pool: ThreadPool, progress: Progress) -> UploadResult:
        target = self._path(upload.name)
        if upload.existing and upload.existing.size == upload.size:
            sha256 = manifest.sha256_of(upload.path)
            if sha256 == manifest.sha256_of(target):
                progress.kept(upload.size)
                return UploadResult(sha256, "sha256", upload.existing.version)
        if upload.existing and not upload.ours:
            raise overwrite_error(str(target))
        partial = self._partial / hashlib.sha256(os.fsencode(upload.name)).hexdigest()
        files.make_folder(partial.parent)
        sha256 = _copy(upload, partial, pool, progress)
        files.make_folder(target.parent)
        partial.replace(target)
        return UploadResult(sha256, "sha256", files.stamp(target.stat()))

    def upload_many(self, uploads: Sequence[Upload], progress: Progress) -> dict[str, UploadResult]:
        return {}

    def abort_uploads(self, names: Sequence[str]) -> None:
        shutil.rmtree(self._partial, ignore_errors=True)

    @contextmanager
    def lock(self) -> Iterator[None]:
        lock = self.root / files.OURS / "upload.lock"
        with _temporary_lock(lock):
            yield
        files.remove_empty_parents(lock, self.root.parent)

    def _path(self, name: str) -> Path:
        if not files.is_plain(name):
            raise BadInput(f"{name!r} is not a name inside {self.root}.")
        return self.root / name


@contextmanager
def _temporary_lock(path: Path) -> Iterator[None]:
    """A lock that leaves no file behind."""
    with files.locked(path):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def _copy(upload: Upload, partial: Path, pool: ThreadPool, progress: Progress) -> str:
    """Write only the chunks that differ from what an earlier try left."""
    digest, offset = hashlib.sha256(), 0
    mode = files.PROGRAM_MODE if upload.executable else files.FILE_MODE
    with upload.path.open("rb", buffering=0) as source, files.opened(partial, mode=mode) as target:
        partial_size = os.fstat(target).st_size
        for chunk in files.read_span(source.fileno(), 0, upload.size):
            pool.check()
            digest.update(chunk)
            if offset < partial_size and os.pread(target, len(chunk), offset) == chunk:
                progress.kept(len(chunk))
            else:
                files.write_at(target, chunk, offset)
                progress.moved(len(chunk))
            offset += len(chunk)
        os.ftruncate(target, offset)
        os.fsync(target)
    return digest.hexdigest()
