"""What `prune` may delete from a run's folder: what its store is seen to hold, and what `keep` gave up."""

from functools import cached_property
from pathlib import Path

from mpiflow_initializers import workspace
from mpiflow_initializers.checkpoints import checkpoint_store
from mpiflow_initializers.checkpoints.journal import Entry
from mpiflow_initializers.checkpoints.scan.listing import stats_of
from mpiflow_initializers.checkpoints.upload.side_files import SideFiles, key_for, leftover_path, leftovers
from mpiflow_initializers.checkpoints.volume import Volume
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.stores import open_store, publish


class StoredCopies:
    """Checks the store itself and not only the journal, since it may have been emptied since the upload."""

    def __init__(self, root: Path, run: str, volume: Volume, credentials: Credentials) -> None:
        self._outputs, self._volume, self._credentials = root / workspace.output(run), volume, credentials
        self._contents = volume.scan()

    @cached_property
    def safe_parts(self) -> list[str]:
        entries = [(part, entry) for part in self._contents.parts if (entry := self._contents.entry_of(part))]
        stored = [part for part, entry in entries if not entry.given_up and self._is_in_store(entry)]
        shapes = {part.name.shape for part in stored}
        given_up = [part for part, entry in entries if entry.given_up and part.name.shape in shapes]
        return [part.path for part in (*stored, *given_up)]

    def hold_everything(self) -> bool:
        listing, safe = self._contents.listing, set(self.safe_parts)
        loose = dict(listing.side_files)
        for part in self._contents.parts:
            loose |= {} if part.path in safe else part.files
        left = leftovers(self._volume, with_output=not self._holds_model())
        return (
            not listing.unreadable
            and all(
                self._has_side_file(path, stats) or self._has_side_file(leftover_path(path), stats)
                for path, stats in loose.items()
            )
            and all(self._has_side_file(path, source[1:]) for path, source in left.items())
        )

    def _holds_model(self) -> bool:
        stats, entry = stats_of(self._outputs), self._volume.journal.model()
        return not stats or bool(entry and entry.stats == stats and self._is_in_store(entry))

    def _is_in_store(self, entry: Entry) -> bool:
        if not (entry.published and entry.digests):
            return False
        store = open_store(entry.published, self._credentials)
        stored = publish.published(store)
        return bool(stored and stored.digest == entry.digests.digest and not checkpoint_store.missing(store, stored))

    def _has_side_file(self, path: str, stats: tuple[int, int]) -> bool:
        side_files, sizes = self._side_files
        return side_files is not None and side_files.holds(path, *stats) and sizes.get(key_for(path)) == stats[0]

    @cached_property
    def _side_files(self) -> tuple[SideFiles | None, dict[str, int]]:
        if not (uri := self._volume.journal.read("store.json").get("uri")):
            return None, {}
        store = open_store(uri, self._credentials)
        return SideFiles(store).refresh(), {item.path: item.size for item in store.list()}
