"""The steps of scheduled retraining: plan, then `MPIJobOperator`, then score and promote."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import ValidationError

from mpiflow.airflow.base import InputsArgument, JobArgument, MPIFlowOperator, OverridesArgument, SourceArgument
from mpiflow.airflow.compat import Context, XComArg, exceptions
from mpiflow.airflow.run_operator import parse_run_name
from mpiflow.airflow.training import MPIJobOperator
from mpiflow.errors import BadInput
from mpiflow.job import MPIJob
from mpiflow.report.status import registration_line
from mpiflow.workflows import retraining

PlanArgument = Mapping[str, Any] | XComArg
Score = float | Mapping[str, Any] | XComArg | None

_PLAN_OPTIONS = ("score_command", "metric", "mode", "margin", "score_overrides", "secret")
_PLAN_SWITCHES = ("compare_with_base", "warm_start", "force")


class PlanRetrainingOperator(MPIFlowOperator):
    """Skips, along with what follows it, unless the inputs or the job have changed since the last trained run.

    Otherwise it returns the plan, whose `job` is pinned by digest and has the model to start from. The arguments
    are those of `mpiflow.retraining.plan`, and `overrides` and `inputs` are as for `MPIJobOperator`.
    """

    template_fields: Sequence[str] = (
        *MPIFlowOperator.template_fields,
        *("job", "overrides", "inputs", "pointer", "holdout", *_PLAN_OPTIONS, *_PLAN_SWITCHES),
    )

    def __init__(
        self,
        *,
        job: JobArgument,
        pointer: str | XComArg,
        score_command: Sequence[str] | str,
        metric: str,
        mode: str = "max",
        margin: float | str = 0.0,
        holdout: SourceArgument | None = None,
        overrides: OverridesArgument = None,
        inputs: InputsArgument = None,
        score_overrides: Mapping[str, Any] | str | None = None,
        secret: str | None = None,
        compare_with_base: bool | str = True,
        warm_start: bool | str = True,
        force: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.job = job
        self.pointer = pointer
        self.score_command = score_command
        self.metric = metric
        self.mode = mode
        self.margin = margin
        self.holdout = holdout
        self.overrides = overrides
        self.inputs = inputs
        self.score_overrides = score_overrides
        self.secret = secret
        self.compare_with_base = compare_with_base
        self.warm_start = warm_start
        self.force = force

    def execute(self, context: Context) -> dict[str, Any]:
        with self._translate_errors():
            job = self._load_job(self.job, self.overrides, self.inputs)
            holdout = self._source(self.holdout) if self.holdout else None
            options = {name: getattr(self, name) for name in _PLAN_OPTIONS}
            options |= {name: _parse_bool(name, getattr(self, name)) for name in _PLAN_SWITCHES}
            plan = retraining.plan(
                self.client, job, str(self.pointer or ""), holdout=holdout, on_log=self._log_line, **options
            )
        self._log_line(plan.reason)
        if not plan.train:
            context["ti"].xcom_push("reason", plan.reason)
            raise exceptions.AirflowSkipException(plan.reason)
        return self._returned(context, plan.model_dump(mode="json"))


class ScoreOperator(MPIJobOperator):
    """Scores one model on the plan's holdout, as a job of its own. It returns nothing if there is no such model.

    :param plan: `PlanRetrainingOperator`'s output.
    :param run: The run that trained the candidate.
    :param role: `candidate`, or `current` for the model to beat.
    """

    template_fields: Sequence[str] = (*MPIFlowOperator.template_fields, "plan", "run", "role")

    def __init__(
        self, *, plan: PlanArgument, run: str | XComArg, role: Literal["candidate", "current"], **kwargs: Any
    ) -> None:
        super().__init__(job={}, **kwargs)
        self.plan = plan
        self.run = run
        self.role = role

    def _job(self) -> MPIJob | None:
        if self.role not in ("candidate", "current"):
            raise BadInput(f"role is {self.role!r}. Set it to 'candidate' or 'current'.")
        return retraining.scoring_jobs(self.client, _parse_plan(self.plan), parse_run_name(self.run)).get(self.role)


class PromoteOperator(MPIFlowOperator):
    """Moves the pointer to the run's model if it is better by the plan's margin.

    If it is not, the task skips, so that its outlets get no event and nothing downstream deploys. Either way, its
    XComs hold the verdict: `promoted`, `reason`, `version`, `model`, `digest`, both scores and `registration`.

    :param candidate: The candidate's score, or the metrics that hold it.
    :param current: The same for the model to beat.
    """

    template_fields: Sequence[str] = (*MPIFlowOperator.template_fields, "plan", "run", "candidate", "current")

    def __init__(
        self, *, plan: PlanArgument, run: str | XComArg, candidate: Score, current: Score = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.plan = plan
        self.run = run
        self.candidate: Any = candidate
        self.current: Any = current

    def execute(self, context: Context) -> dict[str, Any]:
        with self._translate_errors():
            plan = _parse_plan(self.plan)
            verdict = retraining.promote(self.client, plan, parse_run_name(self.run), self.candidate, self.current)
        self._log_line(verdict.reason)
        if registration := verdict.registration:
            self._log_line(registration_line(registration))
        result = verdict.model_dump(mode="json") | {"store_secret": plan.job.store_secret}
        if not verdict.promoted:
            self._push_keys(context, result)
            raise exceptions.AirflowSkipException(verdict.reason)
        self._emit_asset_events(context, verdict.pointer, result)
        return self._returned(context, result)


def _parse_bool(name: str, value: object) -> bool:
    """A rendered template is text, such as "False"."""
    text = str(value).strip().lower()
    if text not in ("true", "yes", "1", "false", "no", "0", "none", ""):
        raise BadInput(f"{name} is {value!r}. Set it to True or False.")
    return text in ("true", "yes", "1")


def _parse_plan(value: object) -> retraining.Plan:
    try:
        return retraining.Plan.model_validate(value)
    except ValidationError:
        raise BadInput("plan is not a retraining plan. Give the whole output of a PlanRetrainingOperator.") from None
