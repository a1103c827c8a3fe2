"""What we remember about a folder of checkpoints. Losing it costs time, never a checkpoint."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpiflow_initializers import files, workspace
from mpiflow_initializers.checkpoints.formats import read_json
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import note

VERSION = 1

Stamps = dict[str, tuple[int, int]]
"""Each file's size and time of last change, which show whether a checkpoint was touched."""


@dataclass(frozen=True)
class Seal:
    """A checkpoint as it was when it was found complete. `manifest` and `published` come with its upload."""

    stamps: Stamps
    commit: str
    manifest: Manifest | None = None
    published: str | None = None
    dropped: bool = False
    """Retention has no place for it in the store."""


class State:
    """A run's state lies beside its checkpoints, so that training code finds only its own files among them."""

    def __init__(self, folder: Path) -> None:
        folder = folder.absolute()
        self.of_a_run = folder.parts[-3:] == workspace.checkpoints(folder.parent.name).parts
        self.path = folder.parent / "state" if self.of_a_run else folder / files.OURS
        self.aside = self.path / "set-aside"
        self.arriving = self.path / "arriving"
        self.lock = self.path / "transfer.lock"
        self._unwritten: dict[str, Any] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One process transfers at a time. Where no lock can be had, publishing still lets only one of them win."""
        with ExitStack() as stack:
            with suppress(OSError, MpiflowError):
                waiting = "Waiting for another process that is transferring these checkpoints"
                stack.enter_context(files.locked(self.lock, on_wait=lambda: note(waiting)))
            yield

    def seal(self, name: str) -> Seal | None:
        return self._read_seal(f"seals/{name}")

    def set_seal(self, name: str, seal: Seal) -> None:
        self._write_seal(f"seals/{name}", seal)

    def output_seal(self) -> Seal | None:
        return self._read_seal("output.json")

    def set_output_seal(self, seal: Seal) -> None:
        self._write_seal("output.json", seal)

    def drop_seal(self, name: str) -> None:
        self._unwritten.pop(f"seals/{name}", None)
        (self.path / "seals" / name).unlink(missing_ok=True)

    def world_size(self) -> int | None:
        """The number of ranks at the last start: they wrote whatever has no seal."""
        size = self._read("start.json").get("world_size")
        return size if isinstance(size, int) else None

    def set_world_size(self, world_size: int | None) -> None:
        self._write("start.json", {"world_size": world_size})

    def _read_seal(self, name: str) -> Seal | None:
        try:
            found = self._read(name)
            stamps = {file: (size, time) for file, (size, time) in found["stamps"].items()}
            digests = Manifest.from_bytes(found["manifest"].encode()) if found["manifest"] else None
            return Seal(stamps, found["commit"], digests, found["published"], found["dropped"])
        except (LookupError, TypeError, ValueError, AttributeError, MpiflowError):
            return None

    def _write_seal(self, name: str, seal: Seal) -> None:
        self._write(name, vars(seal) | {"manifest": seal.manifest.to_bytes().decode() if seal.manifest else None})

    def _read(self, name: str) -> dict[str, Any]:
        found = self._unwritten.get(name) or read_json(self.path / name)
        return found if isinstance(found, dict) and found.get("version") == VERSION else {}

    def _write(self, name: str, content: dict[str, Any]) -> None:
        """A full or read-only volume must not stop its checkpoints from being saved elsewhere."""
        self._unwritten[name] = content = {"version": VERSION, **content}
        with suppress(OSError):
            files.write_atomic(self.path / name, json.dumps(content).encode())
            del self._unwritten[name]
