"""Reads the job that a command is given: a file, a run's folder in a bucket, or a run."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from mpiflow.cli.common import note
from mpiflow.cli.runs import looks_like_a_run, resolve_run

if TYPE_CHECKING:
    from mpiflow.client import Client
    from mpiflow.job import MPIJob


def read_job(file: str, overrides: list[str], local: bool, namespace: str | None) -> tuple["MPIJob", "Client | None"]:
    """For a run's name, also that run's client: a repeat goes to where the run is."""
    from mpiflow.job import MPIJob
    from mpiflow.lifecycle import handover

    source = None
    if file.startswith(("s3://", "s3a://")):
        job, notes = handover.read_job(file, overrides)
    elif handover.is_stored_job(file):
        job, notes = handover.read_job(os.path.abspath(file), overrides)
    elif looks_like_a_run(file):
        source, name = resolve_run(file, local, namespace)
        job, notes = handover.pinned_job(source.get(name).record(), overrides)
    else:
        job, notes = MPIJob.from_file(file, overrides), []
    for line in notes:
        note(line)
    return job, source


def with_runs_resolved(
    job: "MPIJob", file: str, client: "Client", earlier: Callable[[], "MPIJob | None"] = lambda: None
) -> "MPIJob":
    from mpiflow.workflows.run_references import resolve

    return resolve(client, job, [Path(), Path(file).expanduser().parent], earlier, note)
