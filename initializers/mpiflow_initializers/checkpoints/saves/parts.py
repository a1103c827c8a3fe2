"""A part is what is uploaded as one piece: a folder that is a save, or one file of a save."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from mpiflow_initializers.checkpoints.scan import names
from mpiflow_initializers.checkpoints.scan.names import Name, Role
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.stores import Store

Stats = dict[str, tuple[int, int]]
"""Each file's size and time of last change, which show whether it was touched."""


@dataclass(frozen=True)
class Facts:
    """What is known of a part. The journal and the part's manifest both hold it, so that it outlives the volume."""

    layout: str = "file"
    commit: str = ""
    """The file whose writing finished a folder."""
    step: int | None = None
    epoch: int | None = None
    """These two are what the content says."""
    metrics: dict[str, float] = field(default_factory=dict)
    optimizer: bool = False
    """Whether it is known to hold an optimizer's state."""
    best: str = ""
    """The name of the checkpoint that its framework will load as the best."""
    unchecked: dict[str, int] = field(default_factory=dict)
    """For each shape of file whose format cannot show a cut, the size of the smallest."""
    written: int = 0
    start: int = 0
    """When the ranks that wrote it were started. Times are the volume's, in nanoseconds."""
    world_size: int | None = None
    inherited: bool = False
    lack: str = ""
    """What a rule misses in a folder. Other saves with the same lack overrule that."""
    mixed: bool = False
    """A folder that was being saved over, and may hold files of two moments."""
    save_began: int | None = None
    save_parts: int | None = None
    """These two are set once its save has been seen whole."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Facts":
        """A value of the wrong type is left out: anybody may have written to a store."""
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
    """Where a part is published. One that is saved again under its name gets the next `revision`."""

    store: Store
    manifest: Manifest
    revision: int


@dataclass(frozen=True, eq=False)
class Part:
    """It is on the volume if it has `stats`, and in the store if it is `stored`. Else only the journal knows it."""

    path: str
    facts: Facts
    stats: Stats | None = None
    stored: Stored | None = None
    digests: Manifest | None = None
    problem: str | None = None
    """Why it is shown to be unfinished or damaged."""

    @property
    def is_folder(self) -> bool:
        return self.facts.layout != "file"

    @property
    def gone(self) -> bool:
        return self.stats is None and self.stored is None

    @cached_property
    def name(self) -> Name:
        return names.parse(self.path, self.is_folder)

    @property
    def role(self) -> Role:
        if self.name.temporary:
            return Role.HELPER
        if self.is_folder:
            helps = not self.facts.commit and names.parse(f"{self.path}.pt").role == Role.HELPER
            return Role.HELPER if helps else Role.WEIGHTS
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
    def files(self) -> Stats:
        """Those on the volume, by their paths below the checkpoints' folder."""
        return {f"{self.root}/{name}".lstrip("/"): stats for name, stats in (self.stats or {}).items()}

    def is_at(self, place: str) -> bool:
        """`place` is a URI in the store, or else a path."""
        return self.stored.store.uri == place if self.stored else self.path == place
