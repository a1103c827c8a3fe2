"""The manifest: which files make up a staged input, a checkpoint or a model. It is always written last."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mpiflow_initializers import files
from mpiflow_initializers.errors import BadInput, Corrupt, MpiflowError
from mpiflow_initializers.thread_pool import ThreadPool

VERSION = 1
PATH = f"{files.OURS}/manifest.json"
UNFINISHED = f"{files.OURS}/unfinished.json"
"""Present from before the first file is written until the manifest is."""

_SHA256 = re.compile(r"[0-9a-f]{64}")


class Entry(NamedTuple):
    """One file. `checked` names the digest that the transfer was checked against, or `size` if there was none."""

    path: str
    size: int
    sha256: str
    checked: str = "sha256"
    executable: bool = False


@dataclass(frozen=True)
class Manifest:
    files: tuple[Entry, ...]
    source: str = ""
    extra: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "files", tuple(sorted(self.files)))

    @cached_property
    def digest(self) -> str:
        """Depends on names, bytes and execute bits alone, so it is the same wherever the files came from."""
        whole = hashlib.sha256()
        for entry in self.files:
            line = f"{entry.sha256} {'x' if entry.executable else '-'} {entry.path}\0"
            whole.update(line.encode(errors="surrogateescape"))
        return f"sha256:{whole.hexdigest()}"

    def to_bytes(self) -> bytes:
        head = {"version": VERSION, "digest": self.digest, "source": self.source, "extra": self.extra}
        lines = ",\n".join(json.dumps(entry._asdict()) for entry in self.files)
        return f'{json.dumps(head)[:-1]}, "files": [\n{lines}\n]}}\n'.encode()

    @classmethod
    def from_bytes(cls, data: bytes, where: str = PATH) -> "Manifest":
        try:
            document = json.loads(data)
            if document["version"] > VERSION:
                raise MpiflowError(f"{where} was written by a later mpiflow. Upgrade mpiflow to read it.")
            manifest = cls(tuple(map(_entry, document["files"])), document["source"], dict(document["extra"]))
            if manifest.digest != document["digest"]:
                raise ValueError("its list of files does not match its digest")
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise Corrupt(f"{where} is damaged ({error}). Stage or collect the folder again.") from error
        return manifest

    @property
    def bytes(self) -> int:
        return sum(entry.size for entry in self.files)


def _entry(item: dict[str, Any]) -> Entry:
    entry = Entry(item["path"], int(item["size"]), item["sha256"], item["checked"], bool(item["executable"]))
    if not (isinstance(entry.path, str) and files.is_plain(entry.path) and _SHA256.fullmatch(entry.sha256)):
        raise ValueError(f"the entry {entry.path!r} is not valid")
    return entry


def parse_digest(text: str) -> str:
    """A content digest as it is written in manifests."""
    value = text.strip().lower().removeprefix("sha256:").removeprefix("sha256-")
    if not _SHA256.fullmatch(value):
        raise BadInput(f"{text!r} is not a digest. Give `sha256:` and 64 hex digits, as `mpiflow stage` prints it.")
    return f"sha256:{value}"


def read(folder: Path) -> Manifest | None:
    try:
        return Manifest.from_bytes((folder / PATH).read_bytes(), str(folder / PATH))
    except (FileNotFoundError, NotADirectoryError):
        return None


def write(folder: Path, manifest: Manifest) -> None:
    files.write_atomic(folder / PATH, manifest.to_bytes())


def sha256_of(path: str | Path) -> str:
    with open(path, "rb", buffering=0) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def is_executable(status: os.stat_result) -> bool:
    return bool(status.st_mode & 0o100)


def paths_in(folder: Path) -> list[str]:
    """Every file of a folder, except those in `.mpiflow` folders."""
    return [path for path, _ in files.walk(folder, lambda path: not files.is_ours(path))]


def describe(name: str, path: Path) -> Entry:
    status = path.stat()
    return Entry(name, status.st_size, sha256_of(path), executable=is_executable(status))


def of_folder(folder: Path, paths: Iterable[str] | None = None) -> Manifest:
    """Hash the files that are there now."""
    names = paths_in(folder) if paths is None else list(paths)
    return Manifest(tuple(ThreadPool().each(lambda name: describe(name, folder / name), names, threads=4)))


def verify(folder: Path, manifest: Manifest | None = None) -> list[str]:
    """Read every file again, and report what differs from the manifest. Unlisted files are ignored."""
    manifest = manifest or read(folder)
    if manifest is None:
        return [f"{PATH}: missing"]
    problems = ThreadPool().each(lambda entry: _problem(folder / entry.path, entry), manifest.files, threads=4)
    return sorted(filter(None, problems))


def _problem(path: Path, entry: Entry) -> str | None:
    try:
        if (size := path.stat().st_size) != entry.size:
            return f"{entry.path}: {size} bytes instead of {entry.size}"
        return None if sha256_of(path) == entry.sha256 else f"{entry.path}: content differs"
    except FileNotFoundError:
        return f"{entry.path}: missing"
    except OSError as error:
        return f"{entry.path}: {error.strerror}"
