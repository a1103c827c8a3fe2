"""Brings a shelf up to date with a volume: upload what is complete, then remove what is no longer wanted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mpiflow_initializers import manifest, publishing
from mpiflow_initializers.checkpoints import order
from mpiflow_initializers.checkpoints.shelf import Shelf, Stored, extra_for, missing, stored_as
from mpiflow_initializers.checkpoints.state import Seal, Stamps
from mpiflow_initializers.checkpoints.volume import Checkpoint, Volume, reasons
from mpiflow_initializers.errors import MpiflowError, SourceChanged
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import note, size_text, some


@dataclass
class Saved:
    """What one pass did. `skipped` holds a reason for each checkpoint, or each removal, that was left out."""

    uploaded: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    bytes_transferred: int = 0


class Saver:
    def __init__(self, volume: Volume, shelf: Shelf, retention: order.Retention) -> None:
        self._volume, self._shelf, self._retention = volume, shelf, retention
        self._damaged: dict[str, tuple[Stamps, str]] = {}

    def save(self, checkpoints: Sequence[Checkpoint]) -> Saved:
        """Newest first, since that one saves the most work if this process is killed."""
        saved = Saved(skipped=reasons(checkpoints))
        with self._volume.state.locked():
            self._shelf.refresh()
            self._check_newest(saved)
            waiting = [checkpoint for checkpoint in checkpoints if not checkpoint.problem]
            while wanted := self._wanted(waiting):
                for checkpoint in wanted:
                    waiting.remove(checkpoint)
                    if problem := self._upload(checkpoint, saved):
                        saved.skipped.append(f"{checkpoint.name}: {problem}")
                        break  # An older one may now be among those to keep.
            for checkpoint in waiting:
                seal = self._volume.seal_of(checkpoint) or Seal(checkpoint.stamps, checkpoint.commit)
                if not seal.dropped:
                    self._volume.state.set_seal(checkpoint.name, replace(seal, dropped=True))
            try:
                self._tidy(checkpoints, saved)
            except MpiflowError as error:
                saved.skipped.append(f"retention: {error}")
        return saved

    def _check_newest(self, saved: Saved) -> None:
        """Older checkpoints are about to be given up for these, so make sure that they are still there."""
        sound: set[order.Rank] = set()
        for stored in self._shelf.checkpoints():
            if len(sound) >= (self._retention.keep or 1):
                return
            if problem := missing(stored.store, stored.manifest):
                saved.skipped.append(f"{stored.uri}: {problem}")
                stored.mark_damaged(problem)
                self._shelf.forget(stored)
            else:
                sound.add(order.rank(stored))

    def _wanted(self, waiting: list[Checkpoint]) -> list[Checkpoint]:
        """Those that retention would not remove again at once."""
        together: list[Checkpoint | Stored] = [*waiting, *self._shelf.checkpoints()]
        return [kept for kept in self._retention.kept(together) if isinstance(kept, Checkpoint)]

    def _upload(self, checkpoint: Checkpoint, saved: Saved) -> str | None:
        """Gives the reason if the checkpoint could not be published."""
        try:
            stored = self._already_stored(checkpoint)
            if stored is None:
                if problem := self._damage(checkpoint):
                    return problem
                stored = self._publish(checkpoint, saved)
        except (MpiflowError, OSError) as error:
            if isinstance(error, SourceChanged) or not checkpoint.unchanged():
                return "it was rewritten or removed during its upload"
            raise
        seal = Seal(checkpoint.stamps, checkpoint.commit, stored.manifest, stored.uri)
        if self._volume.seal_of(checkpoint) != seal:
            self._volume.state.set_seal(checkpoint.name, seal)
        return None

    def _already_stored(self, checkpoint: Checkpoint) -> Stored | None:
        stored, seal = self._shelf.latest(checkpoint.name), self._volume.seal_of(checkpoint)
        if stored is None:
            return None
        if seal and seal.manifest:
            return stored if seal.manifest.digest == stored.manifest.digest else None
        sizes = {name: size for name, (size, _) in checkpoint.stamps.items()}
        alike = sizes == {entry.path: entry.size for entry in stored.manifest.files}
        return stored if alike and not manifest.verify(checkpoint.root, stored.manifest) else None

    def _damage(self, checkpoint: Checkpoint) -> str | None:
        """A damaged checkpoint must not push a good one out of the store."""
        stamps, problem = self._damaged.get(checkpoint.name, (None, None))
        if stamps != checkpoint.stamps and (problem := self._volume.verified(checkpoint).problem):
            _require_unchanged(checkpoint)
            self._damaged[checkpoint.name] = checkpoint.stamps, problem
        return problem

    def _publish(self, checkpoint: Checkpoint, saved: Saved) -> Stored:
        def veto(_: Manifest) -> None:
            _require_unchanged(checkpoint)

        store, revision = self._shelf.place_for(checkpoint.name)
        extra = extra_for(checkpoint, revision)
        done = publishing.publish(checkpoint.root, store, files=checkpoint.stamps.keys(), extra=extra, veto=veto)
        stored = stored_as(store, done.manifest)
        if stored is None:
            raise MpiflowError(f"Another process published {store.uri} meanwhile. Run again.")
        self._shelf.add(stored)
        saved.uploaded.append(checkpoint.name)
        saved.bytes_transferred += done.bytes_transferred
        note(f"Saved {checkpoint.name} ({size_text(done.manifest.bytes)}) to {store.uri}")
        return stored

    def _tidy(self, checkpoints: Sequence[Checkpoint], saved: Saved) -> None:
        stored, retention = self._shelf.checkpoints(), self._retention
        if retention.keep and retention.metric and stored and retention.best(stored) is None:
            known = some(sorted({name for checkpoint in stored for name in checkpoint.metrics})) or "none"
            lacking = f"no checkpoint has the metric {retention.metric} (they have: {known})"
            saved.skipped.append(f"retention: {lacking}, so all are kept")
        for unwanted in _unwanted(stored, retention):
            publishing.unpublish(unwanted.store)
            self._shelf.forget(unwanted)
            saved.removed.append(unwanted.uri)
            note(f"Removed {unwanted.uri}: only the newest {retention.keep} are kept")
        shapes = {order.shape(name) for name in (*(c.name for c in checkpoints), *(s.name for s in stored))}
        for name in self._shelf.unpublished:
            ours = self._volume.state.of_a_run or order.shape(name) in shapes
            if ours and publishing.unfinished(store := self._shelf.store.child(name)):
                publishing.unpublish(store)


def _require_unchanged(checkpoint: Checkpoint) -> None:
    if not checkpoint.unchanged():
        raise SourceChanged(f"{checkpoint.path} changed.")


def _unwanted(stored: list[Stored], retention: order.Retention) -> list[Stored]:
    """What retention lets go, and of a name that is saved again and again, all but the newest `keep` revisions."""
    if retention.keep is None:
        return []
    best = retention.best(stored)
    revisions: Counter[str] = Counter()
    wanted = set()
    for kept in retention.kept(stored):
        revisions[kept.name] += 1
        if revisions[kept.name] <= max(retention.keep, 1) or kept is best:
            wanted.add(kept.uri)
    return [checkpoint for checkpoint in stored if checkpoint.uri not in wanted]
