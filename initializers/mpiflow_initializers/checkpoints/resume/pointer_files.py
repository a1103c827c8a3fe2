"""The small files and links by which a framework finds its newest or its best checkpoint."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from posixpath import basename, dirname

from mpiflow_initializers import files
from mpiflow_initializers.checkpoints import layouts
from mpiflow_initializers.checkpoints.saves.save import Save
from mpiflow_initializers.checkpoints.scan import names
from mpiflow_initializers.checkpoints.scan.listing import Listing

_MAX_POINTER_BYTES = 4096


def _targets(folder: Path, listing: Listing, word: str) -> Iterator[tuple[str, str]]:
    """Each link or small file whose name matches `word`, with the path that it points to."""
    small = (path for path, (size, _) in listing.side_files.items() if size <= _MAX_POINTER_BYTES)
    for path in (*listing.links, *small):
        if re.search(word, basename(path), re.IGNORECASE):
            with suppress(OSError):
                text = listing.links.get(path) or os.fsdecode((folder / path).read_bytes())
                if len(text.split()) == 1:
                    yield path, text.strip().rstrip("/")


def named_best(folder: Path, listing: Listing) -> set[str]:
    return {basename(target) for _, target in _targets(folder, listing, "best")}


def point_at(folder: Path, listing: Listing, save: Save) -> None:
    """Updates the pointers beside a save, so that a framework that finds its own checkpoint finds this one."""
    head = save.head.name
    if own := _framework_pointer(save):
        files.write_atomic(folder / head.parent / own[0], os.fsencode(own[1]))
    for path, target in _targets(folder, listing, "last|latest|newest|current|checkpoint"):
        old, pointer = basename(target), folder / path
        same_shape = names.parse(old, head.is_folder).shape == basename(head.shape)
        if "best" in path.lower() or dirname(path) != head.parent or not same_shape:
            continue
        if path not in listing.links:
            if old != head.base:
                files.write_atomic(pointer, os.fsencode(target.removesuffix(old) + head.base))
        elif pointer.is_symlink():  # A restored part may have replaced it since the listing.
            pointer.unlink()
            pointer.symlink_to(head.base)


def remove_pointer(folder: Path, save: Save) -> None:
    if own := _framework_pointer(save):
        with suppress(FileNotFoundError):
            pointer = folder / save.head.name.parent / own[0]
            if os.fsdecode(pointer.read_bytes()).strip() == own[1].strip():
                pointer.unlink()


def _framework_pointer(save: Save) -> tuple[str, str] | None:
    """The name and content of the pointer file that the save's framework writes, if it has one."""
    head = save.head
    if head.facts.layout == "deepspeed":
        return layouts.DEEPSPEED_POINTER, head.name.base
    if head.facts.layout == "megatron" or (head.is_folder and re.fullmatch(r"iter_\d{7,}", head.name.base)):
        return layouts.MEGATRON_POINTER, head.name.base if save.step is None else str(save.step)
    if any(part.name.suffix == ".index" for part in save.parts):
        prefix = basename(save.path)
        return "checkpoint", f'model_checkpoint_path: "{prefix}"\nall_model_checkpoint_paths: "{prefix}"\n'
    return None
