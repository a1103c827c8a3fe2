"""The folder being staged into. Files stay in .mpiflow/incoming until all are verified, and are then renamed."""

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from mpiflow_initializers import files, manifest
from mpiflow_initializers.checksums import Verifier
from mpiflow_initializers.errors import Obstructed
from mpiflow_initializers.manifest import Entry, Manifest
from mpiflow_initializers.progress import size_text
from mpiflow_initializers.sources.base import RemoteFile
from mpiflow_initializers.staging.download import JOURNAL, Downloaded

LEDGER = f"{files.OURS}/files-v1.jsonl"
_ARRIVALS = "arrived-v1.jsonl"


class LedgerEntry(NamedTuple):
    """A staged file, and the version of it that the source listed."""

    path: str
    size: int
    sha256: str
    checked: str
    executable: bool
    version: str
    stamp: str = ""
    """While the file still has this stamp, it need not be read again."""
    ours: bool = True
    """False for a file that was there already, with the right content. It is never replaced or removed."""

    @property
    def entry(self) -> Entry:
        return Entry(*self[:5])


FindCopy = Callable[[RemoteFile], tuple[LedgerEntry, Path] | None]
"""Finds a verified copy of a file elsewhere on the volume."""


def read_ledger(path: Path) -> dict[str, LedgerEntry]:
    return {line[0]: LedgerEntry(*line) for line in _lines(path, len(LedgerEntry._fields)) if files.is_plain(line[0])}


def write_ledger(path: Path, held: dict[str, LedgerEntry]) -> None:
    files.write_atomic(path, "".join(f"{json.dumps(line)}\n" for line in held.values()).encode())


def _lines(path: Path, fields: int) -> Iterator[list[Any]]:
    """Skips a line that a kill has truncated."""
    with suppress(FileNotFoundError), path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, TypeError):
                if len(values := json.loads(line)) == fields:
                    yield values


class Destination:
    """The caller holds a lock for as long as it uses this."""

    IN_THE_WAY = "Move it, `exclude` it, or stage into another folder."

    def __init__(self, root: Path, find_copy: FindCopy = lambda _: None) -> None:
        self.root, self._find_copy = root, find_copy
        self.held: dict[str, LedgerEntry] = {}
        self._incoming = root / files.OURS / "incoming"
        self._before = read_ledger(root / LEDGER)
        self._pending: dict[str, str | Path] = {}
        self._foreign: set[str] = set()
        if not (root / manifest.PATH).exists():
            self._mark_unfinished()

    def plan(self, wanted: list[RemoteFile]) -> list[RemoteFile]:
        """The files that must be fetched. Raises `Obstructed` now if they could not be put in place later."""
        self.held, self._pending, self._foreign = {}, {}, set()
        self._require_folders(wanted)
        missing = [file for file in wanted if not (self._keep(file) or self._reuse_copy(file))]
        if missing:
            missing = self._resume(missing)
            self._require_space(missing)
        return missing

    def scratch(self, file: RemoteFile) -> str:
        name = hashlib.sha256(f"{file.path}\0{file.version}\0{file.size}".encode(errors="surrogateescape"))
        return f"{self._incoming}/{name.hexdigest()[:32]}"

    @contextmanager
    def arrivals(self) -> Iterator[Callable[[RemoteFile, str, Downloaded], None]]:
        """Yields a thread-safe function that records a verified file at its scratch path."""
        files.make_folder(self._incoming)
        with files.opened(self._incoming / _ARRIVALS, os.O_APPEND) as journal:
            os.write(journal, b"\n")

            def report(file: RemoteFile, scratch: str, arrived: Downloaded) -> None:
                os.write(journal, f"{json.dumps([os.path.basename(scratch), *arrived])}\n".encode())
                self._accept(file, scratch, arrived)

            yield report

    def commit(self, result: Manifest) -> None:
        """Rename the files into place, remove ours that the source has dropped, and write the manifest."""
        path, data = self.root / manifest.PATH, result.to_bytes()
        if self._pending or self._before.keys() != self.held.keys():
            self._mark_unfinished()
            path.unlink(missing_ok=True)
            self._remove_dropped()
            write_ledger(self.root / LEDGER, self.held)
            self._move_in()
        if self._before != self.held:
            write_ledger(self.root / LEDGER, self.held)
        if not path.exists() or path.read_bytes() != data:
            files.write_atomic(path, data)
        (self.root / manifest.UNFINISHED).unlink(missing_ok=True)
        shutil.rmtree(self._incoming, ignore_errors=True)

    def _mark_unfinished(self) -> None:
        with files.opened(self.root / manifest.UNFINISHED) as marker:
            files.write_at(marker, b'{"version": %d}\n' % manifest.VERSION, 0)

    def _keep(self, file: RemoteFile) -> bool:
        path = f"{self.root}/{file.path}"
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        ours = self._is_ours(file.path)
        if stat.S_ISDIR(status.st_mode) and all(self._is_ours(f"{file.path}/{p}") for p, _ in files.walk(Path(path))):
            return False
        if not stat.S_ISREG(status.st_mode) or (not ours and status.st_size != file.size >= 0):
            raise self._conflict(file.path)
        if held := self._match_existing(file, path, status):
            if ours and held.executable != manifest.is_executable(status):
                files.set_mode(path, _mode(held))
            self.held[file.path] = held._replace(ours=ours)
            return True
        if not ours:
            self._foreign.add(file.path)
        return False

    def _match_existing(self, file: RemoteFile, path: str, status: os.stat_result) -> LedgerEntry | None:
        """The file that is in place, if it is the version wanted."""
        if (size := status.st_size) != file.size:
            return None
        before, stamp = self._before.get(file.path), files.stamp(status)
        if before and file.version and before.version == file.version:
            intact = before.stamp == stamp or manifest.sha256_of(path) == before.sha256
            return before._replace(stamp=stamp, executable=file.executable) if intact else None
        if file.check is None:
            return None
        verifier = Verifier(file.check, size)
        with open(path, "rb", buffering=0) as stream:
            for chunk in files.read_span(stream.fileno(), 0, size):
                verifier.update(chunk)
        found = LedgerEntry(file.path, size, verifier.sha256, file.check.name, file.executable, file.version, stamp)
        return found if verifier.matches else None

    def _reuse_copy(self, file: RemoteFile) -> bool:
        if found := self._find_copy(file):
            self.held[file.path], self._pending[file.path] = found[0]._replace(stamp=""), found[1]
        return found is not None

    def _resume(self, missing: list[RemoteFile]) -> list[RemoteFile]:
        """Reuse what an earlier try fetched, and delete what it fetched of other versions."""
        if not self._incoming.is_dir():
            return missing
        arrived = {line[0]: Downloaded(*line[1:]) for line in _lines(self._incoming / _ARRIVALS, 4)}
        useful = {os.path.basename(self.scratch(file)) for file in missing if file.version}
        for name in os.listdir(self._incoming):
            if name.removesuffix(JOURNAL) not in useful and name != _ARRIVALS:
                (self._incoming / name).unlink()
        for file in missing:
            scratch = self.scratch(file)
            with suppress(FileNotFoundError):
                if (found := arrived.get(os.path.basename(scratch))) and manifest.sha256_of(scratch) == found.sha256:
                    self._accept(file, scratch, found)
        return [file for file in missing if file.path not in self.held]

    def _accept(self, file: RemoteFile, scratch: str, arrived: Downloaded) -> None:
        held = LedgerEntry(file.path, *arrived, file.executable, file.version)
        if file.path not in self._foreign:
            self._pending[file.path] = scratch
        elif manifest.sha256_of(self.root / file.path) == arrived.sha256:
            held = held._replace(ours=False, stamp=files.stamp((self.root / file.path).stat()))
        else:
            raise self._conflict(file.path)
        self.held[file.path] = held

    def _is_ours(self, path: str) -> bool:
        return path in self._before and self._before[path].ours

    def _require_folders(self, wanted: list[RemoteFile]) -> None:
        """A link in place of a folder could lead outside the destination."""
        for folder in folders_of(file.path for file in wanted):
            with suppress(FileNotFoundError, NotADirectoryError):
                mode = os.lstat(f"{self.root}/{folder}").st_mode
                if not (stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and self._is_ours(folder))):
                    raise self._conflict(folder)

    def _require_space(self, missing: list[RemoteFile]) -> None:
        volume = os.statvfs(self.root)
        block, free = min(volume.f_frsize, 4096) or 1, volume.f_bavail * volume.f_frsize
        needed = sum(-(-file.size // block) * block for file in missing)
        if volume.f_blocks and needed > free:
            for file in missing:
                with suppress(FileNotFoundError):
                    needed -= os.stat(self.scratch(file)).st_blocks * 512
            if needed > free:
                raise Obstructed(
                    f"Not enough disk space: {size_text(needed)} more is needed, and the volume of {self.root} has "
                    f"{size_text(free)} free. Free some (`mpiflow prune`), enlarge the volume, or `include` less."
                )
        if volume.f_files and len(missing) > volume.f_favail:
            raise Obstructed(
                f"The volume of {self.root} has room for {volume.f_favail:,} more files, and {len(missing):,} are "
                "needed. Free some (`mpiflow prune`), or use a volume with more inodes."
            )

    def _remove_dropped(self) -> None:
        """Keeps a file that somebody has edited since it was staged."""
        for held in self._before.values():
            if held.ours and held.path not in self.held:
                path = self.root / held.path
                with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                    if path.parent.resolve() != self.root.resolve() / os.path.dirname(held.path) or path.is_symlink():
                        continue
                    if files.stamp(path.stat()) == held.stamp or manifest.sha256_of(path) == held.sha256:
                        path.unlink()
                        files.remove_empty_parents(path, self.root)

    def _move_in(self) -> None:
        for folder in sorted(folders_of(self._pending)):
            files.make_folder(self.root / folder)
        for path, origin in self._pending.items():
            target, held = f"{self.root}/{path}", self.held[path]
            if isinstance(origin, Path):
                origin = self._link_or_copy(origin, held)
            elif held.executable:
                files.set_mode(origin, _mode(held))
            try:
                os.replace(origin, target)
            except IsADirectoryError:
                os.rmdir(target)
                os.replace(origin, target)
            self.held[path] = held._replace(stamp=files.stamp(os.stat(target)))

    def _link_or_copy(self, original: Path, held: LedgerEntry) -> str:
        """Hard-link an existing copy of a file, or copy it if the volume has no hard links."""
        link = self.root / files.OURS / "borrowed"
        link.unlink(missing_ok=True)
        try:
            link.hardlink_to(original)
        except OSError:
            shutil.copyfile(original, link)
            files.set_mode(link, _mode(held))
        return str(link)

    def _conflict(self, path: str) -> Obstructed:
        return Obstructed(
            f"{self.root / path} is in the way: mpiflow did not write it, and will not replace it. {self.IN_THE_WAY}"
        )


def folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder that these relative paths lie in."""
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return found


def _mode(held: LedgerEntry) -> int:
    return files.PROGRAM_MODE if held.executable else files.FILE_MODE
