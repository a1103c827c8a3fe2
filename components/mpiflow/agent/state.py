"""What an attempt keeps in the workspace: its outcome, and what the next launcher needs after this one is gone."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self


@dataclass
class State:
    starts: int = 0
    """A worker whose ranks belong to an earlier start must kill them."""
    restarts: int = 0
    seconds: float = 0
    """Of the job's timeout."""
    checkpoint: str | None = None
    """The newest one at the last fault, or empty if there was none."""
    repeats: int = 0
    """The faults since then that found no newer checkpoint."""
    launcher: float = 0
    """When the launcher that wrote this began."""
    fence: float = 0
    """While ranks may be running on a node that is cut off: the seconds that they take to stop once superseded."""
    terminated: bool = False
    """The launcher was told to stop during the last start, so it was not lost with its node."""
    version: int = 1

    @classmethod
    def of(cls, known: dict[str, Any]) -> Self:
        return cls(**{field.name: known[field.name] for field in fields(cls) if field.name in known})


class AttemptFiles:
    """These may be on a volume that hangs, so an agent calls them in a thread."""

    def __init__(self, outcome_file: str) -> None:
        self._outcome = Path(outcome_file)
        self._state = self._outcome.with_name("state.json")

    def state(self) -> State:
        refresh(self._state.parent)
        try:
            return State.of(json.loads(self._state.read_bytes()))
        except (OSError, ValueError):
            return State()

    def save(self, state: State, outcome: str | None = None) -> None:
        """Does nothing in a launcher that has been replaced, as after a network partition."""
        if self.state().launcher <= state.launcher:
            _write(self._state, json.dumps(asdict(state)))
            if outcome:
                self.end(outcome)

    def outcome(self) -> str | None:
        refresh(self._outcome.parent)
        try:
            return self._outcome.read_text().strip()
        except OSError:
            return None

    def end(self, outcome: str) -> None:
        """Tells the uploader that the attempt is over. An existing outcome is not overwritten."""
        if not self.outcome():
            _write(self._outcome, f"{outcome}\n")

    def is_over(self) -> bool:
        """Whether the attempt has ended, or a later one has begun."""
        attempt = self._outcome.parent
        with suppress(OSError):
            if any(name.isdecimal() and int(name) > int(attempt.name) for name in os.listdir(attempt.parent)):
                return True
        return self.outcome() is not None

    def superseded(self, start: int) -> bool:
        return self.is_over() or self.state().starts > start

    def previous(self) -> "AttemptFiles":
        attempt = self._outcome.parent
        return AttemptFiles(str(attempt.with_name(str(int(attempt.name) - 1)) / self._outcome.name))


def refresh(folder: Path) -> None:
    """An NFS client trusts its cache of a folder's names for up to a minute, unless the folder is opened."""
    with suppress(OSError):
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


def refresh_below(*folders: str) -> None:
    """`refresh` for these and every folder in them, each of which the walk opens."""
    for folder in folders:
        for _ in os.walk(folder):
            pass


def _write(path: Path, text: str) -> None:
    """A full volume must not stop the ranks, nor hide how they ended."""
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    with suppress(OSError):
        try:
            draft.write_text(text)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
