"""Brings saves onto a volume. A save's parts get their names there only once all of them have arrived and verified."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mpiflow_initializers import files
from mpiflow_initializers.checkpoints import checkpoint_store
from mpiflow_initializers.checkpoints.journal import Entry
from mpiflow_initializers.checkpoints.resume import pointer_files
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.parts import Part
from mpiflow_initializers.checkpoints.saves.save import Save, Series
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.scan.file_formats import read_json
from mpiflow_initializers.checkpoints.scan.inspection import best_of
from mpiflow_initializers.checkpoints.scan.listing import list_folder, stats_of
from mpiflow_initializers.checkpoints.upload.side_files import SideFiles
from mpiflow_initializers.checkpoints.volume import Volume, as_seen, with_problem
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import Corrupt, MpiflowError, NotFound
from mpiflow_initializers.mirrors.config import Mirrors
from mpiflow_initializers.progress import note
from mpiflow_initializers.staging import stage


@dataclass(frozen=True)
class Origin:
    """Where saves may come from. Those of its `parts` that have `stats` are on `volume`."""

    parts: Sequence[Part]
    volume: Volume | None = None
    side_files: SideFiles | None = None
    wanted: str | None = None
    """The URI of a part, if only its save will do."""


@dataclass
class Restored:
    """`damaged` says what was passed over or repaired, and why."""

    save: Save | None = None
    damaged: list[str] = field(default_factory=list)


class Restorer:
    """With `inherit`, the saves are another run's. `seen_at` is the volume's folder as training code knows it."""

    def __init__(
        self,
        volume: Volume,
        credentials: Credentials,
        retention: selection.Retention,
        seen_at: str,
        *,
        inherit: bool = False,
    ) -> None:
        self._volume, self._credentials, self._retention = volume, credentials, retention
        self._seen_at, self._inherit = seen_at, inherit
        self._damaged: list[str] = []
        self._fetched = False

    def restore(self, origin: Origin) -> Restored:
        """The newest save that verifies, and what its framework expects beside it."""
        with self._volume.journal.locked():
            save = self._restore(origin)
            shutil.rmtree(self._volume.journal.arriving, ignore_errors=True)
        return Restored(save, self._damaged)

    def _restore(self, origin: Origin) -> Save | None:
        parts, folder = list(origin.parts), self._volume.folder
        was_empty = origin.volume is not self._volume or not any(part.stats for part in parts)
        while True:
            found = series_of(parts)
            chosen = _choose(found, origin.wanted)
            if chosen is None or not (failure := self._bring(chosen, origin)):
                break
            parts = with_problem(parts, *failure)
        refill = (was_empty or self._fetched) and not origin.wanted
        if refill and origin.side_files:
            origin.side_files.restore(folder, self._credentials, _is_best_pointer if self._inherit else lambda _: True)
            if self._volume.journal.of_a_run and not self._inherit:
                origin.side_files.restore_output(folder.with_name("output"), self._credentials)
        if chosen is None:
            return None
        best = best_of(folder / chosen.head.path)
        named = pointer_files.named_best(folder, list_folder(folder)) | {best}
        if origin.volume and self._inherit:
            named |= pointer_files.named_best(origin.volume.folder, list_folder(origin.volume.folder))
        retention = selection.Retention() if origin.wanted else self._retention
        others = [*retention.bests(found, [chosen], named)]
        removed = origin.side_files.removed_parts if origin.side_files else set()
        beside = [] if origin.wanted else selection.to_restore(found, chosen, retention, everything=refill)
        others += [save for save in beside if save.head.name.best or save.head.path not in removed]
        others += _replacements(found) if origin.volume is self._volume else []
        paths = {part.path for part in chosen.parts}
        for save in others:
            if paths.isdisjoint(part.path for part in save.parts) and not (self._inherit and selection.is_export(save)):
                paths |= {part.path for part in save.parts}
                self._bring(save, origin)
        if best and self._fetched and not (folder / chosen.head.name.parent / best).exists():
            self._damaged.append(f"{best}: {chosen.head.name.base} names it as the best, and it was not found")
        if self._fetched:
            pointer_files.point_at(folder, list_folder(folder), chosen)
        return chosen

    def _bring(self, save: Save, origin: Origin) -> tuple[Part, str] | None:
        """Gives the part that could not be had, and why."""
        arrived = []
        for part in save.parts:
            try:
                if draft := self._obtain(part, origin):
                    arrived.append((part, draft))
            except (Corrupt, NotFound) as error:
                where = part.stored.store.uri if part.stored else part.path
                note(f"Skipped {where}: {error}")
                if part.stored or origin.volume is not self._volume:  # The start says what is wrong on the volume.
                    self._damaged.append(f"{where}: {error}")
                if part.stored and not self._inherit:  # So that `keep` gives up no good save for this one.
                    with suppress(MpiflowError, OSError):
                        checkpoint_store.mark_damaged(part.stored, str(error))
                return part, str(error)
        for part, draft in arrived:
            self._put_in_place(part, save, draft)
        return None

    def _obtain(self, part: Part, origin: Origin) -> Path | None:
        """Gives the draft of a part that was fetched, or None if a good copy is in its place."""
        draft = self._volume.journal.arriving / os.urandom(4).hex() if part.stats else self._draft_for(part)
        repaired = []
        if part.stats is not None and origin.volume:
            problem = origin.volume.damage(part)
            if not problem:
                return None if origin.volume is self._volume else _copy(part, origin.volume, draft, self._volume)
            if not part.stored:
                raise Corrupt(problem)
            repaired = [f"{part.path} on the volume: {problem}"]
        assert part.stored
        if problem := checkpoint_store.missing(part.stored.store, part.stored.manifest):
            raise Corrupt(problem)
        digest = part.stored.manifest.digest
        stage.stage(f"{part.stored.store.uri}/", draft, digest=digest, credentials=self._credentials, mirrors=Mirrors())
        shutil.rmtree(draft / files.OURS, ignore_errors=True)
        self._damaged += repaired
        return draft

    def _draft_for(self, part: Part) -> Path:
        """A repeat finds the same place, so that its download continues."""
        return self._volume.journal.arriving / "stored" / part.path

    def _put_in_place(self, part: Part, save: Save, draft: Path) -> None:
        arrived, target = draft if part.is_folder else draft / part.name.base, self._volume.folder / part.path
        changed = part.is_folder and self._redirect_best(arrived, part)
        if written := part.facts.written:  # Frameworks that look for themselves may go by time.
            for name in part.sizes:
                os.utime(draft / name, ns=(written, written))
        files.make_folder(target.parent)
        if os.path.lexists(target):
            note(f"Moved the {part.path} that was in {self._volume.folder} to {self._volume.set_aside(part.path)}")
        facts = replace(as_seen(part, save), inherited=self._inherit or part.facts.inherited)
        uri = part.stored.store.uri if part.stored and not self._inherit else None
        entry = Entry(stats_of(arrived), facts.commit, facts, None if changed else part.digests, uri)
        self._volume.journal.record(part.path, entry)
        arrived.rename(target)
        self._fetched = True
        note(f"Restored {part.path}" + (f" from {part.stored.store.uri}" if part.stored else ""))

    def _redirect_best(self, folder: Path, part: Part) -> bool:
        """Trainer names its best checkpoint by an absolute path, which may lie in another run."""
        state = read_json(file := folder / "trainer_state.json")
        here = os.path.join(self._seen_at, part.name.parent, best_of(folder))
        old = state.get("best_model_checkpoint") if isinstance(state, dict) else None
        if not (isinstance(old, str) and os.path.isabs(old)) or os.path.normpath(old) == here:
            return False
        files.write_atomic(file, json.dumps(state | {"best_model_checkpoint": here}, indent=2).encode())
        return True


def _replacements(found: Sequence[Series]) -> list[Save]:
    """The good copies of whatever was being saved over, such as the best, when the ranks were killed."""
    saves = []
    for series in found:
        torn = {part.path for save in series.saves if not save.whole for part in save.fresh if part.stats is not None}
        if (good := selection.usable(series)) and any(part.path in torn and not part.stats for part in good.parts):
            saves.append(good)
    return saves


def _is_best_pointer(path: str) -> bool:
    return path.rpartition("/")[2].lower() in ("best", "best.txt", "best_checkpoint", "best_checkpoint.txt")


def _choose(found: Sequence[Series], wanted: str | None) -> Save | None:
    if wanted is None:
        return selection.resume_point(found)
    saves: Iterable[Save] = (save for save in selection.newest_first(found) if save.whole)
    return next((save for save in saves if any(part.is_at(wanted) for part in save.fresh)), None)


def _copy(part: Part, source: Volume, draft: Path, target: Volume) -> Path:
    """A copy and not a link: the new run may write over it, and the old run's must stay as it is."""
    downloaded = source.folder.is_relative_to(target.journal.arriving)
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
