"""The components, and `training_steps`, which connects the four that train."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kfp import dsl

from mpiflow.kfp import mirroring, registering, retraining, run_identity, steps, sweeps
from mpiflow.kfp.authoring import STEP_IMAGE, Step, outside_pipeline, with_safe_retries

prepare_job = Step(steps.prepare_job)
initialize_dataset = Step(steps.initialize_dataset)
initialize_model = Step(steps.initialize_model)
run_mpi_job = Step(steps.run_mpi_job, retries=2)
collect_checkpoints = Step(steps.collect_checkpoints)
download_model = Step(steps.download_model)
register_model = Step(registering.register_model, retries=2)
plan_retraining = Step(retraining.plan_retraining, decision="train")
score_models = Step(retraining.score_models)
promote_model = Step(retraining.promote_model, decision="promoted")
seed_mirror = Step(mirroring.seed_mirror)
run_sweep = Step(sweeps.run_sweep, retries=2)

Configure = Callable[[dsl.PipelineTask], object]


class Training(NamedTuple):
    run: str
    model_uri: str
    checkpoint: str
    trained_model: dsl.Model
    metrics: dsl.Metrics
    report: dsl.HTML
    summary: dsl.Markdown


def training_steps(
    job: Any = "",
    *,
    backend: Any = "auto",
    namespace: Any = "",
    lease: Any = run_identity.LEASE["lease"].default,
    step_image: Any = STEP_IMAGE,
    configure: Configure = lambda task: None,
    after: tuple[dsl.PipelineTask, ...] = (),
    **form: Any,
) -> dsl.PipelineTask:
    """Adds a job's steps to the pipeline being built: check it, stage its inputs side by side, train, and collect.

    Collecting also follows a failure, and waits for the job if only its step failed. It may not follow a termination.

    Args:
        job: An `MPIJob`, a dict, or YAML. Like each of `form`, it may be a pipeline parameter or a task's output.
        configure: Called with each step's task, to give its pod a secret or a toleration, say.
        after: Tasks that must succeed first.
        form: Any other input of `run_mpi_job`.

    Returns:
        One task for all the steps, with the outputs of `run_mpi_job`.
    """
    common = {"backend": backend, "namespace": namespace, "step_image": step_image}
    prepared = prepare_job(job=job, **form, **common).after(*after)
    configure(prepared)
    with outside_pipeline():
        group = _training_group(configure)
    checked = {name: prepared.outputs[name] for name in steps.PrepareOutputs._fields}
    return with_safe_retries(group(**checked, lease=lease, **common))


def _training_group(configure: Configure) -> Any:
    # A KFP server turns a task that ignores failures into an exit hook of each task that it depends on, and nothing can
    # depend on a hook. So `collect` depends only on `train`, and gets the run's name as a parameter of this group.
    @dsl.pipeline(name="training")  # type: ignore[untyped-decorator]
    def training(job: str, key: str, run: str, lease: str, backend: str, namespace: str, step_image: str) -> Training:
        common = {"backend": backend, "namespace": namespace, "step_image": step_image}
        dataset = initialize_dataset(job=job, **common)
        model = initialize_model(job=job, **common)
        train = run_mpi_job(
            job=job, key=key, lease=lease, dataset=dataset.outputs["dataset"], model=model.outputs["model"], **common
        )
        collect = collect_checkpoints(run=run, clean_up=True, lease=lease, **common)
        collect.after(train).ignore_upstream_failure()
        for task in (dataset, model, train, collect):
            configure(task)
        return Training(*(train.outputs[name] for name in Training._fields))

    return training
