"""Checkpoints in a store. Each part has a folder under its own path, which counts once its manifest is there."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from mpiflow_initializers import files, manifest
from mpiflow_initializers.checkpoints.saves.parts import Facts, Part, Stored
from mpiflow_initializers.checkpoints.saves.save import Save
from mpiflow_initializers.checkpoints.scan import names
from mpiflow_initializers.errors import Corrupt
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import note
from mpiflow_initializers.stores import Store, publish
from mpiflow_initializers.thread_pool import ThreadPool

CHECKPOINTS = "checkpoints"
"""The checkpoints' folder below `<to>/<run>`."""
VERSION = 2
"""Of `extra.checkpoint` in a manifest. Version 1 has no such field, and fewer facts."""

_DAMAGED = f"{files.OURS}/damaged.txt"


def describe(path: str, facts: Facts, revision: int) -> dict[str, Any]:
    return {"checkpoint": {"version": VERSION, "name": path, "revision": revision, **facts.to_json()}}


def stored_part(store: Store, published: Manifest | None) -> Part | None:
    """None unless the manifest is a checkpoint's. Its name becomes a path on a volume, so it is not taken on trust."""
    said: Any = published.extra.get("checkpoint") if published else None
    match said:
        case {"name": str(path), "layout": str(), "revision": int(revision)} if (
            published and files.is_plain(path) and not files.is_ours(path)
        ):
            facts = Facts.from_json(said)
            if "version" not in said and facts.layout != "file":  # Only whole folders were published.
                facts = replace(facts, save_began=revision, save_parts=1)
            return Part(path, facts, stored=Stored(store, published, revision), digests=published)
    return None


def summary(save: Save) -> dict[str, Any]:
    return {"name": save.head.path, "step": save.step, "uri": save.head.stored.store.uri if save.head.stored else None}


def mark_damaged(stored: Stored, problem: str) -> None:
    """It stays for a person to look at, but is no longer listed, restored or counted by `keep`."""
    stored.store.put(_DAMAGED, f"{problem}\n".encode(errors="replace"))


def missing(store: Store, published: Manifest) -> str | None:
    """What a listing shows to be wrong, without reading any file."""
    sizes = {item.path: item.size for item in store.list()}
    wrong = (entry.path for entry in published.files if sizes.get(entry.path) != entry.size)
    return next((f"{path} is missing or has the wrong size" for path in wrong), None)


def revised(path: str, revision: int) -> str:
    return path if revision == 1 else f"{path}.v{revision}"


def shapes_of(place: str) -> set[str]:
    """The shapes that the part in a folder may have."""
    return {names.parse(re.sub(r"\.v\d+$", "", place), is_folder).shape for is_folder in (False, True)}


def is_free(store: Store) -> bool:
    """Whether we may publish here: it is empty, or holds only an unfinished upload of ours."""
    paths = {item.path for item in store.list()}
    if manifest.PATH in paths:
        return False
    return manifest.UNFINISHED in paths or all(map(files.is_ours, paths))


class CheckpointStore:
    """The parts below a store's root, by their folders, as they were at the last `refresh`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.places: dict[str, Part] = {}
        self.unfinished: set[str] = set()

    def refresh(self) -> "CheckpointStore":
        """Nothing published is overwritten, so a manifest is read only once."""
        having = defaultdict[str, set[str]](set)
        for item in self.store.list():
            place, ours, rest = item.path.rpartition(f"/{files.OURS}/")
            if ours and files.is_plain(place) and not files.is_ours(place):
                having[f"{files.OURS}/{rest}"].add(place)
        places = sorted(having[manifest.PATH] - having[_DAMAGED])
        found = ThreadPool().each(
            lambda place: (place, self.places.get(place) or self._read(place)), places, threads=16
        )
        self.places = {place: part for place, part in sorted(found, key=lambda pair: pair[0]) if part}
        self.unfinished = having[manifest.UNFINISHED] - having[manifest.PATH]
        return self

    def _read(self, place: str) -> Part | None:
        store = self.store.child(place)
        try:
            return stored_part(store, publish.published(store))
        except Corrupt as error:
            note(f"Skipped {place}: {error}")
            return None

    def by_folder(self) -> dict[str, list[Part]]:
        """The parts, by the folder of checkpoints that each was uploaded to: "" for the root, or one below it."""
        found = defaultdict(list)
        for place, part in self.places.items():
            own = revised(part.path, part.stored.revision if part.stored else 1)
            found[place.removesuffix(own).rstrip("/") if place.endswith(f"/{own}") else ""].append(part)
        return found

    def parts(self) -> list[Part]:
        return self.by_folder()[""]

    def place_for(self, path: str) -> tuple[str, int]:
        """Where the next revision of a path goes. A repeat finds the same place, so that its upload continues."""
        latest = max(
            (part.stored.revision for part in self.places.values() if part.path == path and part.stored), default=0
        )
        revision = next(n for n in count(latest + 1) if is_free(self.store.child(revised(path, n))))
        self.unfinished.add(revised(path, revision))
        return revised(path, revision), revision

    def add(self, place: str, part: Part) -> None:
        self.places[place] = part
        self.unfinished.discard(place)

    def forget(self, stored: Stored) -> None:
        self.places = {place: part for place, part in self.places.items() if part.stored is not stored}


def merged(here: Iterable[Part], there: Iterable[Part], folder: Path) -> list[Part]:
    """The parts of a volume and of a store, with each that is in both once."""
    left = defaultdict(list)
    for part in there:
        left[part.path].append(part)
    parts = []
    for part in here:
        twin = next((other for other in reversed(left[part.path]) if _same(part, other, folder)), None)
        if twin:
            left[part.path].remove(twin)
            facts = twin.facts if twin.facts.written == part.facts.written and not part.facts.save_parts else part.facts
            parts.append(replace(part, facts=facts, stored=twin.stored, digests=twin.digests))
        elif not (part.gone and left[part.path]):
            parts.append(part)
    return [*parts, *(part for others in left.values() for part in others)]


def _same(here: Part, there: Part, folder: Path) -> bool:
    if here.gone or here.problem or here.sizes != there.sizes or not there.digests:
        return False
    if not here.name.counted and here.facts.written != there.facts.written > 0:
        return False  # The same bytes under a name that is saved over may still be a part of another save.
    if here.digests:
        return here.digests.digest == there.digests.digest
    return not manifest.verify(folder / here.root, there.digests)


def one_at(store: Store) -> Part | None:
    """The part whose own URI this is."""
    return stored_part(store, publish.published(store))
