"""One pass of the uploader: uploads the whole saves, then all other files, then removes what `keep` gives up."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mpiflow_initializers.checkpoints import checkpoint_store
from mpiflow_initializers.checkpoints.checkpoint_store import CheckpointStore
from mpiflow_initializers.checkpoints.journal import Entry
from mpiflow_initializers.checkpoints.resume import pointer_files
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.retention import Retention
from mpiflow_initializers.checkpoints.saves.save import FileStats, Part, Save, Series, with_problem
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.upload.outages import is_outage
from mpiflow_initializers.checkpoints.upload.side_files import LocalFile, SideFiles, key_for, leftover_path
from mpiflow_initializers.checkpoints.volume import Contents, Volume, on_volume, recorded_facts
from mpiflow_initializers.errors import BadInput, MpiflowError, SourceChanged
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import note, size_text
from mpiflow_initializers.stores import Store, publish

_CHANGED = "it was rewritten or removed during its upload"
_UNPUBLISHABLE = "it cannot be published."


@dataclass
class UploadSummary:
    """What one pass did. `skipped` says why a save does not count, and `unsaved` why files are not in the store."""

    uploaded: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    unsaved: list[str] = field(default_factory=list)
    bytes_transferred: int = 0


class Uploader:
    def __init__(self, volume: Volume, to: Store, retention: Retention) -> None:
        self._volume, self._retention = volume, retention
        self._store, self._side_files = CheckpointStore(to), SideFiles(to, owned=volume.journal.of_a_run)
        self._damaged: dict[str, tuple[FileStats | None, str]] = {}
        self._needs_refresh = True

    def stored(self) -> list[Series]:
        return series_of(self.stored_parts())

    def stored_parts(self) -> list[Part]:
        return self._store.parts()

    def upload(
        self,
        contents: Contents,
        *,
        finished: bool = False,
        settled: Callable[[str], bool] = lambda _: True,
        leftovers: Mapping[str, LocalFile] | None = None,
    ) -> UploadSummary:
        """Side files, and parts of no whole save, wait until they are `settled`. A failed part blocks no other."""
        done, named = UploadSummary(), pointer_files.named_best(self._volume.folder, contents.listing)
        with self._volume.journal.locked():
            if self._needs_refresh:
                self._store.refresh()
                self._side_files.refresh()
                self._volume.journal.write("store.json", {"uri": self._store.store.uri})
            self._needs_refresh = True  # Unless this pass reaches its end.
            self._check_stored(done)
            errors: list[Exception] = []
            all_series, given_up = self._upload_saves(contents, finished, named, done, errors)
            saves = selection.newest_first(all_series)
            done.skipped[:0] = selection.reasons(save for save in saves if save.head.stats is not None)
            sources = {**(leftovers or {}), **self._loose_files(contents, saves, given_up, settled)}
            failures = [*self._side_files.upload(sources).items(), *contents.listing.unreadable.items()]
            self._side_files.commit(contents.listing, (part.path for part in self._store.parts()))
            done.unsaved = [f"{key_for(path)}: {why}" for path, why in failures]
            try:
                self._apply_retention(all_series, named, done)
                self._remove_abandoned_uploads(saves)
            except MpiflowError as error:
                done.skipped.append(f"retention: {error}")
            if errors:
                raise errors[0]
            self._needs_refresh = False
        return done

    def _check_stored(self, done: UploadSummary) -> None:
        """Checks that the store still has the newest saves, since older ones are about to be given up for them."""
        newest = selection.resume_point(all_series := self.stored())
        for series in all_series:
            if newest not in series.saves and not (self._retention.keep and len(series.saves) > 1):
                continue
            intact = 0
            for save in reversed(series.saves):
                if intact < (self._retention.keep or 1):
                    checks = [self._check_part(part, done) for part in save.fresh]
                    intact += all(checks) and save.whole

    def _check_part(self, part: Part, done: UploadSummary) -> bool:
        assert part.stored
        if problem := checkpoint_store.missing(part.stored.store, part.stored.manifest):
            self._store.forget(part.stored)
            if publish.published(part.stored.store):
                done.skipped.append(f"{part.stored.store.uri}: {problem}")
                checkpoint_store.mark_damaged(part.stored, problem)
        return not problem

    def _upload_saves(
        self, contents: Contents, finished: bool, named: Collection[str], done: UploadSummary, errors: list[Exception]
    ) -> tuple[list[Series], set[Part]]:
        """Newest first, in case this process is killed. Returns the series, and the parts that `keep` gives up."""
        parts = checkpoint_store.merge(contents.parts, self._store.parts(), self._volume.folder)
        while True:
            all_series = series_of(parts, finished=finished)
            given_up = self._retention.given_up(all_series, lambda _: True, named)
            for part, save in on_volume(save for save in selection.newest_first(all_series) if not save.problem):
                if part.stored or part in given_up:
                    self._record(contents, part, save, given_up=part in given_up)
                    continue
                try:
                    if not (problem := self._find_damage(part)):
                        parts[parts.index(part)] = self._upload_part(part, save, done)
                        continue
                except (MpiflowError, OSError) as error:
                    if is_outage(error):
                        raise
                    if isinstance(error, SourceChanged) or not self._volume.unchanged(part):
                        problem = _CHANGED
                    else:
                        problem = f"{_UNPUBLISHABLE} {error}"
                        errors += [] if isinstance(error, BadInput) else [error]
                parts = with_problem(parts, part, problem)
                break  # Plan again, since an older save may now be among those to keep.
            else:
                all_series = series_of(parts, finished=finished)
                return all_series, self._retention.given_up(all_series, lambda _: True, named)

    def _record(self, contents: Contents, part: Part, save: Save, *, given_up: bool) -> None:
        entry = Entry(part.stats or {}, part.facts.commit, recorded_facts(part, save), part.digests, part.uri, given_up)
        if contents.entry_of(part) != entry:
            self._volume.journal.record(part.path, entry)
            contents.entries[part.path] = entry

    def _find_damage(self, part: Part) -> str | None:
        """A damaged part must not push a good one out of the store. Digests are checked later, as it is sent."""
        stats, problem = self._damaged.get(part.path, (None, None))
        if stats == part.stats:
            return problem
        if problem := self._volume.damage(replace(part, digests=None)):
            self._require_unchanged(part)
            self._damaged[part.path] = part.stats, problem
        return problem

    def _upload_part(self, part: Part, save: Save, done: UploadSummary) -> Part:
        def veto(sent: Manifest) -> None:
            self._require_unchanged(part)
            if part.digests and part.digests.digest != sent.digest:
                self._damaged[part.path] = part.stats, (problem := "its content differs from its digests")
                raise BadInput(problem)

        self._require_unchanged(part)
        self._side_files.remove(part.files)
        facts = recorded_facts(part, save)
        stored, transferred = self._store.upload(part, self._volume.folder, facts, veto)
        uri = stored.store.uri
        self._volume.journal.record(part.path, Entry(part.stats or {}, facts.commit, facts, stored.manifest, uri))
        self._side_files.remove(map(leftover_path, part.files))
        done.uploaded.append(part.path)
        done.bytes_transferred += transferred
        note(f"Saved {part.path} ({size_text(stored.manifest.bytes)}) to {uri}")
        return replace(part, facts=facts, stored=stored, digests=stored.manifest)

    def _require_unchanged(self, part: Part) -> None:
        if not self._volume.unchanged(part):
            raise SourceChanged(f"{part.path} changed.")

    def _loose_files(
        self, contents: Contents, saves: Sequence[Save], given_up: Collection[Part], settled: Callable[[str], bool]
    ) -> dict[str, LocalFile]:
        """The side files to upload, and as leftovers the files of unfinished or damaged saves."""
        folder, sources = self._volume.folder, {}
        for path, stats in contents.listing.side_files.items():
            above = [path, *(path[:index] for index, letter in enumerate(path) if letter == "/")]
            if settled(path):
                taken = any(place in self._store.places for place in above)  # Nothing published is overwritten.
                sources[leftover_path(path) if taken else path] = LocalFile(folder / path, *stats)
        for part, save in on_volume(saves):
            entry = contents.entry_of(part)
            waits = part.problem == _CHANGED or not settled(part.path)
            if save.problem and not (part.stored or waits or (part in given_up and entry and entry.given_up)):
                sources |= {leftover_path(path): LocalFile(folder / path, *stats) for path, stats in part.files.items()}
        return sources

    def _apply_retention(self, all_series: Sequence[Series], named: Collection[str], done: UploadSummary) -> None:
        retention = self._retention
        if retention.keep and (warning := retention.warning(all_series)):
            done.skipped.append(f"retention: {warning}")
        unwanted = retention.given_up(all_series, lambda save: all(part.stored for part in save.parts), named)
        for part in sorted(unwanted, key=lambda part: part.path):
            if part.stored:
                self._store.remove(part.stored)
                done.removed.append(part.stored.store.uri)
                note(f"Removed {part.stored.store.uri}: only the newest {retention.keep} are kept")

    def _remove_abandoned_uploads(self, saves: Sequence[Save]) -> None:
        """Spares uploads that failed in this pass, and in a shared store those that match none of our names."""
        shapes = {part.name.shape for save in saves for part in save.parts}
        failed = {save.head.path for save in saves if _UNPUBLISHABLE in (save.problem or "")}
        for place in sorted(self._store.unfinished - failed):
            if self._volume.journal.of_a_run or checkpoint_store.shapes_of(place) & shapes:
                self._store.remove_unfinished(place)
