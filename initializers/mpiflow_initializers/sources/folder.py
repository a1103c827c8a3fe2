"""A folder or a single file as a source."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mpiflow_initializers import files, manifest
from mpiflow_initializers.checksums import Checksum
from mpiflow_initializers.errors import MpiflowError, NotFound, SourceChanged
from mpiflow_initializers.sources.base import Body, FolderFilter, Listing, RemoteFile, Source, Span, apply_manifest


class FolderSource(Source):
    def __init__(self, root: Path, enter: FolderFilter) -> None:
        self._root, self._enter = root, enter

    def listing(self) -> Listing:
        root = self._root
        listing = Listing(str(root), [])
        try:
            if not root.exists():
                raise NotFound(f"{root} does not exist. Check the path, or start a URI with hf:// or s3://.")
            if not root.is_dir():
                _add(listing, root.name, str(root), root.stat())
                return listing
            for path, status in files.walk(root, self._is_wanted):
                _add(listing, path, f"{root}/{path}", status)
            return apply_manifest(listing, (root / manifest.PATH).read_bytes)
        except OSError as error:
            raise files.explain(error) from error

    def _is_wanted(self, path: str) -> bool:
        if path == "lost+found" and not os.access(self._root / path, os.R_OK):
            return False  # Every fresh volume has one, and only root may look inside.
        return path == files.OURS or self._enter(self._root, path)

    @contextmanager
    def read(self, file: RemoteFile, span: Span | None) -> Iterator[Body]:
        changed = SourceChanged(f"{file.key} changed while it was being copied.")
        try:
            descriptor = os.open(file.key, os.O_RDONLY)
        except FileNotFoundError:
            raise changed from None
        except OSError as error:
            raise files.explain(error) from error
        try:
            yield Body(files.read_span(descriptor, *(span or (0, file.size))))
            if files.stamp(os.fstat(descriptor)) != file.pin:
                raise changed
        finally:
            os.close(descriptor)

    def check(self, file: RemoteFile, exact: bool) -> Checksum | None:
        return None


def _add(listing: Listing, path: str, key: str, status: os.stat_result) -> None:
    if stat.S_ISREG(status.st_mode):
        stamp = files.stamp(status)
        version = f"{status.st_ino}-{stamp}"
        listing.files.append(
            RemoteFile(path, status.st_size, version, key, stamp, None, manifest.is_executable(status))
        )
    elif not files.is_ours(path):
        what = "a broken link" if stat.S_ISLNK(status.st_mode) else "not a regular file"
        listing.unusable[path] = MpiflowError(f"{key} is {what}. Remove it, or leave it out with `exclude`.")
