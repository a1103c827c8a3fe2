"""The trigger that waits for a sweep. Airflow imports it on the triggerer's loop, so the core is left to a thread."""

import asyncio
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from mpiflow.airflow.trigger import MPIJobTrigger, in_thread
from mpiflow.errors import MpiflowError

if TYPE_CHECKING:
    from mpiflow.workflows.sweeps.grid import Values
    from mpiflow.workflows.sweeps.trials import Trials


@dataclass(kw_only=True, eq=False, repr=False)
class SweepTrigger(MPIJobTrigger):
    """Follows a sweep's `trials` to their end. `mpi_run` is the sweep's name."""

    trials: list[str]
    grid: list["Values"]
    """Each trial's values. The operator's `over` may have changed by the time that it resumes."""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return "mpiflow.airflow.sweep_trigger.SweepTrigger", asdict(self)

    def _more_for_the_operator(self) -> dict[str, Any]:
        return {"trials": self.trials, "grid": self.grid}

    async def _follow(self) -> None:
        trials = await in_thread(self._open_trials)
        while True:
            for line in await in_thread(trials.poll):
                self.log.info("%s", line)
            if trials.over:
                return
            await asyncio.sleep(trials.pause)

    def _open_trials(self) -> "Trials":
        client = self._connect()
        from mpiflow.workflows.sweeps.trials import Trials

        return Trials(client, self.trials, self._lease)

    def _cancel(self, reason: str) -> None:
        from mpiflow.workflows.sweeps import submission

        try:
            submission.cancel(self._connect(), self.mpi_run, reason, owner=self.waiter, wait=False)
        except MpiflowError as error:
            self.log.warning("Could not cancel the sweep %s: %s", self.mpi_run, error)
