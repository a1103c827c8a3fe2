"""The steps of a training pipeline. Each translates between KFP and the client; `components` makes them components."""

from typing import Any, NamedTuple

from kfp.dsl import HTML, Artifact, Dataset, Input, Markdown, Metrics, Model, Output

from mpiflow.client import Client
from mpiflow.errors import BadInput, RunNotFound
from mpiflow.job import MPIJob, Source, from_form, parse_source
from mpiflow.kfp import artifacts, tries
from mpiflow.kfp.runtime import Field, say, step
from mpiflow.record import run_name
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
    "job": Field("", "In place of a source: the job, as YAML or JSON, whose input to stage."),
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
def prepare_job(client: Client, job_file: Output[Artifact], key: str, **form: Any) -> Prepared:
    """Checks a job before anything is staged, and names its run.

    Args:
        job_file: The job as YAML, which `mpiflow run` also takes.
    """
    job, key = from_form(**form), key or tries.task_key(job_file)
    client.dry_run(job, key)
    text = job.to_yaml()
    artifacts.write(job_file, text)
    return Prepared(text, key, run_name(job.name, key))


@step(SOURCE)
def initialize_dataset(client: Client, dataset: Output[Dataset], **form: Any) -> Staged:
    """Stages a data set into the workspace, verified, and holds no GPU while it does.

    Args:
        dataset: Points at the staged files.
    """
    return _initialize(client, "dataset", dataset, **form)


@step(SOURCE)
def initialize_model(client: Client, model: Output[Model], **form: Any) -> Staged:
    """Stages a model into the workspace, verified, and holds no GPU while it does.

    Args:
        model: Points at the staged files.
    """
    return _initialize(client, "model", model, **form)


@step(FORM, KEY, tries.LEASE, tries.ORIGIN)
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
    staged = {"dataset": artifacts.target(staged_dataset), "model": artifacts.target(staged_model)}
    job = with_inputs(from_form(**form), staged)
    run = tries.run_to_end(client, job, key or tries.task_key(report), lease, report, summary, pipeline_run)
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
    artifacts.point_at_model(trained_model, found, left)
    artifacts.log_metrics(metrics, found.status().metrics)
    artifacts.write_reports(found, report, summary)
    say(f"Collected {run}. Newest checkpoint: {left.checkpoint or 'none'}. Model: {left.model or 'none'}.")
    return Finished(run, left.model or "", left.checkpoint or "")


def with_inputs(job: MPIJob, uris: dict[str, str]) -> MPIJob:
    """The job with these inputs in place of its own, whose globs and digest were spent on staging them."""
    return job.model_copy(update={name: Source(uri=uri) for name, uri in uris.items() if uri})


def _initialize(client: Client, kind: str, artifact: Artifact, source: str, workspace: str, job: str) -> Staged:
    if not source and not job:
        raise BadInput(f"initialize_{kind} has nothing to stage. Give it a source, or a job with a {kind}.")
    described = from_form(job) if job else None
    wanted = described.inputs.get(kind) if described and not source else parse_source(source)
    if wanted is None:
        say(f"The job has no {kind}, so there is nothing to stage.")
        artifacts.point(artifact, None)
        return Staged("", "")
    staged = client.stage(wanted, workspace=workspace or None, job=described, on_log=say)
    say(f"Staged the {kind} from {staged.source}: {files_text(staged.files)}, {size_text(staged.bytes)}.")
    artifacts.point(artifact, **staged.model_dump(include={"uri", "source", "digest", "files", "bytes"}))
    return Staged(staged.uri, staged.digest)
