"""Checkpoints in a store. Each part has its own folder there, and is published once its manifest is written."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any

from mpiflow_initializers import files, manifest
from mpiflow_initializers.checkpoints.saves.save import Facts, Part, Save, Stored
from mpiflow_initializers.checkpoints.scan import names
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import Corrupt, MpiflowError
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import note
from mpiflow_initializers.stores import Store, open_store, publish
from mpiflow_initializers.tasks.spec import Task
from mpiflow_initializers.thread_pool import ThreadPool

CHECKPOINTS = "checkpoints"
"""The checkpoints' folder below `<to>/<run>`."""
VERSION = 2
"""The version of `extra.checkpoint` in a manifest. Version 1 has no version field, and fewer facts."""

_DAMAGED = f"{files.OURS}/damaged.txt"


def run_store(task: Task) -> Store:
    """`<to>/<run>`."""
    return open_store(task.to or "", Credentials.for_task(task)).child(task.run)


def read_part(store: Store) -> Part | None:
    """The part that is published at exactly this URI."""
    return _part_of(store, publish.published(store))


def _part_of(store: Store, published: Manifest | None) -> Part | None:
    """None unless the manifest is a checkpoint's. Its name is validated, since it becomes a path on a volume."""
    described: Any = published.extra.get("checkpoint") if published else None
    match described:
        case {"name": str(path), "layout": str(), "revision": int(revision)} if (
            published and files.is_plain(path) and not files.is_ours(path)
        ):
            facts = Facts.from_json(described)
            if "version" not in described and facts.layout != "file":  # Only whole folders were published.
                facts = replace(facts, save_began=revision, save_parts=1)
            return Part(path, facts, stored=Stored(store, published, revision), digests=published)
    return None


def summary(save: Save) -> dict[str, Any]:
    return {"name": save.head.path, "step": save.step, "uri": save.head.uri}


def mark_damaged(stored: Stored, problem: str) -> None:
    """The part stays for inspection, but is no longer listed, restored or counted by `keep`."""
    stored.store.put(_DAMAGED, f"{problem}\n".encode(errors="replace"))


def missing(store: Store, published: Manifest) -> str | None:
    """The first file that a listing shows to be missing or of the wrong size. No file is read."""
    sizes = {item.path: item.size for item in store.list()}
    wrong = (entry.path for entry in published.files if sizes.get(entry.path) != entry.size)
    return next((f"{path} is missing or has the wrong size" for path in wrong), None)


def revision_path(path: str, revision: int) -> str:
    return path if revision == 1 else f"{path}.v{revision}"


def shapes_of(place: str) -> set[str]:
    """The shapes that the part in a folder may have."""
    return {names.parse(re.sub(r"\.v\d+$", "", place), is_folder).shape for is_folder in (False, True)}


def is_free(store: Store) -> bool:
    """Whether a folder is empty, or holds only an unfinished upload of ours."""
    paths = {item.path for item in store.list()}
    if manifest.PATH in paths:
        return False
    return manifest.UNFINISHED in paths or all(map(files.is_ours, paths))


class CheckpointStore:
    """The parts below a store's root as of the last `refresh`, by place: the part's path, with `.vN` if revised."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.places: dict[str, Part] = {}
        self.unfinished: set[str] = set()

    def refresh(self) -> "CheckpointStore":
        """Nothing published is overwritten, so a manifest is read only once."""
        places_with = defaultdict[str, set[str]](set)
        for item in self.store.list():
            place, ours, rest = item.path.rpartition(f"/{files.OURS}/")
            if ours and files.is_plain(place) and not files.is_ours(place):
                places_with[f"{files.OURS}/{rest}"].add(place)
        places = sorted(places_with[manifest.PATH] - places_with[_DAMAGED])
        found = ThreadPool().each(
            lambda place: (place, self.places.get(place) or self._read(place)), places, threads=16
        )
        self.places = {place: part for place, part in sorted(found, key=lambda pair: pair[0]) if part}
        self.unfinished = places_with[manifest.UNFINISHED] - places_with[manifest.PATH]
        return self

    def _read(self, place: str) -> Part | None:
        try:
            return read_part(self.store.child(place))
        except Corrupt as error:
            note(f"Skipped {place}: {error}")
            return None

    def by_folder(self) -> dict[str, list[Part]]:
        """The parts, by the folder of checkpoints that each was uploaded to: "" for the root, or one below it."""
        found = defaultdict(list)
        for place, part in self.places.items():
            own = revision_path(part.path, part.stored.revision if part.stored else 1)
            found[place.removesuffix(own).rstrip("/") if place.endswith(f"/{own}") else ""].append(part)
        return found

    def parts(self) -> list[Part]:
        return self.by_folder()[""]

    def upload(self, part: Part, folder: Path, facts: Facts, veto: Callable[[Manifest], None]) -> tuple[Stored, int]:
        """Publishes a part of the volume at `folder`, and returns where it is and how many bytes were sent.

        `veto` may raise before the manifest is written. A retry gets the same revision, so its upload continues.
        """
        revisions = (each.stored.revision for each in self.places.values() if each.path == part.path and each.stored)
        candidates = count(max(revisions, default=0) + 1)
        revision = next(n for n in candidates if is_free(self.store.child(revision_path(part.path, n))))
        self.unfinished.add(place := revision_path(part.path, revision))
        target = self.store.child(place)
        extra = {"checkpoint": {"version": VERSION, "name": part.path, "revision": revision, **asdict(facts)}}
        sent = publish.publish(folder / part.root, target, files=part.sizes.keys(), extra=extra, veto=veto)
        published = _part_of(target, sent.manifest)
        if not (published and published.stored):
            raise MpiflowError(f"Another process published {target.uri} meanwhile. Run again.")
        self.places[place] = published
        self.unfinished.discard(place)
        return published.stored, sent.bytes_transferred

    def remove(self, stored: Stored) -> None:
        publish.unpublish(stored.store)
        self.forget(stored)

    def remove_unfinished(self, place: str) -> None:
        if publish.unfinished(target := self.store.child(place)):
            publish.unpublish(target)
        self.unfinished.discard(place)

    def forget(self, stored: Stored) -> None:
        self.places = {place: part for place, part in self.places.items() if part.stored is not stored}


def merge(local: Iterable[Part], stored: Iterable[Part], folder: Path) -> list[Part]:
    """Combines the parts of a volume and of a store. A part that is in both appears once."""
    left = defaultdict(list)
    for part in stored:
        left[part.path].append(part)
    parts = []
    for part in local:
        copy = next((other for other in reversed(left[part.path]) if _is_same(part, other, folder)), None)
        if copy:
            left[part.path].remove(copy)
            facts = copy.facts if copy.facts.written == part.facts.written and not part.facts.save_parts else part.facts
            parts.append(replace(part, facts=facts, stored=copy.stored, digests=copy.digests))
        elif not (part.gone and left[part.path]):
            parts.append(part)
    return [*parts, *(part for others in left.values() for part in others)]


def _is_same(local: Part, stored: Part, folder: Path) -> bool:
    if local.gone or local.problem or local.sizes != stored.sizes or not stored.digests:
        return False
    if not local.name.counted and local.facts.written != stored.facts.written > 0:
        return False  # Under a name that is overwritten, the same bytes may belong to another save.
    if local.digests:
        return local.digests.digest == stored.digests.digest
    return not manifest.verify(folder / local.root, stored.digests)
