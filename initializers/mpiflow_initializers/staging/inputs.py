"""A workspace's inputs: immutable folders, named by their digest and shared between runs."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from mpiflow_initializers import files, manifest, workspace
from mpiflow_initializers.errors import Corrupt
from mpiflow_initializers.manifest import Entry, Manifest
from mpiflow_initializers.sources.base import RemoteFile
from mpiflow_initializers.staging.archive import Opener, require_unchanged
from mpiflow_initializers.staging.destination import Destination, FindCopy, LedgerEntry, read_ledger, write_ledger
from mpiflow_initializers.staging.stage import Request, staging_lock

_LEDGER = "files-v1.jsonl"


class Inputs:
    def __init__(self, root: Path, run: str) -> None:
        self._root, self._run = root, run
        self._lock = root / workspace.INPUTS_LOCK

    def fill(self, request: Request) -> Manifest:
        location, selection = request.location, request.selection
        address = str(location).rstrip("/")
        key = hashlib.sha256(json.dumps([address, selection.include, selection.exclude]).encode()).hexdigest()[:32]
        state = self._root / workspace.STAGING / key
        with staging_lock(str(location), state.with_suffix(".lock")):
            work = state / "work"
            files.refresh(work)  # Or the name could still lead to the input that another machine has made of it.
            files.make_folder(work / files.OURS)
            destination = Destination(work, self._copy_finder(read_ledger(state / _LEDGER)))
            result = request.fetch_all(destination, avoid=self._root)
            if not self.claim(result.digest) or self.damaged(result):
                destination.commit(result)
                self._publish(work, result)
            write_ledger(state / _LEDGER, destination.held)
            shutil.rmtree(work, ignore_errors=True)
        return result

    def add(self, content: Manifest, open_file: Opener) -> None:
        """Publish files whose digests are known, unless they are there."""
        state = self._root / workspace.STAGING / workspace.staged_input(content.digest).name
        with staging_lock(content.source, state.with_suffix(".lock")):
            if self.claim(content.digest) and not self.damaged(content):
                return
            shutil.rmtree(state, ignore_errors=True)
            for entry in content.files:
                with open_file(entry.path) as file:
                    files.write_atomic(state / entry.path, iter(partial(file.read, files.CHUNK), b""))
                require_unchanged(entry, manifest.sha256_of(state / entry.path))
                if entry.executable:
                    files.set_mode(state / entry.path, files.PROGRAM_MODE)
            manifest.write(state, content)
            self._publish(state, content)
            shutil.rmtree(state, ignore_errors=True)

    def claim(self, digest: str) -> Manifest | None:
        """The input's manifest, if it exists. Marks the input as used, so that pruning keeps it."""
        with files.locked(self._lock):
            if not self._folder(digest).is_dir():
                return None
            self._mark_used(digest)
        with suppress(Corrupt):
            found = manifest.read(self._folder(digest))
            return found if found and found.digest == digest else None
        return None

    def damaged(self, result: Manifest) -> list[str]:
        folder = self._folder(result.digest)
        written = (folder / manifest.PATH).stat().st_mtime_ns
        return [entry.path for entry in result.files if not _intact(folder / entry.path, entry, written)]

    def _folder(self, digest: str) -> Path:
        return self._root / workspace.staged_input(digest)

    def _mark_used(self, digest: str, by_run: bool = True) -> None:
        folder = self._folder(digest)
        marks = [folder / files.OURS / "used"]
        if self._run and by_run:
            marks.append(self._root / workspace.RUNS / self._run / "inputs" / folder.name)
        for mark in marks:
            files.make_folder(mark.parent)
            with files.opened(mark) as descriptor:
                os.utime(descriptor)

    def _copy_finder(self, last: dict[str, LedgerEntry]) -> FindCopy:
        """Unchanged files are reused from the input last staged from this source."""
        digest = Manifest(tuple(held.entry for held in last.values())).digest
        folder = self._folder(digest)
        with files.locked(self._lock):
            if not (folder / manifest.PATH).exists():
                return lambda _: None
            self._mark_used(digest, by_run=False)
            written = (folder / manifest.PATH).stat().st_mtime_ns

        def find_copy(file: RemoteFile) -> tuple[LedgerEntry, Path] | None:
            held, path = last.get(file.path), folder / file.path
            wanted = file.version, file.size, file.executable
            if held and file.version and (held.version, held.size, held.executable) == wanted:
                return (held, path) if _intact(path, held.entry, written) else None
            return None

        return find_copy

    def _publish(self, work: Path, result: Manifest) -> None:
        folder = self._folder(result.digest)
        with files.locked(self._lock):
            if not folder.exists():
                work.rename(folder)
                self._mark_used(result.digest)
                return
            self._mark_used(result.digest)
        # Runs may have the folder mounted, so it is repaired in place.
        for path in self.damaged(result) if self.claim(result.digest) else [entry.path for entry in result.files]:
            files.make_folder((folder / path).parent)
            (work / path).replace(folder / path)
        manifest.write(folder, result)


def _intact(path: Path, entry: Entry, written: int) -> bool:
    """Hashes only a file newer than the manifest. The ctime is no guide, as the kubelet reapplies fsGroup."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return status.st_size == entry.size and (status.st_mtime_ns <= written or manifest.sha256_of(path) == entry.sha256)
