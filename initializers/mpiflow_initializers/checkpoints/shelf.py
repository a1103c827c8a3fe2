"""Checkpoints in a store: one folder each, which counts once its manifest is there."""

from dataclasses import dataclass
from itertools import count
from typing import Any

from mpiflow_initializers import files, manifest, publishing
from mpiflow_initializers.checkpoints import metrics, order
from mpiflow_initializers.checkpoints.volume import Checkpoint
from mpiflow_initializers.errors import Corrupt
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import note
from mpiflow_initializers.stores import Store
from mpiflow_initializers.workers import Crew

CHECKPOINTS = "checkpoints"
"""The shelf's folder below `<to>/<run>`."""

_DAMAGED = f"{files.OURS}/damaged.txt"


@dataclass(frozen=True)
class Stored:
    """A published checkpoint. One that is saved again under its name gets the next `revision`, and its own folder."""

    name: str
    step: int | None
    layout: str
    commit: str
    revision: int
    metrics: dict[str, float]
    store: Store
    manifest: Manifest

    @property
    def uri(self) -> str:
        return self.store.uri

    def summary(self) -> dict[str, Any]:
        return {"name": self.name, "step": self.step, "uri": self.uri}

    def mark_damaged(self, problem: str) -> None:
        """It stays for a person to look at, but is no longer listed, restored or counted by retention."""
        self.store.put(_DAMAGED, f"{problem}\n".encode(errors="replace"))


def missing(store: Store, published: Manifest) -> str | None:
    """What a listing shows to be wrong, without reading any file."""
    sizes = {item.path: item.size for item in store.list()}
    wrong = (entry.path for entry in published.files if sizes.get(entry.path) != entry.size)
    return next((f"{path} is missing or has the wrong size" for path in wrong), None)


def extra_for(checkpoint: Checkpoint, revision: int) -> dict[str, Any]:
    described = {"name": checkpoint.name, "step": checkpoint.step, "layout": checkpoint.layout}
    return {
        "checkpoint": described | {"commit": checkpoint.commit, "revision": revision, "metrics": checkpoint.metrics}
    }


def stored_as(store: Store, published: Manifest | None) -> Stored | None:
    """None unless the manifest is a checkpoint's. Its name becomes a path on a volume, so it is not taken on trust."""
    said: Any = published.extra.get("checkpoint") if published else None
    match said:
        case {"name": str(name), "step": int() | None as step, "layout": str(layout), "revision": int(revision)} if (
            published and files.is_plain(name) and "/" not in name and not name.startswith(".")
        ):
            scores = {key: value for key, value in metrics.flatten(said.get("metrics")).items() if value is not None}
            return Stored(name, step, layout, str(said.get("commit", "")), revision, scores, store, published)
    return None


def revised(name: str, revision: int) -> str:
    return name if revision == 1 else f"{name}.v{revision}"


def is_free(store: Store) -> bool:
    """Whether we may publish here: it is empty, or holds only an unfinished upload of ours."""
    paths = {item.path for item in store.list()}
    if manifest.PATH in paths:
        return False
    return manifest.UNFINISHED in paths or all(map(files.is_ours, paths))


class Shelf:
    """The folders directly below a store's root, as they were at the last `refresh`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.unpublished: set[str] = set()
        self._stored: dict[str, Stored] = {}

    def refresh(self) -> "Shelf":
        """Nothing published is overwritten, so a manifest is read only once."""
        names = list(filter(files.is_plain, self.store.folders()))
        found = dict(Crew().each(lambda name: (name, self._stored.get(name) or self._read(name)), names, threads=16))
        self._stored = {name: stored for name, stored in found.items() if stored}
        self.unpublished = set(names) - self._stored.keys()
        return self

    def _read(self, name: str) -> Stored | None:
        store = self.store.child(name)
        try:
            stored = stored_as(store, publishing.published(store))
        except Corrupt as error:
            note(f"Skipped {name}: {error}")
            return None
        return stored if stored and store.read(_DAMAGED) is None else None

    def checkpoints(self) -> list[Stored]:
        """Newest first."""
        return order.newest_first(sorted(self._stored.values(), key=lambda stored: -stored.revision))

    def latest(self, name: str) -> Stored | None:
        revisions = (stored for stored in self._stored.values() if stored.name == name)
        return max(revisions, key=lambda stored: stored.revision, default=None)

    def place_for(self, name: str) -> tuple[Store, int]:
        """Where the next revision of a name goes. A repeat finds the same place, so that its upload continues."""
        latest = self.latest(name)
        places = ((self.store.child(revised(name, n)), n) for n in count(latest.revision + 1 if latest else 1))
        store, revision = next(place for place in places if is_free(place[0]))
        self.unpublished.add(revised(name, revision))
        return store, revision

    def add(self, stored: Stored) -> None:
        self._stored[revised(stored.name, stored.revision)] = stored
        self.unpublished -= self._stored.keys()

    def forget(self, stored: Stored) -> None:
        self._stored = {name: other for name, other in self._stored.items() if other.uri != stored.uri}


def checkpoints_at(store: Store) -> list[Stored]:
    """What is at a checkpoint's own URI, in a folder of checkpoints, or below a run's folder. Newest first."""
    if one := stored_as(store, publishing.published(store)):
        return [one]
    return Shelf(store).refresh().checkpoints() or Shelf(store.child(CHECKPOINTS)).refresh().checkpoints()


def runs_at(store: Store) -> dict[str, list[Stored]]:
    """The checkpoints of each run below a job's `checkpoints.to`."""
    shelves = {run: Shelf(store.child(run).child(CHECKPOINTS)) for run in filter(files.is_plain, store.folders())}
    return {run: found for run, shelf in shelves.items() if (found := shelf.refresh().checkpoints())}
