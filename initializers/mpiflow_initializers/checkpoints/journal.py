"""The journal of a folder of checkpoints: when each part was seen finished, its digests, and where it is stored."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mpiflow_initializers import files, workspace
from mpiflow_initializers.checkpoints.saves.save import Facts, FileStats
from mpiflow_initializers.checkpoints.scan.file_formats import read_json
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import note

VERSION = 2
"""Version 1 kept its entries in `seals/`, under their names and with no `facts`."""


@dataclass(frozen=True)
class Entry:
    """A part as it was when it was seen finished."""

    stats: FileStats
    commit: str = ""
    facts: Facts | None = None
    digests: Manifest | None = None
    published: str | None = None
    given_up: bool = False
    """`keep` gave it up, so it is not uploaded."""


@dataclass(frozen=True)
class Start:
    """The last start of the ranks. Any part that is not in the journal is taken to be theirs."""

    time: int = 0
    world_size: int | None = None
    resumed: bool = False
    resumed_step: int | None = None
    resumed_time: int = 0


class Journal:
    """A run's journal is beside its checkpoints' folder, so that training code finds only its own files in there.

    Each entry is a separate file, since processes on several machines write here without a lock.
    """

    def __init__(self, folder: Path) -> None:
        folder = folder.absolute()
        self.of_a_run = folder.parts[-3:] == workspace.checkpoints(folder.parent.name).parts
        self.path = folder.parent / "state" if self.of_a_run else folder / files.OURS
        self.aside = self.path / "set-aside"
        self.incoming = self.path / "arriving"
        self.lock = self.path / "transfer.lock"
        self._unwritten: dict[str, dict[str, Any]] = {}
        self._parsed: dict[str, tuple[object, str, Entry | None]] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lets one process transfer at a time. Without locks, the store still lets only one publisher win."""
        with ExitStack() as stack:
            with suppress(OSError, MpiflowError):
                waiting = "Waiting for another process that is transferring these checkpoints"
                stack.enter_context(files.locked(self.lock, on_wait=lambda: note(waiting)))
            yield

    def entries(self) -> dict[str, Entry]:
        """By the part's path. Entries of deleted parts stay, as evidence of their series' shape."""
        versions: dict[str, object] = {}
        for folder in ("seals", "journal"):
            for name, status in files.walk(self.path / folder):
                versions[f"{folder}/{name}"] = status.st_ino, status.st_mtime_ns
        versions |= {name: each for name, each in self._unwritten.items() if name.startswith("journal/")}
        for name, version in versions.items():
            if self._parsed.get(name, (None,))[0] != version:
                document = self.read(name)
                self._parsed[name] = version, document.get("path", name.partition("/")[2]), _entry(document)
        return {path: entry for _, path, entry in map(self._parsed.__getitem__, versions) if entry}

    def record(self, path: str, entry: Entry) -> None:
        self.write(_file_of(path), {"path": path, **_document(entry)})

    def forget(self, path: str) -> None:
        self._unwritten.pop(_file_of(path), None)
        for name in (_file_of(path), f"seals/{path}"):
            with suppress(OSError):
                (self.path / name).unlink()

    def model(self) -> Entry | None:
        return _entry(self.read("output.json"))

    def record_model(self, entry: Entry) -> None:
        self.write("output.json", _document(entry))

    def start(self) -> Start:
        document = self.read("start.json")
        return Start(**{name: document[name] for name in Start.__annotations__ if name in document})

    def record_start(self, start: Start) -> None:
        self.write("start.json", vars(start))

    def read(self, name: str) -> dict[str, Any]:
        found = self._unwritten.get(name) or read_json(self.path / name)
        return found if isinstance(found, dict) and found.get("version") in (1, VERSION) else {}

    def write(self, name: str, content: dict[str, Any]) -> None:
        """Kept in memory if the volume is full or read-only, which must not stop an upload."""
        self._unwritten[name] = content = {"version": VERSION, **content}
        with suppress(OSError):
            files.write_atomic(self.path / name, json.dumps(content).encode())
            del self._unwritten[name]


def _file_of(path: str) -> str:
    return f"journal/{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}.json"


def _document(entry: Entry) -> dict[str, Any]:
    return {
        "stamps": entry.stats,
        "commit": entry.commit,
        "facts": asdict(entry.facts) if entry.facts else None,
        "manifest": entry.digests.to_bytes().decode() if entry.digests else None,
        "published": entry.published,
        "dropped": entry.given_up,
    }


def _entry(document: dict[str, Any]) -> Entry | None:
    try:
        stats = {file: (size, time) for file, (size, time) in document["stamps"].items()}
        facts = Facts.from_json(document["facts"]) if document.get("facts") else None
        digests = Manifest.from_bytes(document["manifest"].encode()) if document["manifest"] else None
        return Entry(stats, document["commit"], facts, digests, document["published"], document["dropped"])
    except (LookupError, TypeError, ValueError, AttributeError, MpiflowError):
        return None
