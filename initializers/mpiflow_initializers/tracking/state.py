"""How far a run's points have been sent: `state.json` in its tracking folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from mpiflow_initializers import files
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.tracking.curves import Curve

VERSION = 1
_NAME = "state.json"

Point = tuple[str, float, int, int]
"""A key, a value, milliseconds since the epoch, and a step."""


@dataclass
class State:
    """`points`, `params` and `tags` were read, and may or may not have been sent. They are saved before they are."""

    identity: str
    run_id: str | None = None
    cursors: dict[str, int] = field(default_factory=dict)
    start: str = ""
    curves: dict[str, Curve] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    description: str = ""
    """As it was last written, so that one which somebody has edited stays."""
    version: int = VERSION

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None if there is none, or if it is damaged."""
        try:
            fields = json.loads((folder / _NAME).read_bytes())
            if fields["version"] > VERSION:
                raise BadInput("A later release of mpiflow has tracked this run. Use that release's helper image.")
            curves = {name: Curve(**curve) for name, curve in fields["curves"].items()}
            return cls(**fields | {"curves": curves, "points": list(map(tuple, fields["points"]))})
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def save(self, folder: Path) -> None:
        files.write_atomic(folder / _NAME, json.dumps(asdict(self)).encode())
