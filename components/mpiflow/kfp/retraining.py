"""The steps of scheduled retraining, which go before and after the training steps."""

import uuid
from typing import Any, NamedTuple, TypeVar

from kfp.dsl import Dataset, Input, Metrics, Model, Output
from pydantic import ValidationError

from mpiflow.client import Client
from mpiflow.errors import BadInput
from mpiflow.kfp import artifacts, run_identity
from mpiflow.kfp.parameter_substitution import escape_dollars, job_output
from mpiflow.kfp.runtime import SharedInput, log, step
from mpiflow.kfp.steps import FORM
from mpiflow.model.status import Data
from mpiflow.report.status import registration_line
from mpiflow.workflows import retraining

Parsed = TypeVar("Parsed", bound=Data)

_PLAN_OPTIONS = {
    "mode": SharedInput("max", "max if a higher score is better, else min."),
    "margin": SharedInput(0.0, "By how much the candidate must be better."),
    "score_overrides": SharedInput("", "YAML for the fields in which the scoring job differs from the training job."),
    "secret": SharedInput("", "The Secret with the pointer's credentials. Default: that of the checkpoints."),
    "compare_with_base": SharedInput(True, "Make the first candidate beat the base model."),
    "warm_start": SharedInput(True, "Start from the current model, unless it was trained from another base model."),
    "force": SharedInput(False, "Train even if nothing has changed."),
}


class PlanOutputs(NamedTuple):
    Output: bool
    train: bool
    reason: str
    job: str
    plan: str


class ScoreOutputs(NamedTuple):
    scores: str


class PromoteOutputs(NamedTuple):
    Output: bool
    promoted: bool
    reason: str
    model_uri: str


@step(FORM, _PLAN_OPTIONS)
def plan_retraining(
    client: Client,
    pointer: str,
    score_command: str,
    metric: str,
    holdout: str = "",
    staged_dataset: Input[Dataset] = None,
    staged_model: Input[Model] = None,
    staged_holdout: Input[Dataset] = None,
    **form: Any,
) -> PlanOutputs:
    """Decides whether to train, and returns the job with its inputs pinned and the model to start from.

    Args:
        pointer: The URI that names the current model.
        score_command: What scores $MPIFLOW_MODEL on $MPIFLOW_DATASET, into $MPIFLOW_OUTPUT/metrics.json.
        metric: The name of the score there.
        holdout: The URI of the data to score on. Default: the data set's entry named holdout.
        staged_dataset: A Dataset artifact to use as the job's data set.
        staged_model: A Model artifact to use as the base model.
        staged_holdout: A Dataset artifact to score on.
    """
    options = {name: form.pop(name) for name in _PLAN_OPTIONS}
    plan = retraining.plan(
        client,
        artifacts.build_job(form, dataset=staged_dataset, model=staged_model),
        pointer,
        score_command=score_command,
        metric=metric,
        holdout=artifacts.to_source(staged_holdout, holdout),
        on_log=log,
        **options,
    )
    log(f"{'Training' if plan.train else 'Skipping'}: {plan.reason}")
    return PlanOutputs(
        plan.train, plan.train, plan.reason, job_output(plan.job), escape_dollars(plan.model_dump_json())
    )


@step(run_identity.LEASE, run_identity.ORIGIN)
def score_models(
    client: Client, plan: str, run: str, metrics: Output[Metrics], *, lease: str, pipeline_run: str
) -> ScoreOutputs:
    """Scores a run's model, and the model to beat, on the plan's holdout.

    Args:
        plan: The plan from plan_retraining.
        run: The run that trained the candidate.
    """
    planned = _parse_output(retraining.Plan, plan, "plan", "plan_retraining")
    owner, origin = uuid.uuid4().hex, run_identity.origin(pipeline_run, metrics)
    scores = retraining.score(
        client, planned, run, owner=owner, lease=run_identity.parse_lease(lease), origin=origin, on_log=log
    )
    artifacts.log_metrics(metrics, {f"{role}_{planned.metric}": score for role, score in scores})
    return ScoreOutputs(scores.model_dump_json())


@step()
def promote_model(client: Client, plan: str, run: str, scores: str, current_model: Output[Model]) -> PromoteOutputs:
    """Moves the pointer to a run's model if it is better by the plan's margin.

    Args:
        plan: The plan from plan_retraining.
        run: The run that trained the candidate.
        scores: From score_models, or JSON of your own with the numbers `candidate` and `current`.
        current_model: Points at the model that the pointer names now.
    """
    planned = _parse_output(retraining.Plan, plan, "plan", "plan_retraining")
    scored = _parse_output(retraining.Scores, scores, "scores", "score_models")
    verdict = retraining.promote(client, planned, run, scored.candidate, scored.current)
    log(f"{'Promoted' if verdict.promoted else 'Not promoted'}: {verdict.reason}")
    if verdict.registration:
        log(registration_line(verdict.registration))
    store = artifacts.store_access(client.get(run).record()) | artifacts.registration_details(verdict.registration)
    artifacts.set_reference(
        current_model,
        verdict.model,
        digest=verdict.digest,
        pointer=verdict.pointer,
        pointer_version=verdict.version,
        **store,
    )
    return PromoteOutputs(verdict.promoted, verdict.promoted, verdict.reason, verdict.model or "")


def _parse_output(kind: type[Parsed], text: str, name: str, producer: str) -> Parsed:
    try:
        return kind.model_validate_json(text)
    except ValidationError:
        raise BadInput(f"{name} cannot be read. Give it the output `{name}` of {producer}.") from None
