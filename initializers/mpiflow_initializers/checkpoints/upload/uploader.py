"""One pass of the uploader: publish the whole saves, mirror all else, then remove what `keep` gives up."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mpiflow_initializers.checkpoints import checkpoint_store
from mpiflow_initializers.checkpoints.journal import Entry
from mpiflow_initializers.checkpoints.resume import pointer_files
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.parts import Part, Stats
from mpiflow_initializers.checkpoints.saves.save import Save, Series
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.upload.outages import is_outage
from mpiflow_initializers.checkpoints.upload.side_files import LEFTOVERS, SideFiles, Source, key_for
from mpiflow_initializers.checkpoints.volume import Contents, Volume, as_seen, on_volume, with_problem
from mpiflow_initializers.errors import BadInput, MpiflowError, SourceChanged
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import note, size_text
from mpiflow_initializers.stores import Store, publish

_CHANGED = "it was rewritten or removed during its upload"


@dataclass
class Uploaded:
    """What one pass did. `skipped` says why a save does not count, and `unsaved` why files are not in the store."""

    uploaded: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    unsaved: list[str] = field(default_factory=list)
    bytes_transferred: int = 0


class Uploader:
    def __init__(self, volume: Volume, to: Store, retention: selection.Retention) -> None:
        self._volume, self._retention = volume, retention
        self._store, self._side = checkpoint_store.CheckpointStore(to), SideFiles(to, owned=volume.journal.of_a_run)
        self._damaged: dict[str, tuple[Stats | None, str]] = {}
        self._in_step = False

    def stored(self) -> list[Series]:
        return series_of(self._store.parts())

    def upload(
        self,
        contents: Contents,
        *,
        finished: bool = False,
        settled: Callable[[str], bool] = lambda _: True,
        leftovers: Mapping[str, Source] | None = None,
    ) -> Uploaded:
        """Side files, and parts of no whole save, go once they are `settled`. A part that fails holds up no other."""
        done, named = Uploaded(), pointer_files.named_best(self._volume.folder, contents.listing)
        with self._volume.journal.locked():
            if not self._in_step:
                self._store.refresh()
                self._side.refresh()
                self._volume.journal.write("store.json", {"uri": self._store.store.uri})
            self._in_step = False
            self._check_newest(done)
            errors: list[Exception] = []
            found, given_up = self._publish_all(contents, finished, named, done, errors)
            saves = selection.newest_first(found)
            done.skipped[:0] = selection.reasons(save for save in saves if save.head.stats is not None)
            self._mirror(contents, saves, given_up, settled, leftovers or {}, done)
            try:
                self._tidy(found, named, done)
            except MpiflowError as error:
                done.skipped.append(f"retention: {error}")
            if errors:
                raise errors[0]
            self._in_step = True
        return done

    def _check_newest(self, done: Uploaded) -> None:
        """Older saves are about to be given up for these, so make sure that they are still there."""
        newest = selection.resume_point(found := self.stored())
        for series in found:
            if newest not in series.saves and not (self._retention.keep and len(series.saves) > 1):
                continue
            sound = 0
            for save in reversed(series.saves):
                if sound < (self._retention.keep or 1):
                    sound += all([self._is_there(part, done) for part in save.fresh]) and save.whole  # noqa: C419

    def _is_there(self, part: Part, done: Uploaded) -> bool:
        assert part.stored
        if problem := checkpoint_store.missing(part.stored.store, part.stored.manifest):
            self._store.forget(part.stored)
            if publish.published(part.stored.store):
                done.skipped.append(f"{part.stored.store.uri}: {problem}")
                checkpoint_store.mark_damaged(part.stored, problem)
        return not problem

    def _publish_all(
        self, contents: Contents, finished: bool, named: Collection[str], done: Uploaded, errors: list[Exception]
    ) -> tuple[list[Series], set[Part]]:
        """Newest first, since that one saves the most work if this process is killed."""
        parts = checkpoint_store.merged(contents.parts, self._store.parts(), self._volume.folder)
        while True:
            found = series_of(parts, finished=finished)
            given_up = self._retention.given_up(found, lambda _: True, named)
            waiting = on_volume(save for save in selection.newest_first(found) if not save.problem)
            for part, save in waiting:
                if part.stored or part in given_up:
                    self._note(contents, part, save, given_up=part in given_up)
                    continue
                try:
                    problem = self._damage(part)
                    published = None if problem else self._publish(part, save, done)
                except (MpiflowError, OSError) as error:
                    if is_outage(error):
                        raise
                    if isinstance(error, SourceChanged) or not self._volume.unchanged(part):
                        problem = _CHANGED
                    else:
                        problem = f"it cannot be published. {error}"
                        errors += [] if isinstance(error, BadInput) else [error]
                if problem or not published:
                    parts = with_problem(parts, part, problem or _CHANGED)
                    break  # An older save may now be among those to keep.
                parts[parts.index(part)] = published
            else:
                found = series_of(parts, finished=finished)
                return found, self._retention.given_up(found, lambda _: True, named)

    def _note(self, contents: Contents, part: Part, save: Save, *, given_up: bool) -> None:
        uri = part.stored.store.uri if part.stored else None
        entry = Entry(part.stats or {}, part.facts.commit, as_seen(part, save), part.digests, uri, given_up)
        if contents.entry_of(part) != entry:
            self._volume.journal.record(part.path, entry)
            contents.entries[part.path] = entry

    def _damage(self, part: Part) -> str | None:
        """A damaged part must not push a good one out of the store. One with digests is checked as it is sent."""
        stats, problem = self._damaged.get(part.path, (None, None))
        if stats == part.stats:
            return problem
        if problem := self._volume.damage(replace(part, digests=None)):
            self._require_unchanged(part)
            self._damaged[part.path] = part.stats, problem
        return problem

    def _publish(self, part: Part, save: Save, done: Uploaded) -> Part:
        def veto(sent: Manifest) -> None:
            self._require_unchanged(part)
            if part.digests and part.digests.digest != sent.digest:
                self._damaged[part.path] = part.stats, (problem := "its content differs from its digests")
                raise BadInput(problem)

        self._require_unchanged(part)
        self._side.remove(part.files)
        place, revision = self._store.place_for(part.path)
        there, facts = self._store.store.child(place), as_seen(part, save)
        extra = checkpoint_store.describe(part.path, facts, revision)
        sent = publish.publish(self._volume.folder / part.root, there, files=part.sizes.keys(), extra=extra, veto=veto)
        stored = checkpoint_store.stored_part(there, sent.manifest)
        if stored is None:
            raise MpiflowError(f"Another process published {there.uri} meanwhile. Run again.")
        self._store.add(place, stored)
        self._volume.journal.record(part.path, Entry(part.stats or {}, facts.commit, facts, sent.manifest, there.uri))
        self._side.remove(map(leftover_path, part.files))
        done.uploaded.append(part.path)
        done.bytes_transferred += sent.bytes_transferred
        note(f"Saved {part.path} ({size_text(sent.manifest.bytes)}) to {there.uri}")
        return replace(part, facts=facts, stored=stored.stored, digests=sent.manifest)

    def _require_unchanged(self, part: Part) -> None:
        if not self._volume.unchanged(part):
            raise SourceChanged(f"{part.path} changed.")

    def _mirror(
        self,
        contents: Contents,
        saves: Sequence[Save],
        given_up: Collection[Part],
        settled: Callable[[str], bool],
        leftovers: Mapping[str, Source],
        done: Uploaded,
    ) -> None:
        folder, listing, sources = self._volume.folder, contents.listing, dict(leftovers)
        for path, stats in listing.side_files.items():
            above = [path, *(path[:index] for index, letter in enumerate(path) if letter == "/")]
            if settled(path):  # Nothing published is overwritten.
                taken = any(place in self._store.places for place in above)
                sources[leftover_path(path) if taken else path] = Source(folder / path, *stats)
        for part, save in on_volume(saves):
            entry = contents.entry_of(part)
            waits = part.problem == _CHANGED or not settled(part.path)
            if save.problem and not (part.stored or waits or (part in given_up and entry and entry.given_up)):
                sources |= {leftover_path(path): Source(folder / path, *stats) for path, stats in part.files.items()}
        failures = self._side.upload(sources)
        self._side.commit(listing, (part.path for part in self._store.parts()))
        done.unsaved += [f"{key_for(path)}: {error}" for path, error in failures.items()]
        done.unsaved += [f"{key_for(path)}: {reason}" for path, reason in listing.unreadable.items()]

    def _tidy(self, found: Sequence[Series], named: Collection[str], done: Uploaded) -> None:
        retention = self._retention
        if retention.keep and (warning := retention.warning(found)):
            done.skipped.append(f"retention: {warning}")
        unwanted = retention.given_up(found, lambda save: all(part.stored for part in save.parts), named)
        for part in sorted(unwanted, key=lambda part: part.path):
            if part.stored:
                publish.unpublish(part.stored.store)
                self._store.forget(part.stored)
                done.removed.append(part.stored.store.uri)
                note(f"Removed {part.stored.store.uri}: only the newest {retention.keep} are kept")
        shapes = {part.name.shape for series in found for save in series.saves for part in save.parts}
        failed = {save.head.path for series in found for save in series.saves if "be published" in (save.problem or "")}
        for place in sorted(self._store.unfinished - failed):
            if self._volume.journal.of_a_run or checkpoint_store.shapes_of(place) & shapes:
                if publish.unfinished(there := self._store.store.child(place)):
                    publish.unpublish(there)
                self._store.unfinished.discard(place)


def leftover_path(path: str) -> str:
    return f"{LEFTOVERS}/{checkpoint_store.CHECKPOINTS}/{path}"
