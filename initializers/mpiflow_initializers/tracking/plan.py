"""What the lifecycle tells a `track` task, and how a running one answers."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal, Self

OPERATION = "track"
WORKS = "MLflow is up to date: "
FAILS = "MLflow fails: "
"""How a following task's last line begins. The MLflow run follows as JSON, or else the cause."""


@dataclass(frozen=True)
class Plan:
    """`open` finds or creates the MLflow run, `follow` sends points until the attempt is over, and `end` closes it."""

    mode: Literal["open", "follow", "end"]
    url: str
    experiment: str
    identity: str
    """Unique to the run, also among deleted ones of its name. It is the tag by which the MLflow run is found again."""
    created: float
    run_id: str | None = None
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    description: str = ""

    # Only for `end`.
    ending: str = ""
    """Comes back in the result, and says which end of the run was sent."""
    status: str = ""
    ended: float = 0
    metrics: dict[str, float | None] = field(default_factory=dict)
    """The final values."""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**{name: value for name, value in json.loads(text).items() if name in cls.__dataclass_fields__})
