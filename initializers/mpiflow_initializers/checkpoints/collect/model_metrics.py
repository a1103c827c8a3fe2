"""The metrics of a run's model, which may differ from those of the last step in its log."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mpiflow_initializers import manifest
from mpiflow_initializers.checkpoints.collect import output
from mpiflow_initializers.checkpoints.saves.save import Save
from mpiflow_initializers.checkpoints.scan import metrics
from mpiflow_initializers.checkpoints.scan.file_formats import read_json
from mpiflow_initializers.checkpoints.scan.listing import stats_of
from mpiflow_initializers.checkpoints.volume import Volume


def of_model(outputs: Path, volume: Volume, newest: Save | None, bests: Sequence[Save]) -> dict[str, float | None]:
    """Merges the best checkpoint's metrics (if it is the model), the result files and `metrics.json`. The last wins."""
    values: dict[str, float | None] = {}
    started = volume.journal.start().time
    for best in dict.fromkeys(bests):
        if best.metrics and _is_the_model(best, volume, outputs):
            values |= best.metrics
    beside = {volume.folder, volume.folder / newest.head.name.parent} if newest else {volume.folder}
    for folder in (*sorted(beside), outputs):
        for name in (*output.RESULT_FILES, output.METRICS_FILE):
            if folder == outputs or stats_of(folder / name).get(name, (0, 0))[1] >= started:
                values |= metrics.flatten(read_json(folder / name))
    return values


def _is_the_model(save: Save, volume: Volume, outputs: Path) -> bool:
    """Whether the output's largest file of weights is one of the save's, byte for byte."""
    weights = {path: size for path, (size, _) in stats_of(outputs).items() if output.is_weights(path)}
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
        return bool(alike) and manifest.sha256_of(outputs / largest) in map(manifest.sha256_of, alike)
    return False
