"""Publish a folder to a store: an intent record first, then the files, and the manifest last."""

import json
import os
import stat
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mpiflow_initializers import manifest
from mpiflow_initializers.errors import BadInput, Corrupt, MpiflowError, SourceChanged
from mpiflow_initializers.files import SMALL, is_ours, is_plain
from mpiflow_initializers.manifest import Entry, Manifest
from mpiflow_initializers.progress import Progress
from mpiflow_initializers.stores import ABSENT, Changed, Store
from mpiflow_initializers.stores.base import Upload, UploadResult
from mpiflow_initializers.thread_pool import ThreadPool

_MIN_PART_SIZE = 5 * 1024 * 1024


class AlreadyPublished(MpiflowError):
    """The destination holds other content, and nothing published is overwritten."""

    code = "already-published"


class Published(NamedTuple):
    manifest: Manifest
    bytes_transferred: int


class _LocalFile(NamedTuple):
    path: Path
    size: int
    executable: bool
    identity: tuple[int, int, int]


def published(store: Store) -> Manifest | None:
    blob = store.read(manifest.PATH)
    return Manifest.from_bytes(blob.data, f"{store.uri}/{manifest.PATH}") if blob else None


def unfinished(store: Store) -> bool:
    """Whether an upload or a removal began here and has not ended."""
    return store.read(manifest.UNFINISHED) is not None and store.read(manifest.PATH) is None


def publish(
    folder: Path,
    store: Store,
    *,
    files: Iterable[str] | Mapping[str, Path] | None = None,
    extra: dict[str, Any] | None = None,
    veto: Callable[[Manifest], None] | None = None,
    replace: bool = False,
    source: str = "",
    executable: Container[str] | None = None,
) -> Published:
    """Upload `files` (by default, all) of `folder`. Calling it again resumes the upload.

    `veto` is called just before the manifest is written, and stops that by raising. Raises `SourceChanged` if a file
    changes meanwhile, and `AlreadyPublished` if other content is there, unless `replace`.
    `executable` names the executable files, where the folder's own modes cannot be trusted.
    """
    local = _stat_files(folder, files)
    store.check_names(local)
    try:
        with store.lock():
            before = published(store)
            if before and not replace:
                if _matches(before, local):
                    return Published(before, 0)
                raise _already_published(store)
            entries, transferred = _upload(local, store, before, folder)
            if executable is not None:
                entries = tuple(entry._replace(executable=entry.path in executable) for entry in entries)
            result = Manifest(entries, source, extra or {})
            _require_unchanged(local)
            if veto:
                veto(result)
            return Published(_commit(store, result), transferred)
    except (FileNotFoundError, Corrupt):
        _require_unchanged(local)
        raise


def unpublish(store: Store) -> None:
    """Remove a published or half-uploaded folder, but only the files that we wrote. Calling it again resumes."""
    if store.read(manifest.PATH) is None and store.read(manifest.UNFINISHED) is None:
        return
    with store.lock():
        ours = _read_intent(store) | _sizes(published(store))
        _write_intent(store, ours)
        store.delete([manifest.PATH])
        store.abort_uploads(_large(ours))
        store.delete(ours)
        store.delete([manifest.UNFINISHED])


def _stat_files(folder: Path, chosen: Iterable[str] | Mapping[str, Path] | None) -> dict[str, _LocalFile]:
    if not isinstance(chosen, Mapping):
        chosen = {name: folder / name for name in (manifest.paths_in(folder) if chosen is None else chosen)}
    if not chosen:
        raise MpiflowError(f"{folder} holds no files, so there is nothing to upload.")
    if bad := [name for name in chosen if not is_plain(name) or is_ours(name)]:
        raise BadInput(f"{bad[0]!r} cannot be the name of an uploaded file.")
    return {name: _stat(path) for name, path in chosen.items()}


def _stat(path: Path) -> _LocalFile:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        raise SourceChanged(f"{path} is gone, or is a broken link, so nothing was published.") from None
    if not stat.S_ISREG(status.st_mode):
        raise MpiflowError(f"{path} is not a regular file, so it cannot be uploaded. Move it elsewhere.")
    identity = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return _LocalFile(path, status.st_size, manifest.is_executable(status), identity)


def _require_unchanged(local: dict[str, _LocalFile]) -> None:
    for file in local.values():
        if _stat(file.path) != file:
            raise SourceChanged(f"{file.path} changed during the upload, so nothing was published.")


def _matches(before: Manifest, local: dict[str, _LocalFile]) -> bool:
    if _sizes(before) != {name: file.size for name, file in local.items()}:
        return False
    hashed = ThreadPool().each(lambda e: manifest.sha256_of(local[e.path].path) == e.sha256, before.files, threads=4)
    return all(hashed)


def _upload(
    local: dict[str, _LocalFile], store: Store, before: Manifest | None, folder: Path
) -> tuple[tuple[Entry, ...], int]:
    ours = _read_intent(store) | _sizes(before)
    existing = {item.path: item for item in store.list()}
    if before is None and manifest.PATH in existing:  # Another publisher has just finished: its files are not ours.
        ours = {}
    intent = _write_intent(store, ours | {n: f.size for n, f in local.items() if n in ours or n not in existing})
    if before:
        store.delete([manifest.PATH])
    uploads = [Upload(n, f.path, f.size, f.executable, existing.get(n), n in ours) for n, f in local.items()]
    with Progress(f"Uploading {folder.name}", sum(upload.size for upload in uploads)) as progress:
        sent = _send_all(uploads, store, progress)
    current = store.read(manifest.UNFINISHED)
    if current is None or current.data != intent:
        _require_untouched(store, sent)
    else:
        store.abort_uploads(_large(ours))
        store.delete(name for name in ours if name not in local)
    entries = (Entry(n, f.size, sent[n].sha256, sent[n].checked, f.executable) for n, f in local.items())
    return tuple(entries), progress.transferred


def _send_all(uploads: list[Upload], store: Store, progress: Progress) -> dict[str, UploadResult]:
    pool = ThreadPool()

    def send(upload: Upload) -> tuple[str, UploadResult]:
        return upload.name, store.upload(upload, pool, progress)

    sent = store.upload_many(uploads, progress)
    left = [upload for upload in uploads if upload.name not in sent]
    sent.update(pool.each(send, [upload for upload in left if upload.size <= SMALL], threads=32))
    sent.update(pool.each(send, [upload for upload in left if upload.size > SMALL], threads=8))
    return sent


def _require_untouched(store: Store, sent: dict[str, UploadResult]) -> None:
    """Another publisher has written here. That is harmless only if it changed none of these files."""
    versions = {item.path: item.version for item in store.list()}
    if any(versions.get(name) != file.version for name, file in sent.items()):
        raise Changed(f"Another process is writing to {store.uri}. Run again once it has ended.")


def _commit(store: Store, result: Manifest) -> Manifest:
    try:
        store.put(manifest.PATH, result.to_bytes(), expect=ABSENT)
    except Changed:
        winner = published(store)
        if winner is None or winner.digest != result.digest:
            raise _already_published(store) from None
        result = winner
    with suppress(MpiflowError):  # Credentials that may not delete can still publish: the manifest outranks the intent.
        store.delete([manifest.UNFINISHED])
    return result


def _already_published(store: Store) -> AlreadyPublished:
    return AlreadyPublished(f"{store.uri} already holds other content, which is never overwritten. Choose a new name.")


def _sizes(of: Manifest | None) -> dict[str, int]:
    return {entry.path: entry.size for entry in of.files} if of else {}


def _large(sizes: dict[str, int]) -> list[str]:
    return [name for name, size in sizes.items() if size > _MIN_PART_SIZE]


def _write_intent(store: Store, sizes: dict[str, int]) -> bytes:
    """Record which names are ours to overwrite and remove, so that another process can finish or undo the work."""
    data = json.dumps({"version": manifest.VERSION, "writer": os.urandom(8).hex(), "files": sizes}).encode()
    store.put(manifest.UNFINISHED, data)
    return data


def _read_intent(store: Store) -> dict[str, int]:
    blob = store.read(manifest.UNFINISHED)
    try:
        listed = json.loads(blob.data)["files"] if blob else {}
        return {name: int(size) for name, size in listed.items() if is_plain(name)}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}
