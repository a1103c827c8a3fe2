"""Operators that run a job and collect its checkpoints and model."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from mpiflow.airflow.base import InputsArgument, JobArgument, OverridesArgument, SourceArgument, Terminated
from mpiflow.airflow.compat import DEFERRAL_ERRORS, Context, XComArg, exceptions, get_current_context
from mpiflow.airflow.run_identity import TaskTry
from mpiflow.airflow.run_operator import DEFERRABLE, RunOperator, parse_run_name
from mpiflow.airflow.task_instance import failed_tasks
from mpiflow.airflow.trigger import TIMED_OUT
from mpiflow.errors import BadInput, KeyConflict, MpiflowError
from mpiflow.job import MPIJob
from mpiflow.run import Run

# The trigger enforces the deadline itself. Airflow's own timeout is for when no triggerer is running.
_DEFERRAL_SLACK = timedelta(minutes=1)


class MPIJobOperator(RunOperator):
    """Runs a job, and returns its `run`, `phase`, `restarts`, `goodput`, `metrics`, `checkpoint`, `model` and more.

    A retry adopts the run, or resumes it if it failed. Clearing the task after it succeeded trains again.

    :param job: An `MPIJob` or a dict of its fields, with templates at any depth, or the path of a job file.
    :param overrides: Fields that override the job's.
    :param dataset: Replaces the job's dataset, whose globs and Secret still apply.
    :param model: The same for the model.
    :param inputs: The same for entries of the job's `inputs`, by name. The job need not have them.
    :param deferrable: Wait in the triggerer, and hold no worker slot.
    :param abandon_after: The run ends once no try has watched it for this long, plus `retry_delay`. This frees the
        GPUs when Airflow had no chance to cancel. With `None` it keeps running.
    """

    template_fields: Sequence[str] = (*RunOperator.template_fields, "job", "overrides", "dataset", "model", "inputs")

    def __init__(
        self,
        *,
        job: JobArgument,
        overrides: OverridesArgument = None,
        dataset: SourceArgument | None = None,
        model: SourceArgument | None = None,
        inputs: InputsArgument = None,
        deferrable: bool = DEFERRABLE,
        abandon_after: timedelta | None = timedelta(hours=1),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.job = job
        self.overrides = overrides
        self.dataset = dataset
        self.model = model
        self.inputs = inputs
        self.deferrable = deferrable
        self.abandon_after = abandon_after
        self._try: TaskTry | None = None

    def execute(self, context: Context) -> dict[str, Any] | None:
        self._try = this_try = TaskTry(context)
        with self._translate_errors():
            try:
                if (job := self._job()) is None:
                    return None
                return self._start(context, job, this_try)
            except (exceptions.TaskDeferred, exceptions.AirflowTaskTimeout):
                raise  # After a timeout, Airflow calls on_kill.
            except Terminated:
                if this_try.will_be_retried():
                    self.log.info("The worker is stopping. The run goes on, and the next try will adopt it.")
                else:
                    self._cancel("its Airflow task was stopped")
                raise
            except BaseException:
                if this_try.is_last:
                    self._cancel("its Airflow task failed")
                raise

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        self._try = TaskTry(context, resumed=True)
        self.run_name = event["run"]
        with self._translate_errors():
            if event["timed_out"]:
                self._cancel(TIMED_OUT)  # Again, in case the triggerer could not reach the cluster.
                raise exceptions.AirflowTaskTimeout(f"{self.run_name} was cancelled: {TIMED_OUT}.")
            return self._resume(context, event, self._try)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except DEFERRAL_ERRORS as error:
            # The trigger failed or timed out, and Airflow calls no on_kill for either.
            self._try = TaskTry(context, resumed=True)
            self._cancel(f"its Airflow task could wait no longer ({error})")
            raise

    def on_kill(self) -> None:
        super().on_kill()
        # Airflow 2 resumes a deferred task that is out of time only to call this.
        self._try = self._try or TaskTry(get_current_context(), resumed=True)
        self._cancel("its Airflow task timed out or was stopped")

    def _job(self) -> MPIJob | None:
        """The job to run. A subclass returns None if there is nothing to run."""
        return self._load_job(self.job, self.overrides, self.inputs, dataset=self.dataset, model=self.model)

    @property
    def _lease(self) -> timedelta | None:
        return None if self.abandon_after is None else self.abandon_after + self.retry_delay

    def _start(self, context: Context, job: MPIJob, this_try: TaskTry) -> dict[str, Any]:
        run = self._submit(job, this_try)
        self._publish_run(context, run.id)
        if self.deferrable:
            self._defer(context, run.id, this_try)
        return self._finish(context, run, this_try)

    def _resume(self, context: Context, event: dict[str, Any], this_try: TaskTry) -> dict[str, Any]:
        return self._finish(context, self.client.get(event["run"], lease=self._lease), this_try, event["cursor"])

    def _submit(self, job: MPIJob, this_try: TaskTry) -> Run:
        def submit(key: str) -> Run:
            run = self.client.submit(job, key, owner=this_try.owner, lease=self._lease, origin=this_try.origin)
            self.log.info("This task's run is %s.", run.id)
            return run

        if this_try.cleared_after_success:
            self.log.info("The task was cleared after it succeeded, so it trains again.")
        elif this_try.key:
            if this_try.job_name == job.name:
                with suppress(KeyConflict):
                    return submit(this_try.key)
            if earlier := self._find():
                self.log.info("The job has changed since the last try, so %s is cancelled.", earlier.id)
                earlier.cancel("its Airflow task has a new job")
            if this_try.job_name == job.name:
                with suppress(KeyConflict):  # A run that has stopped accepts new resources, and keeps its checkpoints.
                    return submit(this_try.key)
        return submit(this_try.new_key(job.name))

    def _defer(self, context: Context, run: str, this_try: TaskTry, **more: Any) -> None:
        deadline = timeout = None
        if self.execution_timeout:
            deadline = (context["ti"].start_date + self.execution_timeout).timestamp()
            timeout = timedelta(seconds=max(deadline - time.time(), 0)) + _DEFERRAL_SLACK
        lease = None if self._lease is None else self._lease.total_seconds()
        self._defer_to_trigger(
            context, timeout, mpi_run=run, waiter=this_try.owner, owns=True, lease=lease, deadline=deadline, **more
        )

    def _finish(self, context: Context, run: Run, this_try: TaskTry, cursor: str = "") -> dict[str, Any]:
        result = self._wait(context, run, cursor)
        this_try.record_success()
        return result

    def _find(self) -> Run | None:
        if self._try is None or self._try.key is None or self._try.job_name is None:
            return None
        return self.client.find(self._try.job_name, self._try.key)

    def _cancel(self, reason: str) -> None:
        """Does nothing once a later try has taken the run over."""
        try:
            if self._try and (run := self._find()):
                run.cancel(reason, owner=self._try.owner, wait=False)
                if run.record().cancel == reason:
                    self.log.info("Cancelled %s: %s.", run.id, reason)
        except MpiflowError as error:
            self.log.warning("Could not cancel the run: %s", error)


class CollectCheckpointsOperator(RunOperator):
    """Collects a run's results, whether it succeeded or not, and returns its `checkpoint`, `model` and `metrics`.

    A DAG run takes its state from its last tasks. So after collecting, this fails if a task before it has failed,
    unless a later task follows both.

    :param run: The run's name; usually `train.output["run"]`. If that is empty, no run was started, and this skips.
    :param to: A folder or `s3://` URI. The default is the job's `checkpoints.to`.
    :param keep: How many checkpoints to keep there.
    :param secret: The Secret with that store's credentials.
    """

    template_fields: Sequence[str] = (*RunOperator.template_fields, "run", "to", "keep", "secret")
    ui_color = "#fdf0d9"

    def __init__(
        self,
        *,
        run: str | XComArg,
        to: str | None = None,
        keep: int | str | None = None,
        secret: str | None = None,
        trigger_rule: str = "all_done",
        **kwargs: Any,
    ) -> None:
        super().__init__(trigger_rule=trigger_rule, **kwargs)
        self.run = run
        self.to = to
        self.keep = keep
        self.secret = secret

    def execute(self, context: Context) -> dict[str, Any]:
        if not self.run:
            self._propagate_failure(context, {})
            raise exceptions.AirflowSkipException("No run was started, so there is nothing to collect.")
        with self._translate_errors():
            run = self.client.get(parse_run_name(self.run))
            self._publish_run(context, run.id)
            collection = run.collect(self.to or None, keep=_parse_keep(self.keep), secret=self.secret or None)
            self._store_report(context, run)
            result = {"run": run.id, "phase": run.status().phase.value, **collection.model_dump(mode="json")}
            result["store_secret"] = self.secret or run.record().job.store_secret
        self.log.info("Model: %s. Newest checkpoint: %s.", collection.model or "none", collection.checkpoint or "none")
        summary = {key: result[key] for key in ("run", "phase", "model", "model_digest", "checkpoint", "metrics")}
        self._propagate_failure(context, result)
        self._emit_asset_events(context, collection.model, summary)
        return self._returned(context, result)

    def _propagate_failure(self, context: Context, result: dict[str, Any]) -> None:
        hidden = [
            task.task_id for task in self.upstream_list if not task.downstream_task_ids & self.downstream_task_ids
        ]
        if failed := failed_tasks(context["ti"], hidden):
            self._push_keys(context, result)
            done = f"{result['run']} is collected" if result else "There is nothing to collect"
            raise exceptions.AirflowFailException(f"{done}, but {', '.join(failed)} did not succeed. Its log says why.")


def _parse_keep(keep: object) -> int | None:
    if keep is None or keep == "":
        return None
    if not str(keep).isdecimal() or int(str(keep)) < 1:
        raise BadInput(f"keep is {keep!r}. Give a whole number, 1 or more.")
    return int(str(keep))
