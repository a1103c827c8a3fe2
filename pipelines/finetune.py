"""Fine-tune a model on a data set."""

from kfp import dsl

from mpiflow.kfp import STEP_IMAGE, Training, training_steps


@dsl.pipeline(name="finetune")
def finetune(
    job: str = "{name: finetune, workers: 2, checkpoints: {keep: 3}}",
    name: str = "",
    image: str = "",
    command: str = "",
    env: str = "",
    secrets: str = "",
    code: str = "",
    dataset: str = "",
    model: str = "",
    checkpoints: str = "",
    resume_from: str = "",
    workers: int = 0,
    gpus: int = 0,
    cpu: str = "",
    memory: str = "",
    rdma: bool = False,
    queue: str = "",
    priority: str = "",
    timeout: str = "",
    workspace: str = "",
    overrides: str = "",
    backend: str = "auto",
    namespace: str = "",
    step_image: str = STEP_IMAGE,
    inputs: str = "",
    secret: str = "",
) -> Training:
    """Stages a data set and a model side by side, trains as one gang, and collects, also after a failure.

    A parameter that is empty, 0 or false leaves that field of `job` unchanged.

    Args:
        job: Job: the base, as YAML or JSON.
        name: Job: starts the name of each run.
        image: Job: the training image. Required on a cluster.
        command: Job: what one rank runs, with no mpirun. Required.
        env: Job: variables for every rank, such as {EPOCHS: 3}.
        secrets: Job: names of Secrets whose keys become variables, separated by commas.
        code: Data: the URI of the ranks' working folder.
        dataset: Data: the URI that is staged to $MPIFLOW_DATASET.
        model: Data: the URI that is staged to $MPIFLOW_MODEL.
        inputs: Data: more inputs, such as {eval-set: s3://corpus/eval/}.
        secret: Data: the Secret for the inputs and the store. Default: the site's.
        checkpoints: Data: the URI to which checkpoints, the final model and logs are collected.
        resume_from: Data: another run's name, or a checkpoint's URI, to continue from.
        workers: Size: how many workers run ranks.
        gpus: Size: GPUs for each worker, with one rank on each.
        cpu: Size: cores for each worker.
        memory: Size: memory for each worker, such as 256Gi.
        rdma: Size: connect the workers by RDMA, with the site's settings.
        queue: Scheduling: the Kueue queue that admits the workers as one gang. Default: the site's.
        priority: Scheduling: the priority class.
        timeout: Scheduling: the longest running time, such as 24h.
        workspace: Site: the shared volume, as pvc://CLAIM/FOLDER. Default: the site's.
        overrides: Job: YAML for any other field, applied last.
        backend: Site: kubernetes, local, or auto (kubernetes on a KFP server).
        namespace: Site: the namespace for the job. Default: the pipeline's own.
        step_image: Site: the image that the pipeline's steps run in.
    """
    training = training_steps(
        job,
        name=name,
        image=image,
        command=command,
        env=env,
        secrets=secrets,
        code=code,
        dataset=dataset,
        model=model,
        inputs=inputs,
        secret=secret,
        checkpoints=checkpoints,
        resume_from=resume_from,
        workers=workers,
        gpus=gpus,
        cpu=cpu,
        memory=memory,
        rdma=rdma,
        queue=queue,
        priority=priority,
        timeout=timeout,
        workspace=workspace,
        overrides=overrides,
        backend=backend,
        namespace=namespace,
        step_image=step_image,
    )
    return Training(**training.outputs)
