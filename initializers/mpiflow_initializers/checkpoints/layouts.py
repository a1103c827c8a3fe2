"""The checkpoint layouts of known frameworks: how to recognise a folder, and when it is complete.

To add a layout:
1. Write its rule here. It takes a `Folder` and returns the file that the framework writes last ("" if there is none).
   It raises `Incomplete` for a folder that cannot be loaded, and `Lacking` for a file that only some versions write.
2. Add a row to `LAYOUTS`. The first match wins. The name is stored in journals and manifests, so never change it.
3. If the framework finds its newest save by a pointer file, add that to `resume/pointer_files._framework_pointer`.
4. In tests/initializers/checkpoints, add a writer to `saves.py` and its faults to `FAULTS` in `test_recognition.py`.

A folder of no known layout is still stored, and is judged against its series (`saves/completeness.py`).
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from mpiflow_initializers.checkpoints.scan import names
from mpiflow_initializers.checkpoints.scan.file_formats import read_json, read_json_object
from mpiflow_initializers.checkpoints.scan.pickles import dcp_shard_sizes

MARKER = "_SUCCESS"
RENAMED = "_RENAMED"
DEEPSPEED_POINTER = "latest"
MEGATRON_POINTER = "latest_checkpointed_iteration.txt"
TRAINER_STATE = "trainer_state.json"

_HF_UNFINISHED = "checkpoint-is-incomplete.txt"
_HF_WEIGHTS = r"[^/]*model[^/]*\.(safetensors|bin)|.*\.distcp|.*_model_states\.pt"
_PRETRAINED_WEIGHTS = r"(adapter_|pytorch_|diffusion_pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)"
_ZERO_SHARD = r"(?:bf16_|fp16_)?zero_pp_rank_(\d+)_mp_rank_(\d+)_optim_states\.pt"


class Incomplete(Exception):
    """Why a checkpoint cannot be used."""


class Lacking(Incomplete):
    """A file that the framework usually writes is missing. Another version or setting may not write it."""


@dataclass(frozen=True)
class Folder:
    """A checkpoint's folder and the sizes of its files.

    `world_size` is the number of ranks that wrote it. A `trusted` folder is known to have been finished, so the
    pointer file beside it is not checked.
    """

    path: Path
    sizes: dict[str, int]
    world_size: int | None = None
    trusted: bool = False

    def matching(self, pattern: str) -> list[re.Match[str]]:
        return [found for name in self.sizes if (found := re.fullmatch(pattern, name))]

    def inner(self, name: str) -> "Folder":
        prefix = name + "/"
        sizes = {file.removeprefix(prefix): size for file, size in self.sizes.items() if file.startswith(prefix)}
        return replace(self, path=self.path / name, sizes=sizes)

    def require(self, name: str, fault: type[Incomplete] = Incomplete) -> str:
        if name not in self.sizes:
            raise fault(f"{name} is missing")
        return name

    def pointer(self, name: str) -> str | None:
        try:
            return os.fsdecode((self.path.parent / name).read_bytes()).strip()
        except OSError:
            return None


def _require_every_rank(what: str, ranks: Iterable[int], world_size: int | None) -> None:
    present = set(ranks)
    expected = max(max(present, default=-1) + 1, world_size or 0)
    if len(present) < expected:
        raise Lacking(f"it has {what} of {len(present)} ranks out of {expected}")


def lacking_ranks(paths: Iterable[str], world_size: int | None) -> str | None:
    """Checks that files with a rank in their names are there for every rank."""
    counts = Counter(
        shape for path in paths if (shape := re.sub(r"rank[-_]?\d+", "/", path)).count("/") == path.count("/") + 1
    )
    if (fewest := min(counts.values(), default=0)) and fewest < (world_size or 0):
        return f"it has the files of {fewest} ranks out of {world_size}"
    return None


def _hugging_face(folder: Folder) -> str:
    if _HF_UNFINISHED in folder.sizes:
        raise Incomplete(f"it holds {_HF_UNFINISHED}")
    if not isinstance(read_json(folder.path / folder.require(TRAINER_STATE, Lacking)), dict):
        raise Incomplete(f"{TRAINER_STATE} does not parse")
    if not folder.matching(f"(.*/)?({_HF_WEIGHTS})"):
        raise Lacking("the model's weights are missing")
    if states := folder.matching(r"rng_state_(\d+)\.pth"):
        _require_every_rank("the random state", (int(state[1]) for state in states), folder.world_size)
    for tag in {found[1] for found in folder.matching(r"([^/]+)/[^/]*_(?:model|optim)_states\.pt")}:
        _deepspeed(folder.inner(tag))
    return TRAINER_STATE


def _deepspeed(folder: Folder) -> str:
    models = folder.matching(r"[^/]*model_states\.pt")
    if not models:
        raise Incomplete("the model states are missing")
    shards = {(int(shard[1]), int(shard[2])) for shard in folder.matching(_ZERO_SHARD)}
    partitions = folder.matching(r"zero_pp_rank_(\d+)_mp_rank_(\d+)_model_states\.pt")
    for what, grid in (("optimizer", shards), ("model", {(int(part[1]), int(part[2])) for part in partitions})):
        if grid:
            width = max(column for _, column in grid) + 1
            _require_every_rank(f"the {what} shards", (row * width + column for row, column in grid), folder.world_size)
    if partitions and len(partitions) != len(shards):
        raise Lacking(f"it has {len(partitions)} model shards and {len(shards)} optimizer shards")
    if not (folder.trusted or (shards and folder.world_size) or _pointer_reached(folder)):
        raise Lacking(f"the file `{DEEPSPEED_POINTER}` beside it has not reached it")
    return min(model[0] for model in models)


def _step(name: str) -> int | None:
    return next((number.value for number in reversed(names.parse(name, True).numbers)), None)


def _pointer_reached(folder: Folder) -> bool:
    latest = folder.pointer(DEEPSPEED_POINTER)
    if not latest:
        return False
    ours, theirs = _step(folder.path.name), _step(latest)
    return latest == folder.path.name or (ours is not None and theirs is not None and ours < theirs)


def _dcp(folder: Folder) -> str:
    folder.require(".metadata")
    if ".metadata.tmp" in folder.sizes:
        raise Incomplete("it is being saved again")
    sizes = dcp_shard_sizes(folder.path / ".metadata")
    if sizes is None:
        raise Incomplete(".metadata is damaged")
    if not sizes and not folder.matching(r".*\.distcp"):
        raise Incomplete("it has no shards")
    for shard, size in sizes.items():
        if folder.sizes[folder.require(shard)] < size:
            raise Incomplete(f"{shard} has {folder.sizes[shard]} bytes where .metadata promises {size}")
    for unindexed in folder.matching(r"[^/]*\.distcp"):
        if not sizes and not folder.sizes[unindexed[0]]:
            raise Incomplete(f"{unindexed[0]} is empty")
    return ".metadata"


def _lightning(folder: Folder) -> str:
    if folder.matching(r"checkpoint/.*"):
        return "checkpoint/" + _deepspeed(folder.inner("checkpoint"))
    _dcp(folder)
    return folder.require("meta.pt", Lacking)


def _megatron(folder: Folder) -> str:
    name, latest = folder.path.name, folder.pointer(MEGATRON_POINTER) or ""
    reached = latest == name or (latest.isdecimal() and int(latest[:18]) >= (_step(name) or 0))
    if not (reached or folder.trusted):
        raise Lacking(f"{MEGATRON_POINTER} beside it has not reached it")
    parts = {part.name for part in folder.path.glob("mp_rank_*")}
    if parts:
        return min(folder.require(f"{part}/model_optim_rng.pt", Lacking) for part in parts)
    if "metadata.json" not in folder.sizes and folder.matching(r"[^/]*\.distcp"):
        return _dcp(folder)
    if not isinstance(read_json(folder.path / folder.require("metadata.json", Lacking)), dict):
        raise Incomplete("metadata.json does not parse")
    return "metadata.json"


def _orbax(folder: Folder) -> str:
    """On a file system Orbax commits by a rename, and only some releases also write a file."""
    return "commit_success.txt" if "commit_success.txt" in folder.sizes else ""


def _accelerate(folder: Folder) -> str:
    states = folder.matching(r"random_states_(\d+)\.pkl")
    _require_every_rank("the random state", (int(state[1]) for state in states), folder.world_size)
    return min(state[0] for state in states)


class Layout(NamedTuple):
    """A folder has this layout if its name matches `folder`, and each pattern in `children` matches a name in it."""

    name: str
    rule: Callable[[Folder], str] | None
    children: tuple[str, ...]
    folder: str = "(?s:.*)"


LAYOUTS = (
    Layout("huggingface", _hugging_face, (rf"{TRAINER_STATE}|{_HF_UNFINISHED}",)),
    Layout("huggingface", _hugging_face, (r"training_args\.bin",), folder=r"checkpoint-\d+"),
    Layout("accelerate", _accelerate, (r"random_states_\d+\.pkl",)),
    Layout("lightning", _lightning, (r"meta\.pt|.*\.distcp|checkpoint",), folder=r"(?s:.*)\.ckpt"),
    Layout("megatron", _megatron, (r"mp_rank_.*|common\.pt|metadata\.json|.*\.distcp",), folder=r"iter_\d{7,}|release"),
    Layout("deepspeed", _deepspeed, (r".*_(model|optim)_states\.pt",)),
    Layout("orbax", _orbax, (r"_CHECKPOINT_METADATA|commit_success\.txt",)),
    Layout("dcp", _dcp, (r"\.metadata(\.tmp)?|.*\.distcp",)),
    Layout("pretrained", None, (r"saved_model\.pb|model_index\.json",)),
    Layout("pretrained", None, (r"(adapter_)?config\.json", _PRETRAINED_WEIGHTS)),
)
_RULES = {layout.name: layout.rule for layout in LAYOUTS if layout.rule}


def layout_of(name: str, children: Collection[str]) -> str:
    """The first layout that matches a folder's name and the names directly in it."""
    for layout in LAYOUTS:
        if re.fullmatch(layout.folder, name) and all(
            any(map(re.compile(pattern).fullmatch, children)) for pattern in layout.children
        ):
            return layout.name
    return "unknown"


def commit_file(folder: Folder, layout: str) -> str:
    """The file that was written last to complete the checkpoint, or "" if there is none. Raises `Incomplete`."""
    if not folder.sizes.keys() - {MARKER}:
        raise Incomplete("it is empty")
    _require_indexed_shards(folder)
    for inner in {found[1] for found in folder.matching(r"(?:(.+)/)?[^/]*\.distcp")}:
        if inner or layout not in ("dcp", "lightning") or MARKER in folder.sizes:
            try:
                _dcp(folder.inner(inner) if inner else folder)
            except Incomplete as error:
                raise Incomplete(f"in {inner}, {error}" if inner else str(error)) from None
    if MARKER in folder.sizes:
        return MARKER
    if layout in _RULES:
        return _RULES[layout](folder)
    if lack := lacking_ranks((name for name in folder.sizes if names.parse(name).role), folder.world_size):
        raise Lacking(lack)
    return ""


def _require_indexed_shards(folder: Folder) -> None:
    for index in folder.matching(r"(.*/)?[^/]*\.(?:safetensors|bin)\.index\.json"):
        shards = read_json_object(folder.path / index[0]).get("weight_map")
        if not isinstance(shards, dict):
            raise Incomplete(f"{index[0]} does not parse")
        for shard in sorted(set(map(str, shards.values()))):
            folder.require((index[1] or "") + shard)
    for part in folder.matching(r"(.*)-\d{5}-of-(\d{5})(\.safetensors|\.bin)"):
        for number in range(1, int(part[2])):  # Some count from 0 and some from 1; both have these.
            folder.require(f"{part[1]}-{number:05}-of-{part[2]}{part[3]}")
        if f"{part[1]}-00000-of-{part[2]}{part[3]}" not in folder.sizes:
            folder.require(f"{part[1]}-{part[2]}-of-{part[2]}{part[3]}")
