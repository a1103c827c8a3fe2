"""The `upload` task: while the ranks run, journals and uploads each save as soon as nothing writes to it."""

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from mpiflow_initializers import files, workspace
from mpiflow_initializers.checkpoints.checkpoint_store import CHECKPOINTS, run_store
from mpiflow_initializers.checkpoints.journal import Entry
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.retention import Retention
from mpiflow_initializers.checkpoints.saves.save import FileStats, Part, Save
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.upload import outages
from mpiflow_initializers.checkpoints.upload.uploader import Uploader
from mpiflow_initializers.checkpoints.volume import Contents, Volume, on_volume, recorded_facts
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.progress import note, set_suffix
from mpiflow_initializers.retries import Backoff
from mpiflow_initializers.tasks.checkpoint_list import Listed, to_suffix
from mpiflow_initializers.tasks.spec import UPLOADS_WORK, Task

_BUSY = "it is still being written"

# Seconds for which a path must be unchanged before it is uploaded.
_QUIET = 0.9
_QUIET_UNPROVEN = 3.0
"""For a part that no marker or format shows to be finished."""
_QUIET_UNFINISHED = 60.0
"""For a part of no whole save. It is also the least time between two uploads of a large side file."""


def watch(task: Task, volume: Volume) -> Task:
    """Polls the volume until the outcome file appears. Returns the task with that outcome, for the last collection."""
    outcome_file = Path(task.workspace, workspace.outcome_file(task.run, task.attempt, task.incarnation))
    watcher, due, has_begun = _Watcher(task, volume), 0.0, False
    while (succeeded := _has_succeeded(outcome_file)) is None:
        try:
            outcome_file.parent.stat()
            has_begun = True
        except OSError as error:
            if has_begun and isinstance(error, FileNotFoundError):  # No outcome can come now.
                raise MpiflowError(f"The folder {outcome_file.parent} was deleted while the run was live.") from error
        if time.monotonic() < due:
            time.sleep(0.2)
            continue
        try:
            pause = watcher.poll()
        except OSError as error:
            outages.report(error)
            pause = 10
        due = time.monotonic() + pause
    set_suffix("")
    return replace(task, succeeded=succeeded)


def _has_succeeded(outcome_file: Path) -> bool | None:
    """None until the file holds an outcome."""
    files.refresh(outcome_file.parent)
    try:
        return {b"succeeded": True, b"failed": False}.get(outcome_file.read_bytes().strip())
    except OSError:
        return None


def _is_done(entry: Entry | None) -> bool:
    return entry is not None and bool(entry.published or entry.given_up)


def _listed(save: Save) -> Listed:
    stored = save.head.stored if all(part.stored for part in save.parts) else None
    return Listed(save.head.path, save.step, stored.revision if stored else 0)


class _Watcher:
    def __init__(self, task: Task, volume: Volume) -> None:
        self._task, self._volume = task, volume
        self._uploader = Uploader(volume, run_store(task).child(CHECKPOINTS), Retention.of(task)) if task.to else None
        self._debouncer = _Debouncer()
        self._uploaded_state: dict[str, object] = {}
        self._logged: set[str] = set()
        self._retry_at, self._backoff = 0.0, Backoff(2, 20)

    def poll(self) -> float:
        """Returns the seconds until the next poll. A volume that is slow to scan is polled less often."""
        began = time.monotonic()
        contents, now = self._volume.scan(), time.monotonic()
        contents = self._debouncer.observe(contents, now)
        if (state := self._settled_state(contents)) != self._uploaded_state:
            if self._list_checkpoints(contents) and not self._retry_at:  # In an outage its report stays the last line.
                note("Found a checkpoint.")
            if self._upload(contents):
                changed = (path for path in state if state[path] != self._uploaded_state.get(path))
                self._debouncer.mark_sent(path for path in changed if path in contents.listing.side_files)
                self._uploaded_state = state
            self._record_digests(contents)
        return min(max(1, 20 * (now - began)), 30)

    def _settled_state(self, contents: Contents) -> dict[str, object]:
        """What is ready for upload, by path. The store is contacted only when this changes."""
        is_settled = self._debouncer.is_settled
        state: dict[str, object] = {
            part.path: (part.stats, part.facts.lack, is_settled(part.path) and not part.facts.save_parts)
            for part in contents.parts
            if not part.gone and part.problem != _BUSY
        }
        for path, stats in contents.listing.side_files.items():
            if value := stats if is_settled(path) else self._uploaded_state.get(path):
                state[path] = value
        return state | contents.listing.links

    def _list_checkpoints(self, contents: Contents) -> bool:
        """Adds the newest checkpoints to each later line. True if they have changed."""
        now = replace(contents, entries=self._volume.journal.entries())
        parts = [part for part in now.parts if not part.gone and not _is_done(now.entry_of(part))]
        saves = selection.resumable(series_of([*parts, *(self._uploader.stored_parts() if self._uploader else ())]))
        return bool(saves) and set_suffix(to_suffix(map(_listed, saves)))

    def _upload(self, contents: Contents) -> bool:
        """False while the store fails."""
        if self._uploader is None:
            return True
        if time.monotonic() < self._retry_at:
            return False
        try:
            with outages.monitor(self._task):
                done = self._uploader.upload(contents, settled=self._debouncer.is_settled)
        except (MpiflowError, OSError) as error:
            self._retry_at = time.monotonic() + self._backoff.delay()
            self._list_checkpoints(contents)
            outages.report(error)
            return False
        self._list_checkpoints(contents)
        for reason in done.skipped:
            if reason not in self._logged and not reason.endswith(_BUSY):
                self._logged.add(reason)
                note(f"Skipped {reason}")
        if done.unsaved:
            outages.report(done.unsaved[0])
        else:  # As the last log line, this clears the run's warning.
            note(UPLOADS_WORK)
        self._retry_at = 0.0
        self._backoff.reset()
        return True

    def _record_digests(self, contents: Contents) -> None:
        """Journals the digests of parts that were not uploaded, so that damage is found before a resume.

        A save that lacks something is journaled too: if the next one lacks the same, neither is unfinished.
        """
        entries, journal = self._volume.journal.entries(), self._volume.journal
        for part, save in on_volume(selection.newest_first(series_of(contents.parts))):
            entry, facts = entries.get(part.path), recorded_facts(part, save)
            if entry is None or entry.stats != part.stats:
                entry = Entry(part.stats or {}, part.facts.commit)
            if part.problem or entry.given_up or entry.published or (entry.digests and entry.facts == facts):
                continue
            digests = entry.digests or (None if self._volume.damage(part) else self._volume.digests_of(part))
            if digests:
                journal.record(part.path, replace(entry, facts=facts, digests=digests))


class _Debouncer:
    """Decides when a path has been unchanged for long enough to be uploaded."""

    def __init__(self) -> None:
        self._now = 0.0
        self._side_files: FileStats = {}
        self._first_seen: dict[str, tuple[object, float]] = {}
        self._sent_at: dict[str, float] = {}

    def observe(self, contents: Contents, now: float) -> Contents:
        """Returns the scan with a problem set on each part that may still be being written."""
        self._now, self._side_files = now, contents.listing.side_files
        current = {part.path: part.stats for part in contents.parts if not part.gone} | self._side_files
        self._first_seen = {
            path: known if (known := self._first_seen.get(path)) and known[0] == stats else (stats, now)
            for path, stats in current.items()
        }
        parts = [part if self._is_finished(part, contents) else replace(part, problem=_BUSY) for part in contents.parts]
        return replace(contents, parts=parts)

    def is_settled(self, path: str) -> bool:
        """Whether a side file, or a part of no whole save, may be uploaded now."""
        if path not in self._side_files:
            return self._unchanged_for(path) >= _QUIET_UNFINISHED
        since_sent = self._now - self._sent_at.get(path, -_QUIET_UNFINISHED)
        is_small = self._side_files[path][0] <= 4096
        return self._unchanged_for(path) >= _QUIET and (is_small or since_sent >= _QUIET_UNFINISHED)

    def mark_sent(self, paths: Iterable[str]) -> None:
        self._sent_at |= dict.fromkeys(paths, self._now)

    def _is_finished(self, part: Part, contents: Contents) -> bool:
        if part.gone or contents.entry_of(part):
            return True
        unproven = part.facts.unchecked or (part.is_folder and not part.facts.commit)
        return self._unchanged_for(part.path) >= (_QUIET_UNPROVEN if unproven else _QUIET)

    def _unchanged_for(self, path: str) -> float:
        return self._now - self._first_seen[path][1]
