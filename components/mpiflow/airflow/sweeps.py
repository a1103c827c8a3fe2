"""The operator that runs a sweep."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mpiflow.airflow.compat import Context, XComArg, exceptions
from mpiflow.airflow.run_identity import TaskTry
from mpiflow.airflow.sweep_trigger import SweepTrigger
from mpiflow.airflow.training import MPIJobOperator
from mpiflow.errors import KeyConflict, MpiflowError
from mpiflow.job import MPIJob
from mpiflow.model.record import run_name
from mpiflow.workflows.sweeps import submission
from mpiflow.workflows.sweeps.grid import Over
from mpiflow.workflows.sweeps.ranking import Objective
from mpiflow.workflows.sweeps.sweep import Sweep, SweepFailed


class SweepOperator(MPIJobOperator):
    """Runs a job for each combination of values, and returns what `MPIJobOperator` would for the best run.

    The result also has `sweep`, the value of the trials' label, and `trials`, with each one's `run`, `values` and
    `score`. A retry adopts the trials. Clearing a failed task gives those that did not succeed a new attempt.
    The other arguments are those of `MPIJobOperator`.

    :param over: Each field with a list of values, or settings like `env.LR=1e-4,3e-4`.
    :param best: What makes a trial the best, such as `loss:min`.
    :param parallel: How many trials run at once. The default is 4, or locally 1.
    """

    template_fields: Sequence[str] = (*MPIJobOperator.template_fields, "over", "best", "parallel")

    def __init__(self, *, over: Over | XComArg, best: str, parallel: int | str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.over: Any = over
        self.best = best
        self.parallel = parallel

    def _start(self, context: Context, job: MPIJob, this_try: TaskTry) -> dict[str, Any]:
        sweep = self._submit_sweep(job, this_try)
        context["ti"].xcom_push("sweep", sweep.name)
        if self.deferrable:
            self._defer(
                context, sweep.name, this_try, kind=SweepTrigger, trials=list(sweep.runs), grid=list(sweep.values)
            )
        return self._finish_sweep(context, sweep, this_try)

    def _resume(self, context: Context, event: dict[str, Any], this_try: TaskTry) -> dict[str, Any]:
        self.run_name, job = None, self._job()  # The links are for the best run.
        assert job
        objective = Objective.parse(self.best)
        sweep = Sweep(self.client, event["run"], job, objective, event["grid"], event["trials"], self._lease)
        return self._finish_sweep(context, sweep, this_try)

    def _submit_sweep(self, job: MPIJob, this_try: TaskTry) -> Sweep:
        def submit(key: str) -> Sweep:
            return submission.submit(
                self.client,
                job,
                self.over,
                self.best,
                parallel=self.parallel,
                key=key,
                retry="all" if this_try.was_cleared else "interrupted",
                owner=this_try.owner,
                lease=self._lease,
                origin=this_try.origin,
                on_log=self._log_line,
            )

        if this_try.cleared_after_success:
            self.log.info("The task was cleared after it succeeded, so it sweeps again.")
        elif this_try.key and this_try.job_name:
            if this_try.job_name == job.name:
                with suppress(KeyConflict):
                    return submit(this_try.key)
            earlier = run_name(this_try.job_name, this_try.key)
            self.log.info("The job has changed since the last try, so the sweep %s is cancelled.", earlier)
            submission.cancel(self.client, earlier, "its Airflow task has a new job")
        return submit(this_try.new_key(job.name))

    def _finish_sweep(self, context: Context, sweep: Sweep, this_try: TaskTry) -> dict[str, Any]:
        try:
            result = sweep.wait(self._log_line, cancel_on_interrupt=False)
        except SweepFailed as error:
            self._push_keys(context, error.result.model_dump(mode="json", include={"sweep", "trials"}))
            failure = exceptions.AirflowException if error.worth_retrying else exceptions.AirflowFailException
            raise failure(str(error)) from None
        self._log_line(result.reason)
        run = self.client.get(str(result.best))
        self._publish_run(context, run.id)
        returned = self._result(
            context, run, run.status(), **result.model_dump(mode="json", include={"sweep", "trials"})
        )
        this_try.record_success()
        return returned

    def _cancel(self, reason: str) -> None:
        if not (self._try and self._try.key and self._try.job_name):
            return
        try:
            name = run_name(self._try.job_name, self._try.key)
            submission.cancel(self.client, name, reason, owner=self._try.owner, wait=False)
        except MpiflowError as error:
            self.log.warning("Could not cancel the sweep: %s", error)
