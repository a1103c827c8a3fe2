"""Train with three learning rates, and register the best model."""

from typing import NamedTuple

from kfp import dsl

from mpiflow.kfp import STEP_IMAGE, register_model, run_sweep


class Registered(NamedTuple):
    run: str
    version: str
    reference: str
    digest: str


@dsl.pipeline(name="sweep")
def sweep(
    job: str,
    registry: str,
    registry_kind: str = "mlflow",
    registry_secret: str = "",
    model_name: str = "",
    over: str = "env.LEARNING_RATE=0.03,0.1,0.3",
    best: str = "loss:min",
    parallel: int = 0,
    overrides: str = "",
    backend: str = "auto",
    namespace: str = "",
    step_image: str = STEP_IMAGE,
) -> Registered:
    """Runs a job for each value, goes on past a trial that fails, and registers the best run's model.

    Args:
        job: Job: as YAML or JSON. It needs `checkpoints.to`.
        registry: Registry: its address, such as https://mlflow.example.
        registry_kind: Registry: mlflow or kubeflow.
        registry_secret: Registry: the Secret with its login.
        model_name: Registry: the model's name there. Default: the job's.
        over: Sweep: a line for each field, with its values.
        best: Sweep: what makes a trial the best, such as loss:min or accuracy:max.
        parallel: Sweep: how many trials run at once. Default: 4, or locally 1.
        overrides: Job: YAML for fields to change in all trials.
        backend: Site: kubernetes, local, or auto (kubernetes on a KFP server).
        namespace: Site: the namespace for the trials. Default: the pipeline's own.
        step_image: Site: the image that the pipeline's steps run in.
    """
    where = {"backend": backend, "namespace": namespace, "step_image": step_image}
    run = run_sweep(job=job, overrides=overrides, over=over, best=best, parallel=parallel, **where).outputs["run"]
    done = register_model(run=run, to=registry, kind=registry_kind, name=model_name, secret=registry_secret, **where)
    return Registered(run, done.outputs["version"], done.outputs["reference"], done.outputs["digest"])
