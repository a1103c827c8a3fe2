"""Which trial is the best, and a sweep's result as text. Pure."""

from collections.abc import Sequence
from typing import Literal, Self

from mpiflow.errors import BadInput
from mpiflow.job.units import quoted
from mpiflow.model.status import Data, Phase, RunStatus
from mpiflow.report.content import Table
from mpiflow.report.markdown import render_table
from mpiflow.report.status import activity
from mpiflow.workflows.sweeps import grid
from mpiflow_initializers.progress import some


class Objective(Data, frozen=True):
    metric: str
    mode: Literal["min", "max"]

    @classmethod
    def parse(cls, text: str) -> Self:
        metric, _, mode = (part.strip() for part in str(text).rpartition(":"))
        if not metric or mode.lower() not in ("min", "max"):
            raise BadInput(f"best: {quoted(text)} is not a metric and a direction. Write loss:min or accuracy:max.")
        return cls(metric=metric, mode="min" if mode.lower() == "min" else "max")


class TrialResult(Data, frozen=True):
    run: str
    values: dict[str, str]
    score: float | None
    """The metric's last value, if the run has succeeded and that is a finite number."""


class SweepResult(Data, frozen=True):
    """`trials` and `runs` are in the grid's order. There is a `best` only once all have ended."""

    sweep: str
    objective: Objective
    best: str | None
    reason: str
    """Why that run is the best, or why none is."""
    trials: tuple[TrialResult, ...]
    runs: tuple[RunStatus, ...]

    @property
    def cancelled(self) -> list[str]:
        """The trials that were cancelled, deleted or abandoned. Any of them might have been the best."""
        return _cancelled(self.runs)

    def markdown(self) -> str:
        heading, *rows = self.rows()
        return render_table(f"Sweep {self.sweep}", self.reason, Table(heading, rows))

    def rows(self) -> list[tuple[str, ...]]:
        """A table, with its heading."""
        rows = [("RUN", *self.trials[0].values, "PHASE", self.objective.metric, "DETAIL")]
        for trial, status in zip(self.trials, self.runs, strict=True):
            score = "-" if trial.score is None else f"{trial.score:.6g}"
            note = "best" if trial.run == self.best else activity(status, 100)
            if status.phase is Phase.SUCCEEDED and trial.score is None:
                note = "not finite" if self.objective.metric in status.metrics else "not reported"
            rows.append((trial.run, *map(grid.shown, trial.values.values()), status.phase, score, note))
        return rows


def rank(sweep: str, objective: Objective, values: Sequence[grid.Values], runs: Sequence[RunStatus]) -> SweepResult:
    """Of equal scores, the first in the grid wins."""
    metric = objective.metric
    trials = [
        TrialResult(run=run.run, values=it, score=run.metrics.get(metric) if run.phase is Phase.SUCCEEDED else None)
        for it, run in zip(values, runs, strict=True)
    ]
    scores = [trial.score for trial in trials if trial.score is not None]
    best = None
    if live := sum(not run.phase.final for run in runs):
        reason = f"Sweep {sweep} goes on: {len(runs) - live} of {len(runs)} trials have ended."
    elif scores:
        score = (min if objective.mode == "min" else max)(scores)
        best = next(trial for trial in trials if trial.score == score)
        reason = f"The best is {best.run} ({grid.described(best.values)}), with {metric} {score:.6g}."
        reason += f" {scores.count(score)} trials have that score, and it is the first." * (scores.count(score) > 1)
        reason += f" Only {len(scores)} of {len(runs)} trials have a score." * (len(scores) < len(runs))
    else:
        reason = f"Sweep {sweep} has no best run: {_why_none(metric, runs)}"
    if not live and (cancelled := _cancelled(runs)):
        reason += (
            f" The sweep is incomplete, with {len(cancelled)} of {len(runs)} trials cancelled. "
            "Sweep again to continue them, or leave their values out."
        )
    name = best.run if best else None
    return SweepResult(
        sweep=sweep, objective=objective, best=name, reason=reason, trials=tuple(trials), runs=tuple(runs)
    )


def _cancelled(runs: Sequence[RunStatus]) -> list[str]:
    return [run.run for run in runs if run.diagnosis and run.diagnosis.kind in ("cancelled", "abandoned")]


def _why_none(metric: str, runs: Sequence[RunStatus]) -> str:
    succeeded = [run for run in runs if run.phase is Phase.SUCCEEDED]
    if not succeeded:
        return f"no trial succeeded. The first, {runs[0].run}: {activity(runs[0])}"
    if any(metric in run.metrics for run in succeeded):
        return f"no trial ended with a finite {metric}. The training diverged, so try other values."
    if reported := sorted({name for run in succeeded for name in run.metrics}):
        return (
            f"no trial reported {metric}, only {some(reported)}. Sweep again by one of those; nothing is trained again."
        )
    return f'no trial reported a metric. Print lines like {{"step": 1, "{metric}": 0.5}}.'
