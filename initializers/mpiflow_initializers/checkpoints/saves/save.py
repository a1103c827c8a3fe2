"""Parts, saves and series.

A part is the unit of upload: a folder that is a save, or one file of a save. A save is the parts that belong together,
and a series the saves of one shape.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from mpiflow_initializers.checkpoints.scan import names
from mpiflow_initializers.checkpoints.scan.names import Name, Role
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.stores import Store

FileStats = dict[str, tuple[int, int]]
"""Each file's size and mtime in nanoseconds, by name."""
Key = tuple[int, ...]
"""A save's counters: its epoch, or -1, and then its steps. Empty if its name has none."""


@dataclass(frozen=True)
class Facts:
    """A part's metadata, stored under these field names in the journal and in the part's manifest."""

    layout: str = "file"
    commit: str = ""
    """The file that the framework writes last in a folder."""
    step: int | None = None
    epoch: int | None = None
    """`step` and `epoch` come from the content, not from the name."""
    metrics: dict[str, float] = field(default_factory=dict)
    optimizer: bool = False
    """Whether it is known to hold an optimizer's state."""
    best: str = ""
    """The name of the checkpoint that its framework will load as the best."""
    unchecked: dict[str, int] = field(default_factory=dict)
    """For each shape of file whose format cannot show truncation, the size of the smallest."""
    written: int = 0
    start: int = 0
    """When the ranks that wrote it were started. Times are the volume's, in nanoseconds."""
    world_size: int | None = None
    inherited: bool = False
    lack: str = ""
    """What its layout's rule finds missing. It is overruled if other saves lack the same."""
    mixed: bool = False
    """The folder was being overwritten, and may hold files of two saves."""
    save_began: int | None = None
    save_parts: int | None = None
    """`save_began` and `save_parts` are set once its save has been seen whole."""

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Facts":
        """Ignores values of the wrong type, since anybody may have written to a store."""
        known: dict[str, Any] = {}
        for name, default in vars(cls()).items():
            value = document.get(name)
            if isinstance(value, dict) and isinstance(default, dict):
                known[name] = {key: number for key, number in value.items() if type(number) in (int, float)}
            elif type(value) is (int if default is None else type(default)):
                known[name] = value
        return cls(**known)


@dataclass(frozen=True)
class Stored:
    """Where a part is published. Saving again under the same name gives the next `revision`."""

    store: Store
    manifest: Manifest
    revision: int


@dataclass(frozen=True, eq=False)
class Part:
    """On the volume if it has `stats`, and in the store if it is `stored`. With neither it is `gone`."""

    path: str
    facts: Facts
    stats: FileStats | None = None
    stored: Stored | None = None
    digests: Manifest | None = None
    problem: str | None = None
    """Why it is known to be unfinished or damaged."""

    @property
    def is_folder(self) -> bool:
        return self.facts.layout != "file"

    @property
    def is_committed(self) -> bool:
        """Whether its framework has marked the folder as finished: by a file or, for Orbax, by a rename."""
        return bool(self.facts.commit) or self.facts.layout == "orbax"

    @property
    def gone(self) -> bool:
        return self.stats is None and self.stored is None

    @cached_property
    def name(self) -> Name:
        return names.parse(self.path, self.is_folder)

    @property
    def role(self) -> Role:
        if self.name.temporary:
            return Role.AUXILIARY
        if self.is_folder:
            auxiliary = not self.facts.commit and names.parse(f"{self.path}.pt").role == Role.AUXILIARY
            return Role.AUXILIARY if auxiliary else Role.WEIGHTS
        return self.name.role

    @property
    def root(self) -> str:
        """The folder that the names of its files are relative to."""
        return self.path if self.is_folder else self.name.parent

    @cached_property
    def sizes(self) -> dict[str, int]:
        if self.stats is not None:
            return {name: size for name, (size, _) in self.stats.items()}
        return {entry.path: entry.size for entry in self.stored.manifest.files} if self.stored else {}

    @property
    def files(self) -> FileStats:
        """Its files on the volume, by their paths below the checkpoints' folder."""
        return {f"{self.root}/{name}".lstrip("/"): stats for name, stats in (self.stats or {}).items()}

    @property
    def uri(self) -> str | None:
        return self.stored.store.uri if self.stored else None


@dataclass(frozen=True, eq=False)
class Save:
    """`fresh` are the parts that this save wrote. The others are carried over from the save before it."""

    parts: tuple[Part, ...]
    fresh: tuple[Part, ...]
    key: Key
    problem: str | None = None
    doubt: str | None = None
    """Why its files, though each is whole, may come from two different saves."""

    @property
    def whole(self) -> bool:
        return not (self.problem or self.doubt)

    @cached_property
    def head(self) -> Part:
        """The main part, which training code is given to load."""
        return min(
            self.parts,
            key=lambda part: (
                -part.role,
                part.name.says_auxiliary,
                not part.name.says_state,
                not part.facts.optimizer,
                part.name.numbers,
                part.path,
            ),
        )

    @property
    def path(self) -> str:
        """The path in `$MPIFLOW_RESUME_FROM`: a prefix for TensorFlow, or the folder for a loader that takes one."""
        head = self.head.name
        if head.suffix in (".index", ".data", ".meta") and len(self.parts) > 1:
            return head.path.rpartition(".")[0]
        if any(not part.is_folder and part.name.base.startswith(("random_states_", "__0_0.")) for part in self.parts):
            return head.parent or "."
        return head.path

    @property
    def step(self) -> int | None:
        head = self.head
        numbers = (head.name.last("step"), head.facts.step, head.name.last("epoch"), self.key[-1] if self.key else None)
        return next((number for number in numbers if number is not None), None)

    @cached_property
    def written(self) -> int:
        return max(part.facts.written for part in self.fresh)

    @property
    def inherited(self) -> bool:
        return all(part.facts.inherited for part in self.fresh)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return {name: value for part in self.parts for name, value in part.facts.metrics.items()}

    def is_at(self, place: str) -> bool:
        """`place` is the URI of one of its parts, or the path of one that is not stored."""
        return any(place == (part.uri or part.path) for part in self.fresh)


@dataclass(frozen=True, eq=False)
class Series:
    """Saves of one shape, oldest first. Unless it is `certain`, its numbers may be ranks or items and not steps."""

    saves: tuple[Save, ...]
    certain: bool


def with_problem(parts: Iterable[Part], damaged: Part, problem: str) -> list[Part]:
    return [replace(part, problem=problem) if part is damaged else part for part in parts]
