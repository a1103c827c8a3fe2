"""A run's model, which the script may have saved beside its checkpoints, and that model's metrics."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mpiflow_initializers import files, manifest
from mpiflow_initializers.checkpoints.collect import output
from mpiflow_initializers.checkpoints.journal import Start
from mpiflow_initializers.checkpoints.saves import selection
from mpiflow_initializers.checkpoints.saves.save import Save, Series
from mpiflow_initializers.checkpoints.scan import metrics, names
from mpiflow_initializers.checkpoints.scan.file_formats import read_json
from mpiflow_initializers.checkpoints.scan.listing import stats_of
from mpiflow_initializers.checkpoints.scan.names import Role
from mpiflow_initializers.checkpoints.volume import Contents, Volume

_STARTING_POINTS = {"init", "initial", "base", "pretrained", "teacher", "ref", "reference"}
_LAST_CHECKPOINT_WINDOW_NS = 600 * 10**9
"""A script may write one more checkpoint this soon after its final model."""
_NON_MODEL_FOLDERS = {"runs", "logs", "wandb", "lightning_logs", "tensorboard", "samples", "checkpoints", "metadata"}


def link_into_output(
    volume: Volume, contents: Contents, all_series: Sequence[Series], best: Sequence[Save]
) -> list[str]:
    """Links the model's files into the output, unless that already has weights. Returns the paths of the saves used."""
    start = volume.journal.start()
    begun = volume.journal.read("adopted.json").get("start") == start.time  # A retry continues.
    if not begun and any(map(output.is_weights, stats_of(volume.outputs))):
        return []
    if not (saves := _final_saves(all_series, start) or [save for save in best if not save.inherited][:1]):
        return []
    volume.journal.write("adopted.json", {"start": start.time})
    for name, path in _files_of(saves, contents, start.time).items():
        if not (target := volume.outputs / name).exists():
            files.make_folder(target.parent)
            _link(volume.folder / path, target, volume.journal.path / "copying")
    return [save.head.path for save in saves]


def _link(source: Path, target: Path, draft: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError:  # The volume has no hard links, or the file is another user's.
        shutil.copy2(source, draft)
        draft.rename(target)


def _final_saves(all_series: Sequence[Series], start: Start) -> list[Save]:
    """Saves named final, else saves for inference, unless training went on after them. Otherwise those named best."""
    newest = {save for series in all_series if (save := selection.usable(series))}
    own = [
        save for save in selection.newest_first(all_series) if not save.inherited and save.head.role >= Role.POSSIBLE
    ]
    checkpoints = [s for s in own if (s.key or s.head.name.rolling) and not (s.head.name.best or s.head.name.final)]

    def is_last(save: Save) -> bool:
        later = [other.written - save.written for other in checkpoints if other.written > save.written]
        named = save.head.name.final or save.head.name.says_weights or selection.is_export(save)
        return not later or (
            named and len(later) == 1 and later[0] < _LAST_CHECKPOINT_WINDOW_NS and save.written >= start.time
        )

    saves = [save for save in own if save in newest and (start.resumed or save.written >= start.time)]
    for_use = [save for save in saves if save not in checkpoints and not save.head.name.best and is_last(save)]
    for_use = [save for save in for_use if _STARTING_POINTS.isdisjoint(save.head.name.words)]
    final = [save for save in for_use if "final" in save.head.name.words]
    chosen = final or for_use or [save for save in saves if save.head.name.best]
    return [save for save in chosen if save.head.name.parent == chosen[0].head.name.parent]


def _files_of(saves: Sequence[Save], contents: Contents, started: int) -> dict[str, str]:
    """The model's files, each with its path among the checkpoints. Loose weights take the settings beside them."""
    parts = [part for save in saves for part in save.parts]
    if len(parts) == 1 and parts[0].is_folder:
        return {name: f"{parts[0].path}/{name}" for name in parts[0].sizes}
    prefix = f"{parts[0].name.parent}/".lstrip("/")
    paths = [path for part in parts for path in part.files]
    is_new = saves[0].written >= started
    for path, (_, time) in contents.listing.side_files.items():
        inner = path.removeprefix(prefix)
        name, top = names.parse(inner), inner.partition("/")[0]
        stale = inner in output.RESULT_FILES and is_new and time < started
        if path.startswith(prefix) and not (name.is_log or name.labelled or stale or top.startswith(".")):
            paths += [] if top in _NON_MODEL_FOLDERS else [path]
    return {path.removeprefix(prefix): path for path in paths}


def metrics_of(volume: Volume, newest: Save | None, bests: Sequence[Save]) -> dict[str, float | None]:
    """Merges the best checkpoint's metrics (if it is the model), the result files and `metrics.json`. The last wins.

    They may differ from those of the last step in the log.
    """
    values: dict[str, float | None] = {}
    started = volume.journal.start().time
    for best in dict.fromkeys(bests):
        if best.metrics and _is_the_model(best, volume):
            values |= best.metrics
    beside = {volume.folder, volume.folder / newest.head.name.parent} if newest else {volume.folder}
    for folder in (*sorted(beside), volume.outputs):
        for name in output.RESULT_FILES:
            if folder == volume.outputs or stats_of(folder / name).get(name, (0, 0))[1] >= started:
                values |= metrics.flatten(read_json(folder / name))
    return values


def _is_the_model(save: Save, volume: Volume) -> bool:
    """Whether the output's largest file of weights is one of the save's, byte for byte."""
    weights = {path: size for path, (size, _) in stats_of(volume.outputs).items() if output.is_weights(path)}
    if not weights:
        return False
    largest = max(weights, key=weights.__getitem__)
    alike = [
        volume.folder / part.root / name
        for part in save.parts
        for name, size in part.sizes.items()
        if size == weights[largest] and (not part.is_folder or Path(name).name == Path(largest).name)
    ]
    with suppress(OSError):
        return bool(alike) and manifest.sha256_of(volume.outputs / largest) in map(manifest.sha256_of, alike)
    return False
