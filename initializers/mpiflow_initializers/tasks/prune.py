"""The `prune` operation: deletes expired runs, checkpoints that are safe in a store, and unused inputs.

The caller says which runs have ended. A run that it has no record of counts as live until its folder has long been
unchanged. Everything is moved to a trash folder before it is deleted, so nothing is left half deleted in place.
"""

import json
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from mpiflow_initializers import files, workspace
from mpiflow_initializers.checkpoints.stored_copies import StoredCopies
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.tasks.spec import Task
from mpiflow_initializers.workspace import HASHED_NAME

DAY = 24 * 3600

_INCARNATION = re.compile(r"\d{8}T\d{6}\.\d{6}")
_INPUT_NAME = re.compile(r"sha256-[0-9a-f]{64}")
_MAX_NOTES = 8
_NOTE_BYTES = 220


@dataclass(frozen=True)
class Request:
    """The arguments of the `prune` operation. Each run that has a record is in one of the first three."""

    untouched: list[str] = field(default_factory=list)
    ended: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The incarnation and number of each one's last attempt. A later attempt on the volume means it was retried."""
    expired: dict[str, tuple[str, int]] = field(default_factory=dict)
    done_with_inputs: list[str] = field(default_factory=list)
    """The runs that succeeded. One that failed may be tried again, on the same data."""
    wanted_inputs: list[str] = field(default_factory=list)
    """The digests that live runs name, and may not have staged yet."""
    older_than: float = 0
    uncollected: bool = False
    """Remove an expired run even if its model or its checkpoints are nowhere else."""
    shared_too: bool = True
    """Also look at inputs, and at runs that have no record."""
    dry_run: bool = False


def run_task(task: Task) -> dict[str, Any]:
    """Returns counts, `bytes`, a few `notes`, and in `gone` a 1 or a 0 for each expired run, in order of name."""
    return _Pruner(Path(task.workspace), Request(**task.arguments), Credentials.for_task(task)).prune()


class _Pruner:
    def __init__(self, root: Path, request: Request, credentials: Credentials) -> None:
        self._root, self._request, self._credentials = root, request, credentials
        self._trash = root / files.OURS / "trash"
        self._counts = dict.fromkeys(("runs", "checkpoints", "inputs", "bytes"), 0)
        self._notes: list[str] = []
        self._gone: set[str] = set()

    def prune(self) -> dict[str, Any]:
        for folder in _children(self._root / workspace.RUNS):
            try:
                self._prune_run(folder)
            except BlockingIOError:
                self._notes.append(f"Kept {folder.name}: its checkpoints are being transferred.")
            except (MpiflowError, OSError) as error:
                self._notes.append(f"Kept {folder.name}: {error}")
        for shared in (self._root / workspace.INPUTS, self._root / workspace.PACKAGES):
            if self._request.shared_too and shared.is_dir():
                self._prune_inputs(shared)
                self._prune_downloads(shared)
        if not self._request.dry_run:
            self._empty_trash()
        runs, expired = self._root / workspace.RUNS, sorted(self._request.expired)
        gone = "".join(str(int(run in self._gone or not (runs / run).exists())) for run in expired)
        notes = [_shorten(note) for note in self._notes[:_MAX_NOTES]]
        more = [f"And {len(self._notes) - len(notes)} more."] if len(self._notes) > len(notes) else []
        return {**self._counts, "gone": gone, "notes": notes + more}

    def _prune_run(self, folder: Path) -> None:
        request, run = self._request, folder.name
        last_attempt = request.expired.get(run, request.ended.get(run))
        if last_attempt is None and (run in request.untouched or not self._is_orphaned(folder)):
            return
        volume = Volume(self._root / workspace.checkpoints(run))
        with files.locked(volume.journal.lock, wait=False):
            attempts = (path for path in folder.glob("attempts/*/*") if path.name.isdecimal())
            if last_attempt and any((path.parent.name, int(path.name)) > tuple(last_attempt) for path in attempts):
                return
            expired = run not in request.ended
            copies = (
                None if expired and request.uncollected else StoredCopies(self._root, run, volume, self._credentials)
            )
            if copies is None or (expired and copies.hold_everything()):
                self._remove(folder, "runs")
                self._gone.add(run)
                return
            if expired:
                self._notes.append(f"Kept {run}: its results are in no store. Collect them, or pass --uncollected.")
            for path in copies.safe_parts:
                self._remove(volume.folder / path, "checkpoints")

    def _is_orphaned(self, folder: Path) -> bool:
        """The folder of a run whose record was deleted."""
        if not (self._request.shared_too and _is_a_runs(folder)):
            return False
        idle = min(_idle_seconds(path) for path in _children(folder) if path.name != "state")  # Our own lock is there.
        return idle > max(self._request.older_than, DAY)

    def _prune_inputs(self, inputs: Path) -> None:
        request = self._request
        with files.locked(inputs / workspace.INPUTS_LOCK.name):
            done = self._gone.union(request.done_with_inputs)
            users = [folder for folder in _children(self._root / workspace.RUNS) if folder.name not in done]
            used = {mark.name for folder in users for mark in _children(folder / "inputs")}
            used |= {workspace.staged_input(digest).name for digest in request.wanted_inputs}
            for folder in _children(inputs):
                if _INPUT_NAME.fullmatch(folder.name) and folder.name not in used and self._is_stale(folder):
                    self._remove(folder, "inputs")

    def _is_stale(self, folder: Path) -> bool:
        """One pipeline step may have staged it for the next, which has no run yet."""
        return _idle_seconds(folder / files.OURS) >= min(self._request.older_than, DAY)

    def _prune_downloads(self, inputs: Path) -> None:
        """Abandoned downloads, and the sources' ledgers."""
        for folder in _children(inputs / workspace.STAGING.name):
            if folder.is_dir() and _idle_seconds(folder) >= self._request.older_than:
                with suppress(BlockingIOError), files.locked(folder.with_name(f"{folder.name}.lock"), wait=False):
                    self._remove(folder, None)

    def _remove(self, path: Path, kind: str | None) -> None:
        size = sum(status.st_size for status in _statuses(path) if stat.S_ISREG(status.st_mode))
        if not self._request.dry_run:
            files.make_folder(self._trash)
            try:
                path.rename(self._trash / os.urandom(8).hex())
            except FileNotFoundError:
                return
        self._counts["bytes"] += size
        if kind:
            self._counts[kind] += 1

    def _empty_trash(self) -> None:
        for path in _children(self._trash):
            try:
                _delete(path)
            except FileNotFoundError:
                continue
            except OSError as error:
                self._notes.append(f"Cannot delete all of {path}: {files.explain(error)}")


def _is_a_runs(folder: Path) -> bool:
    """A workspace may hold other people's folders too, so the name or the content must be such as only we make."""
    attempts, inputs = folder / "attempts", folder / "inputs"
    if HASHED_NAME.fullmatch(folder.name):
        return attempts.is_dir() or inputs.is_dir()
    launched = any(_INCARNATION.fullmatch(path.name) for path in _children(attempts))
    return launched or any(_INPUT_NAME.fullmatch(mark.name) and mark.is_file() for mark in _children(inputs))


def _shorten(note: str) -> str:
    """Cut by its length as JSON, where a character takes up to 12 bytes. A file's name may not be valid UTF-8."""
    text = note.encode(errors="backslashreplace").decode()[:_NOTE_BYTES]
    while len(json.dumps(text)) > _NOTE_BYTES + 2:
        text = text[:-1]
    return text


def _delete(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        return path.unlink()
    for folder, _, _ in os.walk(path):  # Training code may have made its folders read-only.
        files.set_mode(folder, files.PROGRAM_MODE)
    return shutil.rmtree(path)


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _statuses(path: Path) -> Iterator[os.stat_result]:
    """Of a path and all below it. Links are not followed, since what they point at is not being removed."""
    below = (os.path.join(folder, name) for folder, inner, names in os.walk(path) for name in (*inner, *names))
    for file in chain([str(path)], below):
        with suppress(FileNotFoundError):
            yield os.lstat(file)


def _idle_seconds(path: Path) -> float:
    return time.time() - max((status.st_mtime for status in _statuses(path)), default=0)
