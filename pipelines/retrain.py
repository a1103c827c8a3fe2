"""Retrain on a schedule, and promote the result if it is better."""

from kfp import dsl

from mpiflow.kfp import STEP_IMAGE, plan_retraining, promote_model, score_models, training_steps


@dsl.pipeline(name="retrain")
def retrain(
    job: str,
    pointer: str,
    score_command: str = "python score.py",
    metric: str = "accuracy",
    mode: str = "max",
    margin: float = 0.0,
    holdout: str = "",
    warm_start: bool = True,
    force: bool = False,
    overrides: str = "",
    backend: str = "auto",
    namespace: str = "",
    step_image: str = STEP_IMAGE,
) -> None:
    """Trains from the current model if the inputs or the job have changed, and promotes the result if it is better.

    Args:
        job: Job: as YAML or JSON. Its `model` is the base model, and it needs `checkpoints.to`.
        pointer: Promotion: the URI that names the current model, such as s3://models/llama/current.
        score_command: Promotion: what scores $MPIFLOW_MODEL on $MPIFLOW_DATASET, into $MPIFLOW_OUTPUT/metrics.json.
        metric: Promotion: the name of the score there.
        mode: Promotion: max if a higher score is better, else min.
        margin: Promotion: by how much the candidate must be better.
        holdout: Promotion: the URI of the data to score on. Default: the data set's entry named holdout.
        warm_start: Job: start from the current model, unless it was trained from another base model.
        force: Job: train even if nothing has changed.
        overrides: Job: YAML for fields to change, applied last.
        backend: Site: kubernetes, local, or auto (kubernetes on a KFP server).
        namespace: Site: the namespace for the jobs. Default: the pipeline's own.
        step_image: Site: the image that the pipeline's steps run in.
    """
    where = {"backend": backend, "namespace": namespace, "step_image": step_image}
    planned = plan_retraining(
        job=job,
        overrides=overrides,
        pointer=pointer,
        score_command=score_command,
        metric=metric,
        mode=mode,
        margin=margin,
        holdout=holdout,
        warm_start=warm_start,
        force=force,
        **where,
    ).outputs
    with dsl.If(planned["train"] == True, name="changed"):  # noqa: E712
        run = training_steps(planned["job"], **where).outputs["run"]
        scores = score_models(plan=planned["plan"], run=run, **where).outputs["scores"]
        promote_model(plan=planned["plan"], run=run, scores=scores, **where)
