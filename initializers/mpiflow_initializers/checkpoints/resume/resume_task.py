"""The `resume` task: choose what a start resumes from, and leave the folder so that its framework agrees."""

import os
from collections.abc import Sequence
from pathlib import Path

from mpiflow_initializers import files, workspace
from mpiflow_initializers.checkpoints import task_result
from mpiflow_initializers.checkpoints.collect import output
from mpiflow_initializers.checkpoints.journal import Entry, Start
from mpiflow_initializers.checkpoints.resume import pointer_files
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.save import Save, Series
from mpiflow_initializers.checkpoints.saves.series import series_of
from mpiflow_initializers.checkpoints.scan.listing import stats_of
from mpiflow_initializers.checkpoints.volume import Contents, Volume, as_seen, on_volume, with_problem
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.progress import note, some
from mpiflow_initializers.tasks.spec import Task


def resume(task: Task, volume: Volume) -> str | None:
    contents = volume.scan()
    found, chosen = _choose(volume, contents)
    if task.to and any(not save.whole for save in _passed_over(found, chosen)):
        _repair(task, volume)
        found, chosen = _choose(volume, contents := volume.scan())
    passed = _passed_over(found, chosen)
    said = selection.reasons(passed)
    _clear(volume, contents, found, chosen, passed)

    outputs = Path(task.workspace, workspace.output(task.run))
    if chosen is None and not said:
        kept = sorted({*(part.path for part in contents.parts if not part.gone), *contents.listing.side_files})
        kept = [path for path in kept if not output.is_log(path)]
        said = [f"{some(kept)}: not recognised as a checkpoint"] if kept else []
        if weights := sorted(filter(output.is_weights, stats_of(outputs))):
            said.append(f"{some(weights)}: saved in $MPIFLOW_OUTPUT, and not in $MPIFLOW_CHECKPOINTS")

    name = chosen.path if chosen else None
    file = Path(task.workspace, workspace.resume_file(task.run, task.attempt, task.incarnation))
    files.write_atomic(file, os.fsencode("".join(f"{line}\n" for line in (name or "", *task_result.brief(said)))))
    output.note_start(outputs)
    point = (True, chosen.step, chosen.written) if chosen and not chosen.inherited else (False, None, 0)
    volume.journal.record_start(Start(file.stat().st_mtime_ns, task.world_size, *point))
    return name


def _choose(volume: Volume, contents: Contents) -> tuple[list[Series], Save | None]:
    """The newest save that verifies."""
    parts = contents.parts
    while chosen := selection.resume_point(found := series_of(parts)):
        damage = next(((part, problem) for part in chosen.parts if (problem := volume.damage(part))), None)
        if damage is None:
            break
        parts = with_problem(parts, *damage)
    return found, chosen


def _repair(task: Task, volume: Volume) -> None:
    """After a preemption no `restore` task has run, and the store may have a good copy of what is torn here."""
    from mpiflow_initializers.checkpoints.resume import restore_task

    try:
        restore_task.restore(task, volume)
    except MpiflowError as error:
        note(f"The store cannot be read, so only the volume's checkpoints count. {error}")


def _passed_over(found: Sequence[Series], chosen: Save | None) -> list[Save]:
    """In each series, the saves after the newest that can be used."""
    passed: list[Save] = []
    for series in found:
        good = chosen if chosen in series.saves else selection.usable(series)
        passed += series.saves[series.saves.index(good) + 1 if good else 0 :][::-1]
    return passed


def _clear(volume: Volume, contents: Contents, found: list[Series], chosen: Save | None, passed: list[Save]) -> None:
    """Set aside what is shown to be unfinished or damaged, and inherited saves that would hide the run's own."""
    needed = set(chosen.parts) if chosen else set()
    for save in passed:
        if save.problem and (save.key or not save.head.name.temporary):
            pointer_files.unpoint(volume.folder, save)
            for part in set(save.fresh) - needed:
                volume.set_aside(part.path)
    moved = {part for save in passed if save.problem for part in save.fresh}
    if chosen and not chosen.inherited:
        for save in next(series.saves for series in found if chosen in series.saves):
            if save.inherited and save.key > chosen.key and save.head.name.base != chosen.head.facts.best:
                for part in save.fresh:
                    volume.set_aside(part.path, into=volume.journal.path / "inherited")
                    moved.add(part)
    for part, save in on_volume(selection.newest_first(found)):  # So that they are not taken for the next start's.
        entry = contents.entry_of(part)
        if part not in moved and not save.problem and not (entry and entry.facts):
            known = (entry.digests, entry.published, entry.given_up) if entry else (None, None, False)
            volume.journal.record(part.path, Entry(part.stats or {}, part.facts.commit, as_seen(part, save), *known))
    if chosen:
        pointer_files.point_at(volume.folder, contents.listing, chosen)
