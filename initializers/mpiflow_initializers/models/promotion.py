"""A model pointer's contents, and the decisions that change them. Pure: no I/O and no clock."""

import math
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Literal

from mpiflow_initializers.errors import BadInput

_MAX_EVENTS = 2000

Action = Literal["promoted", "not-promoted", "rolled-back"]


@dataclass(frozen=True)
class Version:
    """A model that was promoted. Scores can be compared only where their `basis`, the holdout and scorer, is equal."""

    number: int
    uri: str
    digest: str | None
    run: str
    metric: str
    score: float
    basis: str
    replaced: int | None = None
    base: str | None = None
    """The digest of its base model. Empty if there was none, and None if that was not recorded."""


@dataclass(frozen=True)
class Event:
    """One decision. `version` is the one that was current after it."""

    number: int
    time: str
    action: Action
    version: int | None
    reason: str
    run: str = ""
    digest: str | None = None


@dataclass(frozen=True)
class Candidate:
    """A trained model, and its score beside that of the model that it was measured against."""

    run: str
    uri: str
    digest: str | None
    metric: str
    score: float | None
    basis: str = ""
    mode: Literal["min", "max"] = "max"
    margin: float = 0.0
    against: int | None = None
    """The version that was current when the run was planned."""
    against_base: bool = False
    """With no version yet: whether the base model was scored in its place."""
    against_score: float | None = None
    fingerprint: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class State:
    """`trained_run` and `fingerprint` are those of the last run that was judged, promoted or not."""

    versions: tuple[Version, ...] = ()
    events: tuple[Event, ...] = ()
    trained_run: str | None = None
    fingerprint: dict[str, str] = field(default_factory=dict)

    @property
    def current(self) -> Version | None:
        return self.version(self.events[-1].version) if self.events else None

    def version(self, number: int | None) -> Version | None:
        return next((version for version in self.versions if version.number == number), None)

    def verdict_on(self, candidate: Candidate) -> Event | None:
        verdicts = (event for event in self.events if (event.run, event.digest) == (candidate.run, candidate.digest))
        return next(verdicts, None)

    def with_event(self, time: str, action: Action, to: Version | None, reason: str, of: Candidate | None) -> "State":
        number = self.events[-1].number + 1 if self.events else 1
        run, digest = (of.run, of.digest) if of else ("", None)
        event = Event(number, time, action, to.number if to else None, reason, run, digest)
        return replace(self, events=(*self.events, event)[-_MAX_EVENTS:])


def is_new_base(fingerprint: dict[str, str], base: str | None, last_trained: dict[str, str]) -> bool:
    """Whether a run has another base model than a version's `base`. One with none recorded has the last run's."""
    wanted = fingerprint.get("model")
    return bool(wanted) and wanted != (last_trained.get("model", "") if base is None else base)


def judge(state: State, candidate: Candidate, time: str) -> State:
    """The state after the verdict on a candidate. A candidate is judged once, so a retry cannot undo a rollback."""
    if state.verdict_on(candidate):
        return state
    current, baseline_score = state.current, candidate.against_score
    if current and current.number != candidate.against:
        if obstacle := _not_comparable(state, current, candidate):
            return state.with_event(time, "not-promoted", current, obstacle, candidate)  # Nor does it count as trained.
        baseline_score = current.score
    new_base = current is not None and is_new_base(candidate.fingerprint, current.base, state.fingerprint)
    last_base = state.fingerprint.get("model", "")
    versions = tuple(replace(each, base=last_base) if each.base is None else each for each in state.versions)
    state = replace(state, versions=versions, trained_run=candidate.run, fingerprint=candidate.fingerprint)
    better, reason = _compare(candidate, current, baseline_score, new_base=new_base)
    if not better or candidate.score is None:
        return state.with_event(time, "not-promoted", current, reason, candidate)
    version = Version(
        number=len(state.versions) + 1,
        uri=candidate.uri,
        digest=candidate.digest,
        run=candidate.run,
        metric=candidate.metric,
        score=candidate.score,
        basis=candidate.basis,
        replaced=current.number if current else None,
        base=candidate.fingerprint.get("model", ""),
    )
    return replace(state, versions=(*state.versions, version)).with_event(time, "promoted", version, reason, candidate)


def roll_back(state: State, to: int | None, reason: str, time: str) -> State:
    """The state that names version `to`, or else the one that the current version replaced."""
    current = state.current
    if current is None:
        raise BadInput("No model has been promoted yet, so there is nothing to roll back.")
    target = state.version(current.replaced if to is None else to)
    if target is None and to is None:
        raise BadInput(f"Version {current.number} is the first, so there is none to roll back to.")
    if target is None:
        raise BadInput(f"There is no version {to}. Choose one from 1 to {len(state.versions)}.")
    if target == current:
        return state
    message = f"From version {current.number}: {reason}" if reason else f"From version {current.number}."
    return state.with_event(time, "rolled-back", target, message, None)


def _not_comparable(state: State, current: Version, candidate: Candidate) -> str | None:
    """Why a candidate cannot be compared with a version that became current while it trained."""
    move = next((event for event in reversed(state.events) if event.action != "not-promoted"), None)
    if move and move.action == "rolled-back":
        return f"The pointer was rolled back to version {current.number} meanwhile. The next run starts from that."
    if current.basis != candidate.basis:
        return f"Version {current.number} was promoted meanwhile, on another holdout or scorer. The next run retrains."
    return None


def _compare(
    candidate: Candidate, current: Version | None, baseline_score: float | None, *, new_base: bool
) -> tuple[bool, str]:
    score, metric = candidate.score, candidate.metric
    baseline = f"version {current.number}" if current else "the base model"
    if score is None or not math.isfinite(score):
        return False, f"The candidate's {metric} is missing or not a finite number. Check what the scoring job reports."
    if current is None and not candidate.against_base:
        return True, f"The first model, with {metric} {score:.6g}."
    if baseline_score is None or not math.isfinite(baseline_score):
        return (
            False,
            f"The {metric} of {baseline} is missing or not a finite number. Check what its scoring job reports.",
        )
    if current and candidate.digest and current.digest == candidate.digest:
        return False, f"The candidate has the same files as {baseline}."
    # As decimals, since in binary 0.95 - 0.94 falls short of a margin of 0.01.
    gain = (Decimal(str(score)) - Decimal(str(baseline_score))) * (1 if candidate.mode == "max" else -1)
    scores = f"{metric} is {score:.6g}, against {baseline_score:.6g} for {baseline}"
    if gain == 0 and new_base and not candidate.margin:  # The job no longer uses the current version's base model.
        return True, f"As good, and from the new base model: {scores}."
    if gain <= 0:
        return False, f"No better: {scores}."
    if gain < Decimal(str(candidate.margin)):
        return False, f"Better by less than the margin of {candidate.margin:g}: {scores}."
    return True, f"Better: {scores}."
