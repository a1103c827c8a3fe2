"""The `upload` task: while the ranks run, note and upload each save as soon as nothing writes to it any more."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mpiflow_initializers import workspace
from mpiflow_initializers.checkpoints import checkpoint_store
from mpiflow_initializers.checkpoints.collect import collect_task
from mpiflow_initializers.checkpoints.journal import Entry
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.parts import Part
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.upload import outages
from mpiflow_initializers.checkpoints.upload.uploader import Uploader
from mpiflow_initializers.checkpoints.volume import Contents, Volume, as_seen, on_volume
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.progress import note
from mpiflow_initializers.retries import Backoff
from mpiflow_initializers.tasks.spec import UPLOADS_WORK, Task

_BUSY = "it is still being written"

# For how many seconds something must be unchanged.
_PROVEN = 0.9
_UNPROVEN = 3.0
"""No marker and no format shows that it is finished."""
_UNFINISHED = 60.0
"""It is no part of a whole save. A large side file that changes again also waits this long."""


class Follower:
    def __init__(self, task: Task, volume: Volume) -> None:
        self._task, self._volume = task, volume
        self._uploader = None
        if task.to:
            self._uploader = Uploader(
                volume, collect_task.store_of(task).child(checkpoint_store.CHECKPOINTS), selection.Retention.of(task)
            )
        self._since: dict[str, tuple[object, float]] = {}
        self._sent: dict[str, float] = {}
        self._handled: dict[str, object] = {}
        self._said: set[str] = set()
        self._retry_at, self._backoff = 0.0, Backoff(2, 20)

    def look(self) -> float:
        """Gives the seconds until the next look. A slow volume is looked at less often."""
        began = time.monotonic()
        contents, now = self._volume.scan(), time.monotonic()
        side_files = contents.listing.side_files
        seen: dict[str, object] = {part.path: part.stats for part in contents.parts if not part.gone}
        seen |= side_files | contents.listing.links
        self._since = {
            path: known if (known := self._since.get(path)) and known[0] == stats else (stats, now)
            for path, stats in seen.items()
        }

        def still(path: str, seconds: float) -> bool:
            return now - self._since[path][1] >= seconds

        def settled(path: str) -> bool:
            if path not in side_files:
                return still(path, _UNFINISHED)
            due = side_files[path][0] <= 4096 or now - self._sent.get(path, -_UNFINISHED) >= _UNFINISHED
            return still(path, _PROVEN) and due

        def is_finished(part: Part) -> bool:
            unproven = part.facts.unchecked or (part.is_folder and not part.facts.commit)
            return part.gone or bool(contents.entry_of(part)) or still(part.path, _UNPROVEN if unproven else _PROVEN)

        parts = [part if is_finished(part) else replace(part, problem=_BUSY) for part in contents.parts]
        state: dict[str, object] = {
            part.path: (part.stats, part.facts.lack, settled(part.path) and not part.facts.save_parts)
            for part in parts
            if not part.gone and part.problem != _BUSY
        }
        state |= {path: seen[path] if settled(path) else self._handled.get(path) for path in side_files}
        state |= contents.listing.links
        if (state := {path: value for path, value in state.items() if value}) != self._handled:
            contents = replace(contents, parts=parts)
            if self._upload(contents, settled):
                self._sent |= {path: now for path in side_files if state.get(path) != self._handled.get(path)}
                self._handled = state
            self._note_digests(contents)
        return min(max(1, 20 * (now - began)), 30)

    def _upload(self, contents: Contents, settled: Callable[[str], bool]) -> bool:
        if self._uploader is None:
            return True
        if time.monotonic() < self._retry_at:
            return False
        try:
            with outages.watched(lambda: collect_task.probe(self._task)):
                done = self._uploader.upload(contents, settled=settled)
        except (MpiflowError, OSError) as error:
            self._retry_at = time.monotonic() + self._backoff.delay()
            outages.report(error)
            return False
        for reason in done.skipped:
            if reason not in self._said and not reason.endswith(_BUSY):
                self._said.add(reason)
                note(f"Skipped {reason}")
        if done.unsaved:
            outages.report(done.unsaved[0])
        elif self._retry_at or not done.uploaded:  # As its last line, this ends a warning.
            note(UPLOADS_WORK)
        self._retry_at = 0.0
        self._backoff.reset()
        return True

    def _note_digests(self, contents: Contents) -> None:
        """Of what was not uploaded, so that damage is found before it is resumed from.

        A save that lacks something is noted too: should the next lack the same, neither is unfinished.
        """
        entries, journal = self._volume.journal.entries(), self._volume.journal
        for part, save in on_volume(selection.newest_first(series_of(contents.parts))):
            entry, facts = entries.get(part.path), as_seen(part, save)
            if entry is None or entry.stats != part.stats:
                entry = Entry(part.stats or {}, part.facts.commit)
            if part.problem or entry.given_up or entry.published or (entry.digests and entry.facts == facts):
                continue
            digests = entry.digests or (None if self._volume.damage(part) else self._volume.digests_of(part))
            if digests:
                journal.record(part.path, replace(entry, facts=facts, digests=digests))


def watch(task: Task, volume: Volume) -> Task:
    """Until the outcome file appears. Gives the task with that outcome, for the last collection."""
    outcome = Path(task.workspace, workspace.outcome_file(task.run, task.attempt, task.incarnation))
    follower, due = Follower(task, volume), 0.0
    while (word := _outcome(outcome)) is None:
        if time.monotonic() < due:
            time.sleep(0.2)
            continue
        try:
            pause = follower.look()
        except OSError as error:
            outages.report(error)
            pause = 10
        due = time.monotonic() + pause
    return replace(task, succeeded=word == "succeeded")


def _outcome(file: Path) -> str | None:
    """The shell that writes the file creates it empty first."""
    try:
        word = file.read_text(errors="replace").strip()
    except OSError:
        return None
    return word if word in ("succeeded", "failed") else None
