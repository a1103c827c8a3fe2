"""What the local backend tells a supervisor, beside the agent's settings."""

from dataclasses import dataclass

SLACK_SECONDS = 3.0
"""A driver that is alive gets this long to end the attempt first, when its timeout or its lease runs out."""


@dataclass(frozen=True)
class Plan:
    mpirun: list[str]
    """The command up to its arguments; empty if there is none."""
    resume_task: str
    staged_code: str | None
    home: str
    record: str
