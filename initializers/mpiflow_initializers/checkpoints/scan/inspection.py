"""Reads one part's headers: whether it is whole as far as it can show by itself, and what it says of itself."""

import re
from dataclasses import replace
from pathlib import Path

from mpiflow_initializers.checkpoints import layouts
from mpiflow_initializers.checkpoints.journal import Entry
from mpiflow_initializers.checkpoints.saves.parts import Facts, Part, Stats
from mpiflow_initializers.checkpoints.scan import file_formats, metrics, names
from mpiflow_initializers.checkpoints.scan.listing import holds_state


def inspect(path: str, folder: Path, stats: Stats, facts: Facts, *, earlier: Entry | None, vouched: bool) -> Part:
    """`earlier` is the journal's entry from before it last changed. A person or a journal may have `vouched` for it."""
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
            part = _inspect_folder(part, folder / path, earlier, vouched)
        return _described(replace(part, problem=flaw(part, folder, deep=False)), folder)
    except layouts.Incomplete as error:
        return replace(part, problem=str(error))
    except OSError as error:
        return replace(part, problem=f"it cannot be read ({error.strerror})")


def _inspect_folder(part: Part, path: Path, earlier: Entry | None, vouched: bool) -> Part:
    stats, lack, commit = part.stats or {}, "", ""
    if earlier and earlier.commit and stats.get(earlier.commit) == earlier.stats.get(earlier.commit):
        for name, stat in earlier.stats.items():  # Adding a file is fine. Changing one takes a new commit.
            if stats.get(name) != stat and not names.parse(name).is_log:
                what = "changed" if name in stats else "was removed"
                raise layouts.Incomplete(f"{name} {what} after the checkpoint was complete")
    try:
        commit = layouts.commit_file(
            layouts.Folder(path, part.sizes, part.facts.world_size, vouched), part.facts.layout
        )
    except layouts.Lacking as error:
        lack = "" if vouched else str(error)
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
    if part.facts.commit or part.facts.layout == "orbax":
        return [name for name in part.sizes if name.endswith(file_formats.WEIGHT_SUFFIXES)]
    return [
        name for name in part.sizes if name.endswith(file_formats.WEIGHT_SUFFIXES) or holds_state(names.parse(name))
    ]


def flaw(part: Part, folder: Path, *, deep: bool) -> str | None:
    for name in sorted(_files_to_check(part)):
        if not part.is_folder and not part.sizes[name]:
            return "it is empty"
        if part.is_folder and not part.facts.commit and names.parse(name).temporary:
            return f"{name} still has a temporary name"
        if found := file_formats.flaw(folder / part.root / name, deep=deep):
            return f"{name if part.is_folder else 'it'} {found}"
    return None


def _described(part: Part, folder: Path) -> Part:
    if part.problem:
        return part
    path, facts = folder / part.path, part.facts
    said = file_formats.Saved()
    if not part.is_folder or "meta.pt" in part.sizes:
        said = file_formats.saved_state(path / "meta.pt" if part.is_folder else path)
    trainer, marker = (_json_object(path / name) for name in ("trainer_state.json", layouts.MARKER))
    steps = (trainer.get("global_step"), marker.get("step"), said.step)
    step = next((number for number in steps if type(number) is int and 0 <= number < 10**18), None)
    optimizer = said.optimizer or part.name.says_optimizer or any(re.search("optim|opt_state", n) for n in part.sizes)
    unchecked: dict[str, int] = {}
    for name in () if facts.commit or facts.layout == "orbax" else _files_to_check(part):
        if not file_formats.shows_a_cut(folder / part.root / name):
            shape = names.parse(name).shape
            unchecked[shape] = min(unchecked.get(shape, part.sizes[name]), part.sizes[name])
    facts = replace(
        facts,
        step=step,
        epoch=said.epoch,
        best=_last_name(trainer.get("best_model_checkpoint") or said.best),
        optimizer=optimizer,
        unchecked=unchecked,
        metrics=metrics.of_checkpoint(path, part.name.last("step") if step is None else step),
    )
    return replace(part, facts=facts)


def _json_object(path: Path) -> dict[str, object]:
    document = file_formats.read_json(path)
    return document if isinstance(document, dict) else {}


def best_of(checkpoint: Path) -> str:
    """The name of the checkpoint that Trainer, going on from this one, takes for the best."""
    return _last_name(_json_object(checkpoint / "trainer_state.json").get("best_model_checkpoint"))


def _last_name(path: object) -> str:
    return path.rstrip("/").rpartition("/")[2] if isinstance(path, str) else ""
