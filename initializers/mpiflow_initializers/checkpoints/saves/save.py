"""A save is the parts that belong together, and a series the saves of one shape."""

from dataclasses import dataclass
from functools import cached_property

from mpiflow_initializers.checkpoints.saves.parts import Part

Key = tuple[int, ...]
"""A save's counters: its epoch, or -1, and then its steps. Empty if its name has none."""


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


@dataclass(frozen=True, eq=False)
class Series:
    """Saves of one shape, oldest first. Unless it is `certain`, its numbers may be ranks or items and not steps."""

    saves: tuple[Save, ...]
    certain: bool
