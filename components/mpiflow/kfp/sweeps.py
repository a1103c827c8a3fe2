"""The step that runs a sweep."""

import uuid
from pathlib import Path
from typing import Any

from kfp.dsl import HTML, Dataset, Input, Markdown, Metrics, Model, Output

from mpiflow.client import Client
from mpiflow.kfp import artifacts, run_identity
from mpiflow.kfp.runtime import SharedInput, Terminated, log, step
from mpiflow.kfp.server import StepPod
from mpiflow.kfp.steps import FORM, RunOutputs, run_outputs
from mpiflow.model.record import run_name
from mpiflow.workflows.sweeps import submission
from mpiflow.workflows.sweeps.sweep import SweepFailed

_KEY = {"key": SharedInput("", "Tasks with the same job name and key share their trials. Default: this task's own.")}


@step(FORM, _KEY, run_identity.LEASE, run_identity.ORIGIN)
def run_sweep(
    client: Client,
    over: str,
    best: str,
    trained_model: Output[Model],
    metrics: Output[Metrics],
    report: Output[HTML],
    summary: Output[Markdown],
    parallel: int = 0,
    staged_dataset: Input[Dataset] = None,
    staged_model: Input[Model] = None,
    *,
    key: str,
    lease: str,
    pipeline_run: str,
    **form: Any,
) -> RunOutputs:
    """Runs a job for each combination of values, and gives the best run's outputs. A retry adopts the trials.

    Args:
        over: A line for each field, such as env.LR=1e-4,3e-4, or a JSON object of lists.
        best: What makes a trial the best, such as loss:min or accuracy:max.
        parallel: How many trials run at once. Default: 4, or locally 1.
        staged_dataset: A Dataset artifact to use as the job's data set.
        staged_model: A Model artifact to use as the job's starting model.
        summary: A table of all the trials.
    """
    job = artifacts.build_job(form, dataset=staged_dataset, model=staged_model)
    key, owner, pod = key or run_identity.task_key(report), uuid.uuid4().hex, StepPod()
    # kfp.local does not number its tries, but they share a disk.
    is_retry = bool(pod.try_number) or Path(summary.path).exists()
    try:
        with pod.watch_for_termination():
            sweep = submission.submit(
                client,
                job,
                over,
                best,
                parallel=int(parallel) or None,
                key=key,
                retry="faults" if is_retry else "interrupted",
                owner=owner,
                lease=run_identity.parse_lease(lease),
                origin=run_identity.origin(pipeline_run, report),
                on_log=log,
            )
            result = sweep.wait(log, cancel_on_interrupt=False)
    except SweepFailed as error:
        artifacts.write(summary, error.result.markdown())
        raise
    except (Terminated, BrokenPipeError):
        if not pod.will_be_retried():
            submission.cancel(client, run_name(job.name, key), run_identity.TERMINATED, owner=owner, wait=False)
        raise Terminated from None
    log(result.reason)
    run = client.get(str(result.best))
    artifacts.write_report(run, report)
    artifacts.write(summary, result.markdown())
    return run_outputs(run, run.record().collection, trained_model, metrics)
