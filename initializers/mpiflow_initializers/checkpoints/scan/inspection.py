"""Reads one part's headers, to check it and to get its step, metrics and other facts."""

import re
from dataclasses import replace
from pathlib import Path

from mpiflow_initializers.checkpoints import layouts
from mpiflow_initializers.checkpoints.journal import Entry
from mpiflow_initializers.checkpoints.saves.save import Facts, FileStats, Part
from mpiflow_initializers.checkpoints.scan import file_formats, metrics, names, pickles
from mpiflow_initializers.checkpoints.scan.listing import holds_state


def inspect(
    path: str, folder: Path, stats: FileStats, facts: Facts, *, earlier: Entry | None = None, trusted: bool = False
) -> Part:
    """`earlier` is its journal entry from before its last change. A `trusted` part is known to have been finished."""
    written = max((time for _, time in stats.values()), default=0)
    if facts.layout != "file":
        facts = replace(
            facts, layout=layouts.layout_of(path.rpartition("/")[2], {name.partition("/")[0] for name in stats})
        )
    part = Part(path, replace(facts, written=written), stats)
    if part.name.temporary:
        return replace(part, problem="it still has a temporary name")
    try:
        if part.is_folder:
            part = _inspect_folder(part, folder / path, earlier, trusted)
        return _with_metadata(replace(part, problem=find_damage(part, folder, deep=False)), folder)
    except layouts.Incomplete as error:
        return replace(part, problem=str(error))
    except OSError as error:
        return replace(part, problem=f"it cannot be read ({error.strerror})")


def _inspect_folder(part: Part, path: Path, earlier: Entry | None, trusted: bool) -> Part:
    stats, lack, commit = part.stats or {}, "", ""
    if earlier and earlier.commit and stats.get(earlier.commit) == earlier.stats.get(earlier.commit):
        for name, stat in earlier.stats.items():  # Adding a file is fine. Changing one takes a new commit.
            if stats.get(name) != stat and not names.parse(name).is_log:
                what = "changed" if name in stats else "was removed"
                raise layouts.Incomplete(f"{name} {what} after the checkpoint was complete")
    try:
        commit = layouts.commit_file(
            layouts.Folder(path, part.sizes, part.facts.world_size, trusted), part.facts.layout
        )
    except layouts.Lacking as error:
        lack = "" if trusted else str(error)
    if commit:
        return replace(part, facts=replace(part.facts, commit=commit, written=stats[commit][1]))
    state = {name: stat for name, stat in stats.items() if holds_state(names.parse(name))}
    if not state and not lack:
        raise layouts.Incomplete("it holds no weights")
    mixed = False
    if earlier and earlier.facts and not earlier.facts.mixed and not part.name.counted:
        before = {name: stat for name, stat in earlier.stats.items() if name in state}
        last = max(before, key=lambda name: before[name][1], default="")
        mixed = bool(last) and state[last] == before[last] and any(state[name] != before[name] for name in before)
    written = max((time for _, time in state.values()), default=part.facts.written)
    return replace(part, facts=replace(part.facts, written=written, mixed=mixed, lack=lack))


def _files_to_check(part: Part) -> list[str]:
    if not part.is_folder:
        return list(part.sizes)
    if part.is_committed:
        return [name for name in part.sizes if name.endswith(file_formats.WEIGHT_SUFFIXES)]
    return [
        name for name in part.sizes if name.endswith(file_formats.WEIGHT_SUFFIXES) or holds_state(names.parse(name))
    ]


def find_damage(part: Part, folder: Path, *, deep: bool) -> str | None:
    root = folder / part.root
    for name in sorted(_files_to_check(part)):
        if not part.is_folder and not part.sizes[name]:
            return "it is empty"
        if part.is_folder and not part.facts.commit and names.parse(name).temporary:
            return f"{name} still has a temporary name"
        if found := file_formats.find_damage(root / name, deep=deep):
            return f"{name if part.is_folder else 'it'} {found}"
    return None


def _with_metadata(part: Part, folder: Path) -> Part:
    if part.problem:
        return part
    path, facts = folder / part.path, part.facts
    state = pickles.TorchState()
    if not part.is_folder or "meta.pt" in part.sizes:
        state = pickles.torch_state(path / "meta.pt" if part.is_folder else path)
    trainer, marker = (file_formats.read_json_object(path / name) for name in (layouts.TRAINER_STATE, layouts.MARKER))
    steps = (trainer.get("global_step"), marker.get("step"), state.step)
    step = next((number for number in steps if type(number) is int and 0 <= number < 10**18), None)
    optimizer = state.optimizer or part.name.says_optimizer or any(re.search("optim|opt_state", n) for n in part.sizes)
    unchecked: dict[str, int] = {}
    for name in () if part.is_committed else _files_to_check(part):
        if not file_formats.detects_truncation(folder / part.root / name):
            shape = names.parse(name).shape
            unchecked[shape] = min(unchecked.get(shape, part.sizes[name]), part.sizes[name])
    facts = replace(
        facts,
        step=step,
        epoch=state.epoch,
        best=_base_name(trainer.get("best_model_checkpoint") or state.best),
        optimizer=optimizer,
        unchecked=unchecked,
        metrics=metrics.of_checkpoint(path, part.name.last("step") if step is None else step),
    )
    return replace(part, facts=facts)


def best_of(checkpoint: Path) -> str:
    """The name of the checkpoint that this one's Trainer state gives as the best."""
    return _base_name(file_formats.read_json_object(checkpoint / layouts.TRAINER_STATE).get("best_model_checkpoint"))


def _base_name(path: object) -> str:
    return path.rstrip("/").rpartition("/")[2] if isinstance(path, str) else ""
