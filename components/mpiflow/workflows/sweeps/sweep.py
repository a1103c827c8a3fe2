"""A handle on a sweep. Like a `Run` it holds no state: the sweep is its trials."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from mpiflow.client import Client
from mpiflow.errors import BadInput, MpiflowError, RunNotFound, WaitTimeout
from mpiflow.job import MPIJob, Registry
from mpiflow.report.status import registration_text
from mpiflow.run import OnLog
from mpiflow.workflows.sweeps import trials
from mpiflow.workflows.sweeps.grid import Values
from mpiflow.workflows.sweeps.ranking import Objective, SweepResult, rank

INTERRUPTED = "Interrupted by Ctrl-C."


class SweepFailed(MpiflowError):
    """All trials have ended, but none has a score, or some were cancelled."""

    code = "sweep-failed"

    def __init__(self, result: SweepResult) -> None:
        super().__init__(result.reason)
        self.result = result

    def __reduce__(self) -> tuple[type["SweepFailed"], tuple[SweepResult]]:
        return type(self), (self.result,)

    @property
    def worth_retrying(self) -> bool:
        causes = [run.diagnosis for run in self.result.runs if run.diagnosis]
        if any(cause.kind == "cancelled" for cause in causes):
            return False
        return any(cause.worth_retrying or cause.kind == "abandoned" for cause in causes)


class Sweep:
    """`name` is the value of the trials' label `sweep`, and `runs` are their names, in the grid's order."""

    def __init__(
        self,
        client: Client,
        name: str,
        job: MPIJob,
        objective: Objective,
        values: Sequence[Values],
        runs: Sequence[str],
        lease: timedelta | None = None,
    ) -> None:
        self.name, self.runs, self.values = name, tuple(runs), values
        self._client, self._job, self._objective, self._lease = client, job, objective, lease

    def __repr__(self) -> str:
        return f"Sweep({self.name!r})"

    def status(self) -> SweepResult:
        """The trials now. It registers nothing."""
        return rank(self.name, self._objective, self.values, trials.Trials(self._client, self.runs).statuses())

    def wait(
        self, on_log: OnLog | None = None, *, timeout: float | None = None, cancel_on_interrupt: bool = True
    ) -> SweepResult:
        """Waits for all trials, and registers the best if the job says so. Raises `SweepFailed`."""
        say, began = on_log or (lambda _: None), time.monotonic()
        followed = trials.Trials(self._client, self.runs, self._lease)
        try:
            while True:
                for line in followed.poll():
                    say(line)
                if followed.over:
                    break
                if timeout is not None and time.monotonic() - began > timeout:
                    raise WaitTimeout(f"Sweep {self.name} goes on after {timeout:g} s. Wait again, or cancel it.")
                time.sleep(followed.pause)
        except KeyboardInterrupt:
            if cancel_on_interrupt:
                say(f"{self.name}: cancelling; the ranks get their grace period to save")
                self.cancel(INTERRUPTED)
            raise
        result = rank(self.name, self._objective, self.values, followed.seen)
        if result.best is None or result.cancelled:
            raise SweepFailed(result)
        return self._register(result, result.best, self._job.register) if self._job.register else result

    def cancel(self, reason: str = "Cancelled on request.", *, owner: str | None = None, wait: bool = True) -> None:
        """Cancels the trials that have not ended. With `owner`, only those that nobody has taken over since."""
        records = []
        for name in self.runs:
            with suppress(RunNotFound):
                records.append(self._client.backend.load(name, fresh=True))
        trials.cancel(self._client, records, reason, owner, wait=wait)

    def _register(self, result: SweepResult, best: str, registry: Registry) -> SweepResult:
        """As with a run of its own, a registry's failure is told of, and fails nothing."""
        run = self._client.get(best)
        try:
            done = run.register(**registry.model_dump(), check=False)
            outcome = run.record().registration_problem or f"It is {registration_text(done)}."
        except BadInput as error:
            outcome = f"It was not registered. {error}"
        runs = tuple(run.status() if each.run == run.id else each for each in result.runs)
        return result.model_copy(update={"reason": f"{result.reason} {outcome}", "runs": runs})
