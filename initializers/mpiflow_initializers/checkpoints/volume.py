"""The checkpoints in a folder: which are complete, which verify, and which to resume from."""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mpiflow_initializers import files, manifest
from mpiflow_initializers.checkpoints import formats, layouts, metrics, order
from mpiflow_initializers.checkpoints.state import Seal, Stamps, State

_TEMPORARY = re.compile(r"(^|[-_.])(tmp\d*|temp|partial|part|incomplete)($|[-_.])", re.IGNORECASE)
_CHECKPOINT_WORD = re.compile(r"checkpoint|ckpt|step|iter|epoch|last|latest|best|final|snapshot", re.IGNORECASE)
_ALWAYS_CHECKPOINTS = (".ckpt", ".pt", ".pth", ".npz", ".keras", ".h5")
_NEVER_CHECKPOINTS = (".log", ".csv", ".png", ".jpg", ".lock", ".md", ".py")


@dataclass(frozen=True)
class Checkpoint:
    """A file or a folder that is, or is meant to become, a checkpoint. With a `problem` it cannot be used."""

    path: Path
    step: int | None
    layout: str
    stamps: Stamps
    commit: str = ""
    problem: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def root(self) -> Path:
        """What the names in `stamps` are relative to."""
        return self.path.parent if self.layout == "file" else self.path

    def unchanged(self) -> bool:
        return stamps_of(self.path) == self.stamps


def reasons(checkpoints: Iterable[Checkpoint]) -> list[str]:
    return [f"{checkpoint.name}: {checkpoint.problem}" for checkpoint in checkpoints if checkpoint.problem]


def stamps_of(path: Path) -> Stamps:
    """Files that vanish meanwhile are left out: training code rotates its checkpoints as we look."""
    try:
        found = files.walk(path, lambda name: not files.is_ours(name)) if path.is_dir() else [(path.name, path.stat())]
        return {name: (status.st_size, status.st_mtime_ns) for name, status in found if stat.S_ISREG(status.st_mode)}
    except (FileNotFoundError, NotADirectoryError):
        return {}


def _names_a_checkpoint_file(path: Path) -> bool:
    if path.suffix in _NEVER_CHECKPOINTS:
        return False
    if path.suffix in _ALWAYS_CHECKPOINTS or order.labelled_step(path.name) is not None:
        return True
    return path.suffix in (*formats.WEIGHT_SUFFIXES, ".tar") and bool(_CHECKPOINT_WORD.search(path.name))


class Volume:
    """A folder into which training code writes checkpoints. With `finished`, that code has exited without an error."""

    def __init__(self, folder: Path, world_size: int | None = None, *, finished: bool = False) -> None:
        self.folder = folder
        self.state = State(folder)
        self._world_size = world_size
        self._finished = finished
        self._complete: dict[str, Checkpoint] = {}

    def scan(self) -> list[Checkpoint]:
        """Everything that looks like a checkpoint, newest first. Reads headers only."""
        try:
            paths = [path for path in self.folder.iterdir() if not path.name.startswith(".") and not path.is_symlink()]
        except FileNotFoundError:
            return []
        marked = {order.shape(path.name) for path in paths if os.path.exists(path / layouts.MARKER)}
        world_size = self.state.world_size() or self._world_size
        found = (
            self._look(path, world_size, self._finished and order.shape(path.name) not in marked) for path in paths
        )
        checkpoints = order.newest_first(checkpoint for checkpoint in found if checkpoint)
        self._complete = {checkpoint.name: checkpoint for checkpoint in checkpoints if not checkpoint.problem}
        return checkpoints

    def look(self, name: str, *, vouched: bool = False) -> Checkpoint | None:
        """One that a person has `vouched` for needs no marker, and no pointer beside it."""
        return self._look(self.folder / name, self.state.world_size(), vouched, vouched)

    def _look(self, path: Path, world_size: int | None, finished: bool, vouched: bool = False) -> Checkpoint | None:
        checkpoint = Checkpoint(path, order.step_in(path.name), "unknown", {})
        try:
            if not (path.is_dir() or _names_a_checkpoint_file(path)):
                return None
            if _TEMPORARY.search(path.name):
                problem = "it still has a temporary name"
                return None if checkpoint.step is None else replace(checkpoint, layout="temporary", problem=problem)
            checkpoint = replace(checkpoint, stamps=stamps_of(path))
            known = self._complete.get(path.name)
            if known and known.stamps == checkpoint.stamps:
                return known
            if path.is_dir():
                sizes = {name: size for name, (size, _) in checkpoint.stamps.items()}
                return self._look_at_folder(checkpoint, layouts.Folder(path, sizes, world_size, vouched), finished)
            return self._checked(replace(checkpoint, layout="file")) if checkpoint.stamps else None
        except FileNotFoundError:
            return None
        except OSError as error:
            return replace(checkpoint, problem=f"it cannot be read ({error.strerror})")

    def _look_at_folder(self, checkpoint: Checkpoint, folder: layouts.Folder, finished: bool) -> Checkpoint | None:
        checkpoint = replace(checkpoint, layout=layouts.layout_of(folder))
        if checkpoint.layout == "unknown" and layouts.MARKER not in folder.sizes:
            numbered = order.labelled_step(checkpoint.name) is not None or checkpoint.name.isdecimal()
            weights = any(name.endswith(formats.WEIGHT_SUFFIXES) for name in folder.sizes)
            if not (numbered or weights or self.state.seal(checkpoint.name)):
                return None
            folder = replace(folder, vouched=finished)
        seal = self.state.seal(checkpoint.name)
        if seal and seal.stamps == checkpoint.stamps:
            return _described(replace(checkpoint, commit=seal.commit))
        try:
            _need_intact(checkpoint.stamps, seal)
            return self._checked(replace(checkpoint, commit=layouts.commit_file(folder, checkpoint.layout)))
        except layouts.Incomplete as error:
            return replace(checkpoint, problem=str(error))

    def _checked(self, checkpoint: Checkpoint) -> Checkpoint:
        return _described(replace(checkpoint, problem=_flaw(checkpoint, deep=False)))

    def seal_of(self, checkpoint: Checkpoint) -> Seal | None:
        """The seal of the checkpoint as it is now, and not of an earlier one under its name."""
        seal = self.state.seal(checkpoint.name)
        return seal if seal and seal.stamps == checkpoint.stamps else None

    def verified(self, checkpoint: Checkpoint) -> Checkpoint:
        """Read every byte: against the digests of its upload if it had one, else against its formats' own checksums."""
        if checkpoint.problem:
            return checkpoint
        seal = self.seal_of(checkpoint)
        try:
            if seal and seal.manifest:
                return replace(checkpoint, problem=next(iter(manifest.verify(checkpoint.root, seal.manifest)), None))
            return replace(checkpoint, problem=_flaw(checkpoint, deep=True))
        except OSError as error:
            return replace(checkpoint, problem=f"it cannot be read ({error.strerror})")

    def newest_good(self) -> tuple[Checkpoint | None, list[Checkpoint]]:
        """The newest checkpoint that verifies, and those passed over on the way to it."""
        passed: list[Checkpoint] = []
        for checkpoint in map(self.verified, self.scan()):
            if not checkpoint.problem:
                return checkpoint, passed
            passed.append(checkpoint)
        return None, passed

    def prepare_start(self) -> tuple[Checkpoint | None, list[Checkpoint]]:
        """Like `newest_good`, and leave the folder so that a framework which looks for itself finds the same one."""
        chosen, passed = self.newest_good()
        shapes = {order.shape(name) for name in self._complete}
        for name in self._complete.keys() - {checkpoint.name for checkpoint in passed}:
            if not self.seal_of(checkpoint := self._complete[name]):  # Its ranks are not to be counted again.
                self.state.set_seal(name, Seal(checkpoint.stamps, checkpoint.commit))
        if chosen:
            self.point_at(chosen.layout, chosen.name)
        for checkpoint in passed:
            if self._is_wreck(checkpoint, shapes):
                self._unpoint(checkpoint)
                self.set_aside(checkpoint.name)
        self.state.set_world_size(self._world_size)
        return chosen, passed

    def _is_wreck(self, checkpoint: Checkpoint, shapes: set[str]) -> bool:
        """An unmarked folder that is like no complete one may be the training code's own business, and stays."""
        marked = layouts.MARKER in checkpoint.stamps or self.state.seal(checkpoint.name) is not None
        return checkpoint.layout != "unknown" or marked or order.shape(checkpoint.name) in shapes

    def set_aside(self, name: str) -> Path:
        """Nothing is deleted: a person may still rescue it, until the run is pruned."""
        files.make_folder(self.state.aside)
        place = self.state.aside / f"{name[:200]}.{os.urandom(4).hex()}"
        with suppress(FileNotFoundError):
            os.rename(self.folder / name, place)
        self.state.drop_seal(name)
        return place

    def point_at(self, layout: str, name: str) -> None:
        """Make DeepSpeed's or Megatron's own pointer name this checkpoint."""
        if pointer := layouts.pointer_for(layout, name):
            files.write_atomic(self.folder / pointer[0], os.fsencode(pointer[1]))

    def _unpoint(self, checkpoint: Checkpoint) -> None:
        if pointer := layouts.pointer_for(checkpoint.layout, checkpoint.name):
            with suppress(FileNotFoundError):
                if (self.folder / pointer[0]).read_text(errors="replace").strip() == pointer[1]:
                    (self.folder / pointer[0]).unlink()


def _need_intact(stamps: Stamps, seal: Seal | None) -> None:
    """Files may be added to a complete checkpoint. Changing one takes a new commit, or else it is damage."""
    if seal and seal.commit and stamps.get(seal.commit) == seal.stamps.get(seal.commit):
        for name, stamp in seal.stamps.items():
            if stamps.get(name) != stamp:
                what = "changed" if name in stamps else "was removed"
                raise layouts.Incomplete(f"{name} {what} after the checkpoint was complete")


def _flaw(checkpoint: Checkpoint, *, deep: bool) -> str | None:
    for name in sorted(checkpoint.stamps):
        if checkpoint.layout == "file" and not checkpoint.stamps[name][0]:
            return "it is empty"
        if found := formats.flaw(checkpoint.root / name, deep=deep):
            return f"{'it' if checkpoint.layout == 'file' else name} {found}"
    return None


def _described(checkpoint: Checkpoint) -> Checkpoint:
    """With the step that it holds, where its name gives none, and its metrics."""
    step, path = checkpoint.step, checkpoint.path
    if order.labelled_step(checkpoint.name) is None:
        said = [_step_in_json(path / "trainer_state.json", "global_step"), _step_in_json(path / layouts.MARKER, "step")]
        if path.suffix == ".ckpt":
            said.append(formats.saved_step(path / "meta.pt" if path.is_dir() else path))
        step = next((number for number in said if number is not None), step)
    return replace(checkpoint, step=step, metrics=metrics.of_checkpoint(path, step))


def _step_in_json(path: Path, key: str) -> int | None:
    document = formats.read_json(path)
    step = document.get(key) if isinstance(document, dict) else None
    return step if type(step) is int and 0 <= step < 10**18 else None
