"""The agent's events among a run's log lines. `mpiflow.agent.events` lists them."""

from typing import TYPE_CHECKING

from mpiflow.agent.events import Event as Event
from mpiflow.agent.events import read_event as read_event

if TYPE_CHECKING:
    from mpiflow.model.status import LogLine


def parse_event(line: "LogLine") -> Event | None:
    return read_event(line.text) if line.rank is None else None
