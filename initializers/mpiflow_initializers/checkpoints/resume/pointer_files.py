"""The small files and links by which a framework finds its newest or its best checkpoint."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mpiflow_initializers import files
from mpiflow_initializers.checkpoints import layouts
from mpiflow_initializers.checkpoints.saves.save import Save
from mpiflow_initializers.checkpoints.scan import names
from mpiflow_initializers.checkpoints.scan.listing import Listing

_LARGEST = 4096


def _targets(folder: Path, listing: Listing, word: str) -> Iterator[tuple[str, str]]:
    """Each link or small file with the word in its name, and the one path that it holds."""
    small = (path for path, (size, _) in listing.side_files.items() if size <= _LARGEST)
    for path in (*listing.links, *small):
        if re.search(word, path.rpartition("/")[2], re.IGNORECASE):
            with suppress(OSError):
                text = listing.links.get(path) or os.fsdecode((folder / path).read_bytes())
                if len(text.split()) == 1:
                    yield path, text.strip().rstrip("/")


def named_best(folder: Path, listing: Listing) -> set[str]:
    return {target.rpartition("/")[2] for _, target in _targets(folder, listing, "best")}


def point_at(folder: Path, listing: Listing, save: Save) -> None:
    """Make the pointers beside a save name it, so that a framework which looks for itself finds the same one."""
    head = save.head.name
    if own := _frameworks_pointer(save):
        files.write_atomic(folder / head.parent / own[0], os.fsencode(own[1]))
    for path, target in _targets(folder, listing, "last|latest|newest|current|checkpoint"):
        old = target.rpartition("/")[2]
        if "best" in path.lower() or names.parse(old, head.is_folder).shape != head.shape.rpartition("/")[2]:
            continue
        if path.rpartition("/")[0] == head.parent and path in listing.links:
            (folder / path).unlink()
            (folder / path).symlink_to(head.base)
        elif path.rpartition("/")[0] == head.parent and old != head.base:
            files.write_atomic(folder / path, os.fsencode(target.removesuffix(old) + head.base))


def unpoint(folder: Path, save: Save) -> None:
    if own := _frameworks_pointer(save):
        with suppress(FileNotFoundError):
            pointer = folder / save.head.name.parent / own[0]
            if pointer.read_text(errors="replace").strip() == own[1].strip():
                pointer.unlink()


def _frameworks_pointer(save: Save) -> tuple[str, str] | None:
    head = save.head
    if head.facts.layout == "deepspeed":
        return layouts.DEEPSPEED_POINTER, head.name.base
    if head.facts.layout == "megatron" or (head.is_folder and re.fullmatch(r"iter_\d{7,}", head.name.base)):
        return layouts.MEGATRON_POINTER, head.name.base if save.step is None else str(save.step)
    if any(part.name.suffix == ".index" for part in save.parts):
        prefix = save.path.rpartition("/")[2]
        return "checkpoint", f'model_checkpoint_path: "{prefix}"\nall_model_checkpoint_paths: "{prefix}"\n'
    return None
