"""The steps of a training pipeline. Each translates between KFP and the client; `components` makes them components."""

from typing import Any, NamedTuple

from kfp.dsl import HTML, Artifact, Dataset, Input, Markdown, Metrics, Model, Output

from mpiflow.client import Client
from mpiflow.errors import BadInput, RunNotFound
from mpiflow.job import MPIJob, Source
from mpiflow.kfp import artifacts, run_identity
from mpiflow.kfp.runtime import Field, say, step
from mpiflow.model.record import run_name
from mpiflow.workflows.step_inputs import Reference, globs_of
from mpiflow_initializers.progress import files_text, size_text

# Each is left as the job has it while it is empty, 0 or false: KFP has no dependable None.
FORM = {
    "job": Field("", "The job, as YAML or JSON. The other parameters change it, or can stand in for it."),
    "name": Field("", "The job's name."),
    "image": Field("", "The training image."),
    "command": Field("", "What one rank runs, with no mpirun."),
    "env": Field("", "Variables for every rank, as NAME=value lines or a JSON object."),
    "secrets": Field("", "Names of Secrets whose keys become variables, separated by commas."),
    "workers": Field(0, "How many workers run ranks."),
    "slots_per_worker": Field(0, "Ranks on each worker. Default: one for each GPU, else 1."),
    "gpus": Field(0, "GPUs for each worker."),
    "cpu": Field("", "Cores for each worker."),
    "memory": Field("", "Memory for each worker, such as 64Gi."),
    "rdma": Field(False, "Connect the workers by RDMA, with the site's settings."),
    "queue": Field("", "The Kueue queue that admits the workers as one gang."),
    "priority": Field("", "The priority class."),
    "workspace": Field("", "The shared volume, as pvc://CLAIM/FOLDER. Default: the site's."),
    "code": Field("", "The URI of the ranks' working folder."),
    "dataset": Field("", "The URI of the data set."),
    "model": Field("", "The URI of the starting model."),
    "checkpoints": Field("", "The URI to which checkpoints, the final model and logs are collected."),
    "resume_from": Field("", "Another run's name, or a checkpoint's URI, to continue from."),
    "timeout": Field("", "The longest running time, such as 24h."),
    "overrides": Field("", "YAML for any other field of the job, applied last."),
}
KEY = {"key": Field("", "Tasks with the same job name and key share one run. Default: this task's own.")}
SOURCE = {
    "source": Field("", "A URI or a path, or a JSON object with uri and any of include, exclude, digest and secret."),
    "workspace": FORM["workspace"],
    "job": Field("", "The job, as YAML or JSON. It gives the input, or for a source its globs and Secret."),
}


class Prepared(NamedTuple):
    job: str
    key: str
    run: str


class Staged(NamedTuple):
    uri: str
    digest: str


class Finished(NamedTuple):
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
) -> Prepared:
    """Checks a job before anything is staged, and names its run.

    Args:
        job_file: The job as YAML, which `mpiflow run` also takes.
        staged_dataset: A Dataset artifact to use as the job's data set.
        staged_model: A Model artifact to use as the job's starting model.
    """
    job, key = (
        artifacts.job_with(form, dataset=staged_dataset, model=staged_model),
        key or run_identity.task_key(job_file),
    )
    client.dry_run(job, key)
    text = job.to_yaml()
    artifacts.write(job_file, text)
    return Prepared(text, key, run_name(job.name, key))


@step(SOURCE)
def initialize_dataset(
    client: Client, dataset: Output[Dataset], staged_source: Input[Dataset] = None, **form: Any
) -> Staged:
    """Stages a data set into the workspace, verified, and holds no GPU while it does.

    Args:
        dataset: Points at the staged files.
        staged_source: An artifact to stage, in place of a source.
    """
    return _initialize(client, "dataset", dataset, staged_source, **form)


@step(SOURCE)
def initialize_model(client: Client, model: Output[Model], staged_source: Input[Model] = None, **form: Any) -> Staged:
    """Stages a model into the workspace, verified, and holds no GPU while it does.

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
) -> Finished:
    """Runs a job as a gang of MPI ranks and waits for it. A retry adopts the running job.

    Args:
        staged_dataset: A Dataset artifact to use as the job's data set.
        staged_model: A Model artifact to use as the job's starting model.
    """
    job = artifacts.job_with(form, dataset=staged_dataset, model=staged_model)
    run = run_identity.run_to_end(
        client, job, key or run_identity.task_key(report), lease, report, summary, pipeline_run
    )
    record = run.record()
    artifacts.point_at_model(trained_model, run, record.collection)
    artifacts.log_metrics(metrics, record.metrics)
    return Finished(run.id, record.collection.model or "", record.collection.checkpoint or "")


@step()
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
) -> Finished:
    """Collects a run's checkpoints, model and report, also when it failed.

    Args:
        run: The run's name.
        to: The store, an s3:// URI or a folder. Default: the job's.
        keep: How many of the newest checkpoints to keep. Default: as the job says.
        secret: The Secret that holds the store's credentials.
        clean_up: Cancel the run if it is still going, and pass over one that never started.
    """
    try:
        found = client.get(run)
    except RunNotFound:
        if not clean_up:
            raise
        say(f"Nothing to collect: an earlier step failed before {run} was started.")
        return Finished(run, "", "")
    if clean_up and not found.status().phase.final:
        found.cancel("Its KFP step ended without it.")
    left = found.collect(to or None, keep=keep or None, secret=secret or None)
    artifacts.point_at_model(trained_model, found, left, secret or None)
    artifacts.log_metrics(metrics, found.status().metrics)
    artifacts.write_reports(found, report, summary)
    say(f"Collected {run}. Newest checkpoint: {left.checkpoint or 'none'}. Model: {left.model or 'none'}.")
    return Finished(run, left.model or "", left.checkpoint or "")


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
    model.metadata["source"] = artifacts.target(trained_model)


def _initialize(
    client: Client, kind: str, artifact: Artifact, given: Artifact | None, source: str, workspace: str, job: str
) -> Staged:
    if not source and not job and given is None:
        raise BadInput(f"initialize_{kind} has nothing to stage. Give it a source, or a job with a {kind}.")
    described, wanted = _wanted(kind, given, source, job)
    if wanted is None:
        say(f"The job has no {kind}, so there is nothing to stage.")
        artifacts.point(artifact, None)
        return Staged("", "")
    staged = client.stage(wanted, workspace=workspace or None, job=described, on_log=say)
    say(f"Staged the {kind} from {staged.source}: {files_text(staged.files)}, {size_text(staged.bytes)}.")
    details = staged.model_dump(include={"uri", "source", "digest", "files", "bytes"})
    artifacts.point(artifact, **details, globs=globs_of(wanted) or None)
    return Staged(staged.uri, staged.digest)


def _wanted(kind: str, given: Artifact | None, source: str, job: str) -> tuple[MPIJob | None, Source | None]:
    if job:
        described = artifacts.job_with({"job": job, kind: source}, **{kind: given})
        return described, described.inputs.get(kind)
    return None, artifacts.source_of(given, source)
