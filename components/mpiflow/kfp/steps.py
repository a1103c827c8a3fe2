"""The step functions of a training pipeline. Each translates between KFP and the client. See `components`."""

from typing import Any, NamedTuple

from kfp.dsl import HTML, Artifact, Dataset, Input, Markdown, Metrics, Model, Output

from mpiflow.client import Client
from mpiflow.errors import BadInput, RunNotFound
from mpiflow.kfp import artifacts, run_identity
from mpiflow.kfp.parameter_substitution import job_output
from mpiflow.kfp.runtime import SharedInput, log, step
from mpiflow.model.record import run_name
from mpiflow.model.status import Collection
from mpiflow.run import Run
from mpiflow.workflows.step_inputs import Reference, globs_of
from mpiflow_initializers.progress import files_text, size_text

# A value that is empty, 0 or false leaves the job's field unchanged, because KFP cannot pass None reliably.
FORM = {
    "job": SharedInput("", "The job, as YAML or JSON. The other parameters override its fields, or replace it."),
    "name": SharedInput("", "The job's name."),
    "image": SharedInput("", "The training image."),
    "command": SharedInput("", "What one rank runs, with no mpirun."),
    "env": SharedInput("", "Variables for every rank, as NAME=value lines or a JSON object."),
    "secrets": SharedInput("", "Names of Secrets whose keys become variables, separated by commas."),
    "workers": SharedInput(0, "How many workers run ranks."),
    "slots_per_worker": SharedInput(0, "Ranks on each worker. Default: one for each GPU, else 1."),
    "gpus": SharedInput(0, "GPUs for each worker."),
    "cpu": SharedInput("", "Cores for each worker."),
    "memory": SharedInput("", "Memory for each worker, such as 64Gi."),
    "rdma": SharedInput(False, "Connect the workers by RDMA, with the site's settings."),
    "queue": SharedInput("", "The Kueue queue that admits the workers as one gang."),
    "priority": SharedInput("", "The priority class."),
    "workspace": SharedInput("", "The shared volume, as pvc://CLAIM/FOLDER. Default: the site's."),
    "code": SharedInput("", "The URI of the ranks' working folder."),
    "dataset": SharedInput("", "The URI of the data set."),
    "model": SharedInput("", "The URI of the starting model."),
    "inputs": SharedInput("", "More inputs, as NAME=URI lines or a JSON object. In Python, also artifacts."),
    "secret": SharedInput("", "The Secret for the inputs and the store. Default: the site's."),
    "checkpoints": SharedInput("", "The URI to which checkpoints, the final model and logs are collected."),
    "resume_from": SharedInput("", "Another run's name, or a checkpoint's URI, to continue from."),
    "timeout": SharedInput("", "The longest running time, such as 24h."),
    "overrides": SharedInput("", "YAML for any other field of the job, applied last."),
}
KEY = {"key": SharedInput("", "Tasks with the same job name and key share one run. Default: this task's own.")}
SOURCE = {
    "source": SharedInput(
        "", "A URI or a path, or a JSON object with uri and any of include, exclude, digest and secret."
    ),
    "workspace": FORM["workspace"],
    "job": SharedInput("", "The job, as YAML or JSON. It supplies the input or, with a source, the globs and Secret."),
}


class PrepareOutputs(NamedTuple):
    job: str
    key: str
    run: str


class StageOutputs(NamedTuple):
    uri: str
    digest: str


class RunOutputs(NamedTuple):
    run: str
    model_uri: str
    checkpoint: str


@step(FORM, KEY)
def prepare_job(
    client: Client,
    job_file: Output[Artifact],
    staged_dataset: Input[Dataset] = None,
    staged_model: Input[Model] = None,
    *,
    key: str,
    **form: Any,
) -> PrepareOutputs:
    """Checks a job before anything is staged, and names its run.

    Args:
        job_file: The job as YAML, which `mpiflow run` also takes.
        staged_dataset: A Dataset artifact to use as the job's data set.
        staged_model: A Model artifact to use as the job's starting model.
    """
    job = artifacts.build_job(form, dataset=staged_dataset, model=staged_model)
    key = key or run_identity.task_key(job_file)
    client.dry_run(job, key)
    artifacts.write(job_file, job.to_yaml())
    return PrepareOutputs(job_output(job), key, run_name(job.name, key))


@step(SOURCE)
def initialize_dataset(
    client: Client, dataset: Output[Dataset], staged_source: Input[Dataset] = None, **form: Any
) -> StageOutputs:
    """Stages a data set into the workspace and verifies it, without holding a GPU.

    Args:
        dataset: Points at the staged files.
        staged_source: An artifact to stage, in place of a source.
    """
    return _initialize(client, "dataset", dataset, staged_source, **form)


@step(SOURCE)
def initialize_model(
    client: Client, model: Output[Model], staged_source: Input[Model] = None, **form: Any
) -> StageOutputs:
    """Stages a model into the workspace and verifies it, without holding a GPU.

    Args:
        model: Points at the staged files.
        staged_source: An artifact to stage, in place of a source.
    """
    return _initialize(client, "model", model, staged_source, **form)


@step(FORM, KEY, run_identity.LEASE, run_identity.ORIGIN)
def run_mpi_job(
    client: Client,
    trained_model: Output[Model],
    metrics: Output[Metrics],
    report: Output[HTML],
    summary: Output[Markdown],
    staged_dataset: Input[Dataset] = None,
    staged_model: Input[Model] = None,
    *,
    key: str,
    lease: str,
    pipeline_run: str,
    **form: Any,
) -> RunOutputs:
    """Runs a job as a gang of MPI ranks and waits for it. A retry adopts the running job.

    Args:
        staged_dataset: A Dataset artifact to use as the job's data set.
        staged_model: A Model artifact to use as the job's starting model.
    """
    job = artifacts.build_job(form, dataset=staged_dataset, model=staged_model)
    key = key or run_identity.task_key(report)
    run = run_identity.run_to_end(client, job, key, lease, report, summary, pipeline_run)
    return run_outputs(run, run.record().collection, trained_model, metrics)


@step(run_identity.LEASE)
def collect_checkpoints(
    client: Client,
    run: str,
    trained_model: Output[Model],
    metrics: Output[Metrics],
    report: Output[HTML],
    summary: Output[Markdown],
    to: str = "",
    keep: int = 0,
    secret: str = "",
    clean_up: bool = False,
    *,
    lease: str,
) -> RunOutputs:
    """Collects a run's checkpoints, model and report, also when it failed.

    Args:
        run: The run's name.
        to: The store, an s3:// URI or a folder. Default: the job's.
        keep: How many of the newest checkpoints to keep. Default: as the job says.
        secret: The Secret that holds the store's credentials.
        clean_up: Wait for a live run, or cancel it if the pipeline was stopped. Ignore a run that never started.
    """
    try:
        found = client.get(run)
    except RunNotFound:
        if not clean_up:
            raise
        log(f"Nothing to collect: an earlier step failed before {run} was started.")
        return RunOutputs(run, "", "")
    if clean_up and not found.status().phase.final:
        run_identity.take_over(client.get(run, lease=run_identity.parse_lease(lease)))
    collection = found.collect(to or None, keep=keep or None, secret=secret or None)
    outputs = run_outputs(found, collection, trained_model, metrics, secret)
    artifacts.write_reports(found, report, summary)
    log(f"Collected {run}. Newest checkpoint: {collection.checkpoint or 'none'}. Model: {collection.model or 'none'}.")
    return outputs


@step()
def download_model(client: Client, trained_model: Input[Model], model: Output[Model]) -> None:
    """Copies a trained model into an ordinary artifact, verified, for steps that read its path.

    Args:
        trained_model: From run_mpi_job, collect_checkpoints or promote_model.
        model: Holds the model's files.
    """
    if Reference.parse(trained_model.metadata) is None:
        raise BadInput("trained_model holds its files already. Give it to your step as it is.")
    artifacts.download(trained_model, model.path)
    model.metadata["source"] = artifacts.data_uri(trained_model)


def run_outputs(run: Run, collection: Collection, model: Model, metrics: Metrics, secret: str = "") -> RunOutputs:
    """Fills in the two artifacts, and returns the other outputs."""
    record = run.record()
    store = artifacts.store_access(record, secret) if collection.model else {}
    if record.tracking:
        model.metadata.update(mlflow_url=record.tracking.url, mlflow_run_id=record.tracking.run_id)
    store |= artifacts.registration_details(record.status().registration)
    artifacts.set_reference(
        model, collection.model, digest=collection.model_digest, checkpoint=collection.checkpoint, run=run.id, **store
    )
    artifacts.log_metrics(metrics, record.metrics)
    return RunOutputs(run.id, collection.model or "", collection.checkpoint or "")


def _initialize(
    client: Client, kind: str, artifact: Artifact, given: Artifact | None, source: str, workspace: str, job: str
) -> StageOutputs:
    if not source and not job and given is None:
        raise BadInput(f"initialize_{kind} has nothing to stage. Give it a source, or a job with a {kind}.")
    parsed_job = artifacts.build_job({"job": job, kind: source}, **{kind: given}) if job else None
    wanted = parsed_job.sources.get(kind) if parsed_job else artifacts.to_source(given, source)
    if wanted is None:
        log(f"The job has no {kind}, so there is nothing to stage.")
        artifacts.set_reference(artifact, None)
        return StageOutputs("", "")
    staged = client.stage(wanted, workspace=workspace or None, job=parsed_job, on_log=log)
    log(f"Staged the {kind} from {staged.source}: {files_text(staged.files)}, {size_text(staged.bytes)}.")
    details = staged.model_dump(include={"uri", "source", "digest", "files", "bytes"})
    artifacts.set_reference(artifact, **details, globs=globs_of(wanted) or None)
    return StageOutputs(staged.uri, staged.digest)
