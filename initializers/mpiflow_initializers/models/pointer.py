"""A model pointer: one small file, in a folder or S3, that names the current model and keeps its history.

Every change replaces the whole file, so a reader sees one model or the other, and of two writers
that race, the second decides again on the first one's result.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Any, TypeVar

from mpiflow_initializers import manifest
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.models import promotion
from mpiflow_initializers.models.promotion import Candidate, Event, State, Version
from mpiflow_initializers.stores import open_store
from mpiflow_initializers.stores.atomic_file import AtomicFile

FILE = "mpiflow-pointer.json"
FORMAT = 1

_PAGE_BYTES = 3500
"""A task's result must fit a pod's termination message."""

Stored = TypeVar("Stored", Version, Event)


class Pointer:
    def __init__(self, uri: str, credentials: Credentials | None = None) -> None:
        self._credentials = credentials or Credentials()
        store = open_store(uri, self._credentials)
        self.uri = store.uri
        self._file = AtomicFile(store, FILE, self._revision)

    def read(self) -> State:
        """An empty state if nothing has been written yet."""
        return _decode(self._file.read(), self.uri)

    def promote(self, candidate: Candidate) -> State:
        """Judge the candidate, and move to it if it is better. The verdict is the state's `verdict_on(candidate)`."""
        return self._change(lambda state: promotion.judge(state, candidate, _now()))

    def roll_back(self, to: int | None = None, reason: str = "") -> State:
        """Move to version `to`, or else to the one that the current version replaced."""
        target = promotion.roll_back(self.read(), to, reason, _now()).current
        assert target is not None
        if open_store(target.uri, self._credentials).read(manifest.PATH) is None:
            raise MpiflowError(f"Version {target.number} is gone from {target.uri}. Choose another with --to.")
        # With the target fixed, two concurrent rollbacks go back one version and not two.
        return self._change(lambda state: promotion.roll_back(state, target.number, reason[:200], _now()))

    def _revision(self, data: bytes) -> int:
        return max((event.number for event in _decode(data, self.uri).events), default=0)

    def _change(self, decide: Callable[[State], State]) -> State:
        after = State()

        def change(data: bytes | None) -> bytes | None:
            nonlocal after
            before = _decode(data, self.uri)
            after = decide(before)
            return None if after == before else _encode(after)

        self._file.update(change)
        return after


def operate(operation: str, arguments: dict[str, Any], credentials: Credentials) -> dict[str, Any]:
    """Runs `pointer.show`, `.history`, `.promote` or `.rollback`, from JSON data to JSON data."""
    pointer = Pointer(arguments["pointer"], credentials)
    match operation:
        case "pointer.show":
            return _summary(pointer.read())
        case "pointer.history":
            return _page(pointer.read(), arguments.get("before"))
        case "pointer.rollback":
            return _summary(pointer.roll_back(arguments.get("to"), arguments.get("reason", "")))
        case "pointer.promote":
            candidate = Candidate(**json.loads(arguments["candidate"]))
            state = pointer.promote(candidate)
            verdict = state.verdict_on(candidate)
            return _summary(state) | {"verdict": verdict and asdict(verdict)}
    raise BadInput(f"There is no operation {operation!r}. Use a helper image of the same release as the client.")


def _summary(state: State) -> dict[str, Any]:
    current = state.current
    return {"current": current and asdict(current), "trained_run": state.trained_run, "fingerprint": state.fingerprint}


def _page(state: State, before: int | None) -> dict[str, Any]:
    """The newest events below the number `before`, as many as fit."""
    page: list[dict[str, Any]] = []
    for event in reversed(state.events):
        if before is None or event.number < before:
            version = state.version(event.version)
            entry = asdict(event) | {"model": version and version.uri}
            if page and len(json.dumps([*page, entry])) > _PAGE_BYTES:
                return {"events": page, "more": True}
            page.append(entry)
    return {"events": page, "more": False}


def _encode(state: State) -> bytes:
    """`current` is there for readers such as a model server's start-up script."""
    document = {"format": FORMAT, "current": state.current and asdict(state.current), **asdict(state)}
    return json.dumps(document, indent=1, allow_nan=False).encode() + b"\n"


def _decode(data: bytes | None, uri: str) -> State:
    if data is None:
        return State()
    try:
        document = json.loads(data)
        if document["format"] > FORMAT:
            raise MpiflowError(f"The pointer {uri} was written by a later release of mpiflow. Upgrade to use it.")
        versions = tuple(_from_known_fields(Version, version) for version in document["versions"])
        events = tuple(_from_known_fields(Event, event) for event in document["events"])
        return State(versions, events, document["trained_run"], dict(document["fingerprint"]))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise MpiflowError(
            f"{uri}/{FILE} is damaged and was left as it is. Restore it, or use a new pointer."
        ) from None


def _from_known_fields(kind: type[Stored], data: dict[str, Any]) -> Stored:
    names = {field.name for field in fields(kind)}
    return kind(**{name: value for name, value in data.items() if name in names})


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
