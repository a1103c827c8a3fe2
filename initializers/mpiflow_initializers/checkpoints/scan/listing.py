"""Walks a folder of checkpoints at any depth, and sorts its content into parts, side files and links."""

import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mpiflow_initializers import files
from mpiflow_initializers.checkpoints import layouts
from mpiflow_initializers.checkpoints.saves.save import FileStats
from mpiflow_initializers.checkpoints.scan import names
from mpiflow_initializers.checkpoints.scan.names import Name, Role


@dataclass
class Listing:
    """Paths are relative to the folder. A part's `FileStats` are relative to the part, or to a file's own folder."""

    folders: dict[str, FileStats] = field(default_factory=dict)
    files: dict[str, FileStats] = field(default_factory=dict)
    side_files: FileStats = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)


def stats_of(path: Path) -> FileStats:
    """Files that vanish meanwhile are left out, since training code rotates its checkpoints during the walk."""
    try:
        found = files.walk(path, lambda name: not files.is_ours(name)) if path.is_dir() else [(path.name, path.stat())]
        return {name: (status.st_size, status.st_mtime_ns) for name, status in found if stat.S_ISREG(status.st_mode)}
    except (FileNotFoundError, NotADirectoryError):
        return {}


def list_folder(root: Path, wanted: Callable[[Path], bool] = lambda _: True) -> Listing:
    listing = Listing()
    _visit(root, "", listing, wanted)
    return listing


def _children(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scan:
            found = (entry for entry in scan if entry.name != files.OURS and not files.is_deleted(entry.name))
            return sorted(found, key=lambda entry: entry.name)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _visit(folder: Path, prefix: str, listing: Listing, wanted: Callable[[Path], bool]) -> None:
    saves, others = list[str](), list[str]()
    for entry in _children(folder):
        path = prefix + entry.name
        if not wanted(folder / entry.name):
            continue
        try:
            if entry.is_symlink():
                listing.links[path] = os.readlink(entry.path)
            elif entry.is_dir():
                (saves if is_save(Path(entry.path)) else others).append(entry.name)
            elif entry.is_file():
                status, name = entry.stat(), names.parse(path)
                if name.role == Role.SIDE and not name.temporary:
                    listing.side_files[path] = status.st_size, status.st_mtime_ns
                else:
                    listing.files[path] = {entry.name: (status.st_size, status.st_mtime_ns)}
        except FileNotFoundError:
            continue
        except OSError as error:
            listing.unreadable[path] = error.strerror or str(error)
    shapes = {name.shape for each in saves if (name := names.parse(each, True)).counted}
    for each in (*saves, *others):
        try:
            # A save that has no weights yet is recognised by its siblings' names.
            if each in saves or (names.parse(each, True).shape in shapes and not _holds_saves(folder / each)):
                listing.folders[prefix + each] = stats_of(folder / each)
            else:
                _visit(folder / each, f"{prefix}{each}/", listing, wanted)
        except OSError as error:
            listing.unreadable[prefix + each] = error.strerror or str(error)


def is_save(folder: Path) -> bool:
    """Whether a folder is one save, and not a parent of several. Its files are stored either way."""
    name = names.parse(folder.name, True)
    inside = {entry.name for entry in _children(folder)}
    if inside and all(".tfevents." in each for each in inside):  # TensorBoard names its folder after the host.
        return False
    if layouts.MARKER in inside or layouts.layout_of(folder.name, inside) not in ("unknown", "pretrained"):
        return name.labelled or not any(re.fullmatch(r"checkpoint-\d+|step[-_]\d+", each) for each in inside)
    if _holds_saves(folder):
        return False
    if name.temporary or re.fullmatch(r"checkpoint-\d+", folder.name):
        return True
    if name.says_side or folder.name.startswith("."):
        return False
    rolling = name.rolling and folder.name.lower() not in ("ckpt", "checkpoint")  # Those mostly hold several.
    named_so = name.counted or rolling or name.best or name.final or name.suffix == ".ckpt"
    if named_so or layouts.layout_of(folder.name, inside) == "pretrained" or (folder.parent / layouts.RENAMED).exists():
        return any(holds_state(names.parse(file)) for file in stats_of(folder))
    return False


def holds_state(inner: Name) -> bool:
    """Whether a file inside a save's folder may hold training state. Any name may, except a log's or a side file's."""
    return not (inner.is_log or inner.says_side or inner.base.startswith("."))


def _names_a_save(name: Name) -> bool:
    """Whether a name with no step or epoch label looks like a save's. A small number may be a rank."""
    counted = (name.last("unlabelled") or 0) >= 10
    return counted or name.base == "checkpoints" or (name.rolling and "state" not in name.words)


def _holds_saves(folder: Path) -> bool:
    own = names.parse(folder.name, True)
    numbers = {number.value for number in own.numbers}
    for entry in _children(folder):
        with suppress(OSError):
            name = names.parse(entry.name, entry.is_dir())
            if name.says_side or (not name.is_folder and name.role < Role.POSSIBLE):
                continue
            if own.last("step") is not None and not folder.name.isdecimal():
                if name.is_folder and re.fullmatch(r"checkpoint-\d+", name.base) and name.last("step") not in numbers:
                    return True
            elif name.labelled and not (own.labelled and name.base.isdecimal()):
                if not {number.value for number in name.numbers if number.kind != "shard"} <= numbers:
                    return True
            elif not own.labelled and _names_a_save(name):
                return not (own.best or own.final or {"last", "latest"} & set(own.words))
    return False
