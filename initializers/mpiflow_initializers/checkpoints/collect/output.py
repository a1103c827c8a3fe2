"""Keeps the leftovers of failed starts out of `$MPIFLOW_OUTPUT` when a run succeeds.

Nothing is cleared at a start, since a script may resume from its output. The start records what is there, and the
decision is made at the end.
"""

import os
from contextlib import suppress
from pathlib import Path

from mpiflow_initializers import files
from mpiflow_initializers.checkpoints.journal import Start
from mpiflow_initializers.checkpoints.scan import file_formats, names
from mpiflow_initializers.checkpoints.scan.listing import stats_of
from mpiflow_initializers.checkpoints.scan.names import Role
from mpiflow_initializers.checkpoints.volume import Volume

METRICS_FILE = "metrics.json"
RESULT_FILES = (*(f"{kind}_results.json" for kind in ("all", "train", "predict", "test", "eval")), METRICS_FILE)

_UNREAD = 1_000_000_000
"""The atime that a start sets on existing files. It is older than their mtime, so even `relatime` records a read."""


def is_weights(path: str) -> bool:
    name = names.parse(path)
    return name.role >= Role.POSSIBLE or (path.endswith(file_formats.WEIGHT_SUFFIXES) and not name.says_side)


def is_side_file(path: str) -> bool:
    """Whether it is clearly not a model, such as settings, results and logs."""
    name = names.parse(path)
    return not is_weights(path) and (name.is_log or name.says_side or name.suffix in (".json", ".yaml", ".yml", ".md"))


def is_log_or_result(path: str) -> bool:
    """Narrower than `is_side_file`: some models, such as XGBoost's, are JSON."""
    name = names.parse(path)
    return name.is_event_file or name.suffix == ".log" or path in RESULT_FILES


def record_start(volume: Volume) -> None:
    folder, journal = volume.outputs, volume.journal
    for path, (_, time) in stats_of(folder).items():
        with suppress(OSError):
            os.utime(folder / path, ns=(_UNREAD, time))
    noted = {path: [status.st_size, status.st_mtime_ns, status.st_atime_ns] for path, status in files.walk(folder)}
    if noted or journal.read("output-at-start.json"):
        journal.write("output-at-start.json", {"files": noted})


def set_leftovers_aside(volume: Volume) -> list[str]:
    """Returns the files that were moved, including by an earlier call."""
    folder, journal = volume.outputs, volume.journal
    document = journal.read("output-at-start.json")
    if "leftovers" not in document and document.get("files"):
        document["leftovers"] = _leftovers(folder, document["files"], journal.start())
        journal.write("output-at-start.json", document)
    moved: list[str] = document.get("leftovers", [])
    for path in moved:
        if list(stats_of(folder / path).values()) == [tuple(document["files"][path][:2])]:
            files.make_folder((aside := journal.aside / "output" / path).parent)
            os.rename(folder / path, aside)
            files.remove_empty_parents(folder / path, folder)
    return moved


def _leftovers(folder: Path, before: dict[str, list[int]], start: Start) -> list[str]:
    now = dict(files.walk(folder, lambda path: not files.is_ours(path)))
    old = [path for path, status in now.items() if before.get(path, [])[:2] == [status.st_size, status.st_mtime_ns]]
    new = now.keys() - set(old)
    read = {path for path in old if now[path].st_atime_ns != before[path][2]}
    new_weights = any(map(is_weights, new))
    new_shapes = {names.parse(path).shape for path in new}

    # With no checkpoint, the script started afresh unless there is a sign that it resumed from this folder.
    pieces = (name for name in map(names.parse, old) if not is_weights(name.path) or name.last("shard") is not None)
    continued = any(name.shape in new_shapes and not name.is_event_file for name in pieces)
    resumed_from_output = bool(read) or continued or not new or (any(map(is_weights, old)) and not new_weights)

    def is_leftover(path: str) -> bool:
        name = names.parse(path)
        if path in RESULT_FILES:
            return new_weights or not (path in read or any(map(is_weights, old)))
        if path in read:
            return False
        if _is_truncated(folder, path):
            return True
        if not start.resumed or now[path].st_mtime_ns <= start.resumed_time:
            return not (start.resumed or resumed_from_output)
        counters = [number.value for number in name.numbers if number.kind != "shard"]
        if counters and start.resumed_step is not None:  # Written after the checkpoint, but maybe for its step.
            return counters[-1] > start.resumed_step and is_weights(path)
        return is_weights(path) and new_weights and not name.best and not name.numbers

    return sorted(filter(is_leftover, old))


def _is_truncated(folder: Path, path: str) -> bool:
    try:
        temporary = any(names.parse(name).temporary for name in path.split("/"))
        return temporary or file_formats.find_damage(folder / path) is not None
    except OSError:
        return False
