"""The `resume` task: chooses the save that a start resumes from, and prepares the folder so its framework agrees."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mpiflow_initializers import files, workspace
from mpiflow_initializers.checkpoints import task_result
from mpiflow_initializers.checkpoints.collect import output
from mpiflow_initializers.checkpoints.journal import Entry, Start
from mpiflow_initializers.checkpoints.resume import pointer_files
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.save import Part, Save, Series
from mpiflow_initializers.checkpoints.scan import names
from mpiflow_initializers.checkpoints.scan.listing import stats_of
from mpiflow_initializers.checkpoints.volume import Contents, Volume, on_volume, recorded_facts
from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.progress import note, some
from mpiflow_initializers.tasks.spec import Task


def resume(task: Task, volume: Volume) -> str | None:
    def find_damage(save: Save) -> tuple[Part, str] | None:
        return next(((part, problem) for part in save.parts if (problem := volume.damage(part))), None)

    contents = volume.scan()
    all_series, chosen = selection.newest_verified(contents.parts, find_damage)
    if task.to and any(not save.whole for save in _passed_over(all_series, chosen)):
        _repair(task, volume)
        contents = volume.scan()
        all_series, chosen = selection.newest_verified(contents.parts, find_damage)
    passed = _passed_over(all_series, chosen)
    reasons = selection.reasons(passed)
    moved = _set_aside(volume, all_series, chosen, passed)
    _record_saves(volume, contents, all_series, moved)
    if chosen:
        pointer_files.point_at(volume.folder, contents.listing, chosen)

    if chosen is None and not reasons:
        kept = sorted({*(part.path for part in contents.parts if not part.gone), *contents.listing.side_files})
        kept = [path for path in kept if not names.parse(path).is_log]
        reasons = [f"{some(kept)}: not recognised as a checkpoint"] if kept else []
        if weights := sorted(filter(output.is_weights, stats_of(volume.outputs))):
            reasons.append(f"{some(weights)}: saved in $MPIFLOW_OUTPUT, and not in $MPIFLOW_CHECKPOINTS")

    name = chosen.path if chosen else None
    file = Path(task.workspace, workspace.resume_file(task.run, task.attempt, task.incarnation))
    files.write_atomic(file, os.fsencode("".join(f"{line}\n" for line in (name or "", *task_result.shorten(reasons)))))
    output.record_start(volume)
    point = (True, chosen.step, chosen.written) if chosen and not chosen.inherited else (False, None, 0)
    volume.journal.record_start(Start(file.stat().st_mtime_ns, task.world_size, *point))
    return name


def _repair(task: Task, volume: Volume) -> None:
    """After a preemption no `restore` task has run, and the store may have a good copy of a torn save."""
    from mpiflow_initializers.checkpoints.resume import restore_task

    try:
        restore_task.restore(task, volume)
    except MpiflowError as error:
        note(f"The store cannot be read, so only the volume's checkpoints count. {error}")


def _passed_over(all_series: Sequence[Series], chosen: Save | None) -> list[Save]:
    """In each series, the saves after the newest that can be used."""
    passed: list[Save] = []
    for series in all_series:
        good = chosen if chosen in series.saves else selection.usable(series)
        passed += series.saves[series.saves.index(good) + 1 if good else 0 :][::-1]
    return passed


def _set_aside(volume: Volume, all_series: list[Series], chosen: Save | None, passed: list[Save]) -> set[Part]:
    """Sets aside unfinished or damaged saves, and inherited ones that would hide the run's own."""
    needed = set(chosen.parts) if chosen else set()
    for save in passed:
        if save.problem and (save.key or not save.head.name.temporary):
            pointer_files.remove_pointer(volume.folder, save)
            for part in set(save.fresh) - needed:
                volume.set_aside(part.path)
    moved = {part for save in passed if save.problem for part in save.fresh}
    if chosen and not chosen.inherited:
        for save in next(series.saves for series in all_series if chosen in series.saves):
            if save.inherited and save.key > chosen.key and save.head.name.base != chosen.head.facts.best:
                for part in save.fresh:
                    volume.set_aside(part.path, into=volume.journal.path / "inherited")
                    moved.add(part)
    return moved


def _record_saves(volume: Volume, contents: Contents, all_series: list[Series], moved: set[Part]) -> None:
    """Journals the parts that stay, so that they are not attributed to the next start."""
    for part, save in on_volume(selection.newest_first(all_series)):
        entry = contents.entry_of(part) or Entry(part.stats or {})
        if part not in moved and not save.problem and not entry.facts:
            volume.journal.record(part.path, replace(entry, commit=part.facts.commit, facts=recorded_facts(part, save)))
