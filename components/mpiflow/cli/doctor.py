"""`mpiflow doctor`."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from mpiflow.cli.common import Format, Local, Namespace, Output, Overrides, client_for, note, show
from mpiflow.cli.job_files import read_job, with_runs_resolved
from mpiflow.errors import BadInput

if TYPE_CHECKING:
    from mpiflow.model.check import Check

_MARKS = {"ok": "ok", "warning": "WARNING", "failed": "FAILED", "not-checked": "not checked"}
_ANY_JOB = "{name: doctor, image: unnamed, command: ['true'], workers: 2}"


def doctor(
    file: Annotated[str | None, typer.Argument(help="As for `run`. Default: a job with no data.")] = None,
    probe: Annotated[bool, typer.Option("--probe", help="Also run a short real job on its image and queue.")] = False,
    probe_workers: Annotated[int, typer.Option(min=1, metavar="N", help="The most workers that the probe uses.")] = 2,
    overrides: Overrides = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """List the problems that would stop a job, each with its fix. Exits 1 if there are any."""
    from mpiflow.job import MPIJob
    from mpiflow.workflows.probe import probe as run_probe
    from mpiflow.workflows.probe import reach_registry, reach_stores, reach_tracking

    overrides = overrides or []
    job, source = read_job(file, overrides, local, namespace) if file else (MPIJob.from_text(_ANY_JOB, overrides), None)
    if probe and not (local or source) and job.image == "unnamed":
        raise BadInput("A probe needs an image. Give a job file, or --set image=IMAGE.")
    client = source or client_for(job, local, namespace)
    job, local = with_runs_resolved(job, file or "", client), not hasattr(client.backend, "namespace")
    checks, probed = client.doctor(job), None
    if not local and not _count(checks)["failed"]:
        checks += reach_stores(client, job)
    if job.register and not _count(checks)["failed"]:
        checks.append(reach_registry(client, job, job.register))
    if job.tracking and not _count(checks)["failed"]:
        checks.append(reach_tracking(client, job, job.tracking))
    if probe and _count(checks)["failed"]:
        note("The probe was not run, since it would fail for the reasons below.")
    elif probe:
        probed = run_probe(client, job, probe_workers, on_log=_note_unless_rank_output)
        checks += probed.checks
    document = {"ok": not _count(checks)["failed"], "checks": [check.model_dump() for check in checks]}
    show(output, document | {"probe": probed and probed.model_dump(exclude={"checks"})}, _text(checks))
    if not document["ok"]:
        raise typer.Exit(1)


def _note_unless_rank_output(line: str) -> None:
    if not line.startswith("[rank "):
        note(line)


def _count(checks: Sequence["Check"]) -> Counter[str]:
    return Counter(check.state for check in checks)


def _text(checks: Sequence["Check"]) -> str:
    width, lines = max(len(check.name) for check in checks), []
    for check in checks:
        lines.append(f"{_MARKS[check.state]:<11}  {check.name:<{width}}  {check.summary}")
        lines += [f"{'':<{width + 13}}  Fix: {check.fix}"] if check.fix else []
    counts = _count(checks)
    totals = ", ".join(f"{counts[state]} {mark.lower()}" for state, mark in _MARKS.items() if counts[state])
    verdict = "The job would not run" if counts["failed"] else "Nothing that was checked would stop the job"
    return "\n".join([*lines, "", f"{verdict}: {totals}."])
