"""Maps the tries of a KFP task onto one run."""

import posixpath
import uuid
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from kfp import dsl

from mpiflow.client import Client
from mpiflow.errors import BadInput, JobFailed
from mpiflow.job import MPIJob
from mpiflow.job.units import parse_duration
from mpiflow.kfp import artifacts
from mpiflow.kfp.runtime import SharedInput, Terminated, log, on_server
from mpiflow.kfp.server import StepPod
from mpiflow.run import Run

LEASE = {"lease": SharedInput("10m", "How long the job keeps running once no step is waiting for it.")}
ORIGIN = {"pipeline_run": SharedInput("", "The job's label mpiflow.dev/pipeline-run. Default: this pipeline run's id.")}
TERMINATED = "Its KFP step was terminated."


def task_key(output: dsl.Artifact) -> str:
    """A key that is unique to a task and the same for all its tries.

    It is the task's output folder, which KFP assigns before the first try. KFP's placeholders do not work as a key:
    loop iterations share the run's id and the task's name, and locally the task's id changes on every retry.
    """
    return f"kfp:{posixpath.dirname(output.uri)}"


def origin(pipeline_run: str, output: dsl.Artifact) -> dict[str, str]:
    return ({"pipeline_run": pipeline_run} if pipeline_run else {}) | {"kfp_task": posixpath.dirname(output.uri)}


def run_to_end(
    client: Client, job: MPIJob, key: str, lease: str, report: dsl.HTML, summary: dsl.Markdown, pipeline_run: str = ""
) -> Run:
    """Starts or adopts the run, prints its log and waits for it to end. Raises `JobFailed`."""
    owner, pod = uuid.uuid4().hex, StepPod()
    # kfp.local does not number its tries, but they share a disk.
    is_retry = bool(pod.try_number) or Path(report.path).exists()
    try:
        with pod.watch_for_termination():
            run = (_find_unretryable(client, job, key) if is_retry else None) or client.submit(
                job, key, owner=owner, lease=parse_lease(lease), origin=origin(pipeline_run, report)
            )
            log(f"Waiting for run {run.id}.{f' See {url}' if (url := run.dashboard_url()) else ''}")
            run.wait(on_log=None if run.status().phase.final else log, cancel_on_interrupt=False)
    except JobFailed:
        artifacts.write_reports(run, report, summary)
        raise
    except (Terminated, BrokenPipeError):  # Stdout is a pipe to KFP's launcher, which the same signal kills.
        # An evicted step gets this signal too, and leaves its job to the next try.
        if not pod.will_be_retried() and (started := client.find(job.name, key)):
            started.cancel(TERMINATED, owner=owner, wait=False)
        raise Terminated from None
    artifacts.write_reports(run, report, summary)
    return run


def take_over(run: Run) -> None:
    """Sees a live run to its end, after its own step has ended without it.

    Argo's default policy does not retry a step that was evicted or killed, and that is no reason to stop training.
    """
    pod, owner = StepPod(), run.record().owner
    if not on_server() or pod.is_terminated():
        run.cancel("Its KFP step ended without it.")
        return
    try:
        log(f"The step that waited for run {run.id} has ended, so this one waits in its place.")
        with pod.watch_for_termination(), suppress(JobFailed):
            run.wait(on_log=log, cancel_on_interrupt=False)
    except (Terminated, BrokenPipeError):
        if pod.is_terminated():  # If it is only evicted, it leaves the job to its own retry, or else to the lease.
            run.cancel(TERMINATED, owner=owner, wait=False)
        raise Terminated from None


def parse_lease(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise BadInput(f"lease: {error}") from None


def _find_unretryable(client: Client, job: MPIJob, key: str) -> Run | None:
    """The existing run, if an automatic retry must not restart it: it would fail again, or it was cancelled."""
    run = client.find(job.name, key)
    status = run.status() if run else None
    if status is None or not status.phase.final or status.diagnosis is None:
        return None
    if status.diagnosis.worth_retrying or status.diagnosis.kind == "abandoned":
        return None
    log("KFP retried this step, but the same job would end the same way, so it is not started again.")
    return run
