"""Restores saves to a volume. A save's parts are renamed into place only once all are fetched and verified."""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mpiflow_initializers import files
from mpiflow_initializers.checkpoints import checkpoint_store
from mpiflow_initializers.checkpoints.journal import Entry
from mpiflow_initializers.checkpoints.layouts import TRAINER_STATE
from mpiflow_initializers.checkpoints.resume import pointer_files
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.retention import Retention
from mpiflow_initializers.checkpoints.saves.save import Part, Save, Series
from mpiflow_initializers.checkpoints.scan.file_formats import read_json_object
from mpiflow_initializers.checkpoints.scan.inspection import best_of
from mpiflow_initializers.checkpoints.scan.listing import list_folder, stats_of
from mpiflow_initializers.checkpoints.upload.side_files import SideFiles
from mpiflow_initializers.checkpoints.volume import Volume, recorded_facts
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import Corrupt, MpiflowError, NotFound
from mpiflow_initializers.mirrors.config import Mirrors
from mpiflow_initializers.progress import note
from mpiflow_initializers.staging import stage


@dataclass(frozen=True)
class Origin:
    """Where to restore from. The `parts` that have `stats` are on `volume`."""

    parts: Sequence[Part]
    volume: Volume | None = None
    side_files: SideFiles | None = None
    wanted: str | None = None
    """The URI or path of a part, to restore only its save."""


class RestoreResult(NamedTuple):
    save: Save | None
    damaged: list[str]
    """What was skipped or repaired, and why."""


@dataclass
class Restorer:
    """With `inherit`, the saves are another run's. `ranks_folder` is the volume's folder as the ranks see it."""

    volume: Volume
    credentials: Credentials
    retention: Retention
    ranks_folder: str
    inherit: bool = False
    _damaged: list[str] = field(default_factory=list, init=False)
    _fetched: bool = field(default=False, init=False)

    def restore(self, origin: Origin) -> RestoreResult:
        """Restores the newest save that verifies, and what its framework expects beside it."""
        with self.volume.journal.locked():
            was_empty = origin.volume is not self.volume or not any(part.stats for part in origin.parts)
            restore_save = partial(self._restore_save, origin=origin)
            all_series, chosen = selection.newest_verified(origin.parts, restore_save, origin.wanted)
            refill = (was_empty or self._fetched) and not origin.wanted
            if refill and origin.side_files:
                self._restore_side_files(origin.side_files)
            if chosen:
                self._restore_related(origin, all_series, chosen, refill)
            shutil.rmtree(self.volume.journal.incoming, ignore_errors=True)
        return RestoreResult(chosen, self._damaged)

    def _restore_side_files(self, side_files: SideFiles) -> None:
        side_files.restore(self.volume.folder, self.credentials, _is_best_pointer if self.inherit else lambda _: True)
        if self.volume.journal.of_a_run and not self.inherit:
            side_files.restore_output(self.volume.outputs, self.credentials)

    def _restore_related(self, origin: Origin, all_series: list[Series], chosen: Save, refill: bool) -> None:
        """Restores the saves that belong beside `chosen`, and updates the pointer files."""
        folder = self.volume.folder
        listing, best = list_folder(folder), best_of(folder / chosen.head.path)
        named = pointer_files.named_best(folder, listing) | {best}
        if origin.volume and self.inherit:
            named |= pointer_files.named_best(origin.volume.folder, list_folder(origin.volume.folder))
        paths = {part.path for part in chosen.parts}
        for save in self._related_saves(origin, all_series, chosen, named, refill):
            if paths.isdisjoint(part.path for part in save.parts) and not (self.inherit and selection.is_export(save)):
                paths |= {part.path for part in save.parts}
                self._restore_save(save, origin)
        if self._fetched:
            if best and not (folder / chosen.head.name.parent / best).exists():
                self._damaged.append(f"{best}: {chosen.head.name.base} names it as the best, and it was not found")
            pointer_files.point_at(folder, listing, chosen)

    def _related_saves(
        self, origin: Origin, all_series: list[Series], chosen: Save, named: set[str], refill: bool
    ) -> list[Save]:
        """The best saves, the other series' newest unless the script deleted them, and good copies of torn ones."""
        saves = (Retention() if origin.wanted else self.retention).bests(all_series, [chosen], named)
        if not origin.wanted:
            removed = origin.side_files.removed_parts if origin.side_files else set()
            beside = selection.to_restore(all_series, chosen, self.retention, everything=refill)
            saves += [save for save in beside if save.head.name.best or save.head.path not in removed]
        return saves + (_replacements(all_series) if origin.volume is self.volume else [])

    def _restore_save(self, save: Save, origin: Origin) -> tuple[Part, str] | None:
        """On failure, returns the part that could not be fetched, and why."""
        fetched = []
        for part in save.parts:
            try:
                if draft := self._fetch_part(part, origin):
                    fetched.append((part, draft))
            except (Corrupt, NotFound) as error:
                where = part.uri or part.path
                note(f"Skipped {where}: {error}")
                if part.stored or origin.volume is not self.volume:  # The resume task reports the volume's damage.
                    self._damaged.append(f"{where}: {error}")
                if part.stored and not self.inherit:  # So that `keep` gives up no good save for this one.
                    with suppress(MpiflowError, OSError):
                        checkpoint_store.mark_damaged(part.stored, str(error))
                return part, str(error)
        for part, draft in fetched:
            self._put_in_place(part, save, draft)
        return None

    def _fetch_part(self, part: Part, origin: Origin) -> Path | None:
        """Returns the folder that the part was fetched into, or None if a good copy is already in place."""
        # A part that is only in the store has a fixed draft, so that a retry continues its download.
        draft = self.volume.journal.incoming / (os.urandom(4).hex() if part.stats else f"stored/{part.path}")
        repaired = []
        if part.stats is not None and origin.volume:
            problem = origin.volume.damage(part)
            if not problem:
                return None if origin.volume is self.volume else _copy(part, origin.volume, draft, self.volume)
            if not part.stored:
                raise Corrupt(problem)
            repaired = [f"{part.path} on the volume: {problem}"]
        assert part.stored
        if problem := checkpoint_store.missing(part.stored.store, part.stored.manifest):
            raise Corrupt(problem)
        digest = part.stored.manifest.digest
        stage.stage(f"{part.uri}/", draft, digest=digest, credentials=self.credentials, mirrors=Mirrors())
        shutil.rmtree(draft / files.OURS, ignore_errors=True)
        self._damaged += repaired
        return draft

    def _put_in_place(self, part: Part, save: Save, draft: Path) -> None:
        fetched, target = draft if part.is_folder else draft / part.name.base, self.volume.folder / part.path
        changed = part.is_folder and self._redirect_best(fetched, part)
        if written := part.facts.written:  # A framework may find its newest checkpoint by mtime.
            for name in part.sizes:
                os.utime(draft / name, ns=(written, written))
        files.make_folder(target.parent)
        if os.path.lexists(target):
            note(f"Moved the {part.path} that was in {self.volume.folder} to {self.volume.set_aside(part.path)}")
        facts = replace(recorded_facts(part, save), inherited=self.inherit or part.facts.inherited)
        uri = None if self.inherit else part.uri
        entry = Entry(stats_of(fetched), facts.commit, facts, None if changed else part.digests, uri)
        self.volume.journal.record(part.path, entry)
        fetched.rename(target)
        self._fetched = True
        note(f"Restored {part.path}" + (f" from {part.uri}" if part.stored else ""))

    def _redirect_best(self, folder: Path, part: Part) -> bool:
        """Rewrites Trainer's absolute path to its best checkpoint, which may be in another run. True if it did."""
        state = read_json_object(file := folder / TRAINER_STATE)
        here = os.path.join(self.ranks_folder, part.name.parent, best_of(folder))
        old = state.get("best_model_checkpoint")
        if not (isinstance(old, str) and os.path.isabs(old)) or os.path.normpath(old) == here:
            return False
        files.write_atomic(file, json.dumps(state | {"best_model_checkpoint": here}, indent=2).encode())
        return True


def _replacements(all_series: Sequence[Series]) -> list[Save]:
    """The stored copies of what was being overwritten, such as the best, when the ranks were killed."""
    saves = []
    for series in all_series:
        torn = {part.path for save in series.saves if not save.whole for part in save.fresh if part.stats is not None}
        if (good := selection.usable(series)) and any(part.path in torn and not part.stats for part in good.parts):
            saves.append(good)
    return saves


def _is_best_pointer(path: str) -> bool:
    return path.rpartition("/")[2].lower() in ("best", "best.txt", "best_checkpoint", "best_checkpoint.txt")


def _copy(part: Part, source: Volume, draft: Path, target: Volume) -> Path:
    """Copies and does not link: the new run may overwrite it, and the old run's must not change."""
    downloaded = source.folder.is_relative_to(target.journal.incoming)
    transfer: Callable[[Path, Path], object] = os.rename if downloaded else shutil.copy
    try:
        for name in part.sizes:
            files.make_folder((draft / name).parent)
            transfer(source.folder / part.root / name, draft / name)
    except FileNotFoundError:
        raise NotFound("it was removed while it was being copied") from None
    if not downloaded and not source.unchanged(part):
        raise NotFound("it was rewritten while it was being copied")
    return draft
