"""Cancels or deletes many runs: those that a filter matched at one moment, and no others."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Unpack

from mpiflow.client import Client
from mpiflow.errors import BadInput, MpiflowError, RunChanged, RunNotFound
from mpiflow.model.record import Record
from mpiflow.model.run_filter import Filters, RunFilter
from mpiflow.model.status import Phase, RunStatus
from mpiflow.run import Run


class Outcome(NamedTuple):
    run: str
    result: str | None = None
    """`Deleted`, or after a cancel the run's phase. None if there is an error."""
    error: MpiflowError | None = None


OnOutcome = Callable[[Outcome], object]
DELETED = "Deleted"


class Selection:
    """The runs that match now. One that is later retried, made again or in another phase is left alone."""

    def __init__(self, client: Client, **filters: Unpack[Filters]) -> None:
        self._backend, self._filter = client.backend, RunFilter.parse(**filters)
        if self._filter == RunFilter():
            raise BadInput("Say which runs, by labels, phase, age, job or owner. For all, give the phases live,ended.")
        self.records = client.records(**filters)

    @property
    def runs(self) -> list[RunStatus]:
        """As they were when they were selected, newest first."""
        return [record.status() for record in self.records]

    @property
    def to_cancel(self) -> list[Record]:
        return [record for record in self.records if not record.phase.final]

    def to_delete(self, *, force: bool = False) -> list[Record]:
        return [record for record in self.records if not self.why_spared(record, force=force)]

    def why_spared(self, record: Record, *, force: bool = False) -> str | None:
        if not (record.phase.final or self._filter.phases):
            return "being live (add --phase live,ended)"
        if record.permanent and not force:
            return "having been applied with kubectl, which GitOps would apply and train again (add --force)"
        if record.phase.final and not (record.idle or force):
            return "with work left for a store, a registry or MLflow (add --force)"
        return None

    def cancel(self, reason: str = "Cancelled on request.", *, on_outcome: OnOutcome | None = None) -> list[Outcome]:
        """Cancel those that are live, and wait for their ends. An error is in its run's outcome, and is not raised."""
        phases = self._filter.phases and self._filter.phases | {phase for phase in Phase if phase.final}
        return _told(self._end(self.to_cancel, phases, reason, lambda run: run.cancel(reason).phase.value), on_outcome)

    def delete(self, *, force: bool = False, on_outcome: OnOutcome | None = None) -> list[Outcome]:
        """As `Run.delete` for each of `to_delete`. An error is in its run's outcome, and is not raised."""

        def delete(run: Run) -> str:
            run.delete(force=force)
            return DELETED

        records = self.to_delete(force=force)
        return _told(self._end(records, self._filter.phases, "Deleted on request.", delete), on_outcome)

    def _end(
        self, records: list[Record], phases: frozenset[Phase] | None, reason: str, finish: Callable[[Run], str]
    ) -> Iterator[Outcome]:
        """Every live run is asked to stop before any is waited for, so that their grace periods overlap."""
        handles = [Run(self._backend, record, guard=_Unchanged(record, phases)) for record in records]
        asked = {
            run.id: _try(run, partial(_ask_to_stop, reason))
            for run, record in zip(handles, records, strict=True)
            if not record.phase.final
        }
        for run in handles:
            yield asked[run.id] if run.id in asked and asked[run.id].error else _try(run, finish)


class _Unchanged:
    """A run's guard. It raises unless the run is still the one that was selected, or that one on its way to its end."""

    def __init__(self, selected: Record, phases: frozenset[Phase] | None) -> None:
        self._seen, self._phases = selected, phases

    def __call__(self, record: Record) -> None:
        seen = self._seen
        was_ending = seen.phase.final or seen.cancel is not None
        if record.uid != seen.uid:
            change = "has been deleted and made again"
        elif was_ending and record.attempt.number != seen.attempt.number:
            change = "has been submitted again"
        elif self._phases and record.phase not in self._phases and record.cancel is None:
            change = f"has gone from {seen.phase} to {record.phase}"
        else:
            self._seen = record
            return
        raise RunChanged(f"Run {record.id} {change} since it was selected, so it was left alone.")


def _ask_to_stop(reason: str, run: Run) -> str:
    return run.cancel(reason, wait=False).phase.value


def _try(run: Run, action: Callable[[Run], str]) -> Outcome:
    try:
        return Outcome(run.id, action(run))
    except RunNotFound:
        return Outcome(run.id, DELETED)
    except MpiflowError as error:
        return Outcome(run.id, error=error)
    except OSError as error:
        return Outcome(run.id, error=MpiflowError(f"Cannot change {error.filename or run.id}: {error.strerror}."))


def _told(outcomes: Iterator[Outcome], on_outcome: OnOutcome | None) -> list[Outcome]:
    done = []
    for outcome in outcomes:
        done.append(outcome)
        if on_outcome:
            on_outcome(outcome)
    return done
