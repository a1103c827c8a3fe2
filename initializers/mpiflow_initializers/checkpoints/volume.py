"""The folder that training code writes checkpoints into, read together with its journal."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mpiflow_initializers import files, manifest
from mpiflow_initializers.checkpoints.journal import Entry, Journal
from mpiflow_initializers.checkpoints.saves.save import Facts, FileStats, Part, Save
from mpiflow_initializers.checkpoints.scan import inspection
from mpiflow_initializers.checkpoints.scan.listing import Listing, list_folder, stats_of
from mpiflow_initializers.manifest import Manifest

_MAX_DELETED_PARTS = 2048


@dataclass(frozen=True)
class Contents:
    """One scan of a volume. `parts` includes deleted ones that the journal remembers."""

    parts: list[Part]
    listing: Listing
    entries: dict[str, Entry]

    def entry_of(self, part: Part) -> Entry | None:
        """The part's journal entry, unless the part has changed since."""
        entry = self.entries.get(part.path)
        return entry if entry and entry.stats == part.stats else None


class Volume:
    def __init__(
        self, folder: Path, world_size: int | None = None, wanted: Callable[[Path], bool] = lambda _: True
    ) -> None:
        self.folder = folder
        self.outputs = folder.parent / "output"
        """`$MPIFLOW_OUTPUT`, if the folder is a run's."""
        self.journal = Journal(folder)
        self._world_size = world_size
        self._wanted = wanted
        self._inspected: dict[str, Part] = {}

    def scan(self) -> Contents:
        """Reads only headers, and only of the parts that have changed."""
        listing = list_folder(self.folder, self._wanted)
        entries, start = self.journal.entries(), self.journal.start()
        new = Facts(start=start.time, world_size=start.world_size or self._world_size)
        parts = [
            self._part(path, stats, replace(new, layout=layout), entries.get(path))
            for layout, found in (("file", listing.files), ("unknown", listing.folders))
            for path, stats in found.items()
        ]
        self._inspected = {part.path: part for part in parts if not (part.problem or part.facts.lack)}
        gone = [
            Part(path, entry.facts)
            for path, entry in entries.items()
            if entry.facts and path not in listing.files and path not in listing.folders
        ]
        gone.sort(key=lambda part: part.facts.written)
        return Contents([*parts, *(part for part in gone[-_MAX_DELETED_PARTS:] if part.name.counted)], listing, entries)

    def _part(self, path: str, stats: FileStats, new: Facts, entry: Entry | None) -> Part:
        if entry and entry.stats == stats:
            if not entry.facts:  # From version 1 of the journal.
                part = inspection.inspect(path, self.folder, stats, replace(new, world_size=None), trusted=True)
                return replace(part, digests=entry.digests)
            if entry.facts.save_parts or not entry.facts.lack:
                return Part(path, entry.facts, stats, digests=entry.digests)
        known = self._inspected.get(path)
        if known and known.stats == stats:
            return known
        part = inspection.inspect(path, self.folder, stats, new, earlier=entry)
        old = entry.facts if entry else None
        if old and old.written == part.facts.written and part.is_folder:  # Only a side file in it has changed.
            return replace(part, facts=replace(part.facts, start=old.start, inherited=old.inherited))
        if entry and old and old.lack and old.lack == part.facts.lack and not stats.items() & entry.stats.items():
            # It was fully overwritten and lacks the same again, so that is how this script saves.
            return replace(part, facts=replace(part.facts, save_began=part.facts.written, save_parts=1))
        if old and old.written >= part.facts.written:  # It is newer, even if a copy has preserved an old mtime.
            return replace(part, facts=replace(part.facts, written=old.written + 1))
        return part

    def inspect_named(self, path: str) -> Part | None:
        """Inspects a file or folder that the user named as a checkpoint. It needs no marker or pointer file."""
        facts = Facts("unknown" if (self.folder / path).is_dir() else "file")
        stats = stats_of(self.folder / path)
        return inspection.inspect(path, self.folder, stats, facts, trusted=True) if stats else None

    def unchanged(self, part: Part) -> bool:
        """Opens each file first, so that NFS revalidates attributes that it may have cached for a minute."""
        root = self.folder / part.root
        for name in part.stats or ():
            files.reopen(f"{root}/{name}")
        return stats_of(self.folder / part.path) == part.stats

    def damage(self, part: Part) -> str | None:
        """Reads every byte, and checks it against the part's digests or else its formats' own checksums."""
        try:
            if part.digests:
                return next(iter(manifest.verify(self.folder / part.root, part.digests)), None)
            return inspection.find_damage(part, self.folder, deep=True)
        except OSError as error:
            return f"it cannot be read ({error.strerror})"

    def digests_of(self, part: Part) -> Manifest | None:
        """None if it changed meanwhile."""
        with suppress(OSError):
            digests = manifest.of_folder(self.folder / part.root, part.sizes)
            return digests if self.unchanged(part) else None
        return None

    def set_aside(self, path: str, into: Path | None = None) -> Path:
        """Moves a part out of the folder. It is not deleted, so the user can still recover it."""
        place = (into or self.journal.aside) / f"{path.replace('/', '_')[-200:]}.{os.urandom(4).hex()}"
        files.make_folder(place.parent)
        with suppress(FileNotFoundError):
            os.rename(self.folder / path, place)
        self.journal.forget(path)
        return place


def recorded_facts(part: Part, save: Save) -> Facts:
    """A part's facts for the journal and the manifest, which record it if its save is whole."""
    if not save.whole or part not in save.fresh:
        return part.facts
    began = save.fresh[0].facts.save_began or save.fresh[0].facts.written
    return replace(part.facts, save_began=began, save_parts=len(save.fresh))


def on_volume(saves: Iterable[Save]) -> list[tuple[Part, Save]]:
    """Each part that the volume holds, with the save that wrote it."""
    return [(part, save) for save in saves for part in save.fresh if part.stats is not None]
