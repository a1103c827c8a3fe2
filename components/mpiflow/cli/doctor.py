"""`mpiflow doctor` and `mpiflow acceptance`, which both print checks."""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mpiflow.cli.common import (
    Format,
    Local,
    Namespace,
    Output,
    Overrides,
    client_for,
    local_path,
    note,
    on_termination,
    show,
)
from mpiflow.cli.job_files import read_job, with_runs_resolved
from mpiflow.errors import BadInput

if TYPE_CHECKING:
    from mpiflow.client import Client
    from mpiflow.job import MPIJob
    from mpiflow.model.check import Check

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
    from mpiflow.model.check import all_passed
    from mpiflow.workflows.probe import probe as run_probe
    from mpiflow.workflows.probe import reach_registry, reach_stores, reach_tracking

    job, client = _job_and_client(file, overrides or [], local, namespace, needs_image=probe)
    local = not hasattr(client.backend, "namespace")
    checks, probed = client.doctor(job), None
    if not local and all_passed(checks):
        checks += reach_stores(client, job)
    if job.register and all_passed(checks):
        checks.append(reach_registry(client, job, job.register))
    if job.tracking and all_passed(checks):
        checks.append(reach_tracking(client, job, job.tracking))
    if probe and not all_passed(checks):
        note("The probe was not run, since it would fail for the reasons below.")
    elif probe:
        probed = run_probe(client, job, probe_workers, on_log=_note_progress)
        checks += probed.checks
    document = {"ok": all_passed(checks), "checks": [check.model_dump() for check in checks]}
    verdict = "Nothing that was checked would stop the job" if document["ok"] else "The job would not run"
    show(output, document | {"probe": probed and probed.model_dump(exclude={"checks"})}, _text(checks, verdict))
    if not document["ok"]:
        raise typer.Exit(1)


def acceptance(
    file: Annotated[
        str | None, typer.Argument(help="A job whose image, queue, resources, RDMA and store to use.")
    ] = None,
    to: Annotated[Path, typer.Option(parser=local_path, metavar="FILE", help="The report.")] = Path("acceptance.md"),
    overrides: Overrides = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Test a cluster with short real jobs: gang, restart, hang, checkpoint, fabric and scaling. Writes a report."""
    from mpiflow.workflows.acceptance import accept

    job, client = _job_and_client(file, overrides or [], local, namespace, needs_image=True)
    _check_report_file(to, file)
    on_termination(signal.default_int_handler)  # So that the live run is cancelled, as by Ctrl-C.
    note("The first run loses a rank and then hangs, on purpose.")
    result = accept(client, job, on_log=_note_progress)
    to.write_text(result.markdown(), encoding="utf-8")
    document = result.model_dump(mode="json") | {"ok": result.ok, "report": str(to.absolute())}
    show(output, document, f"{_text(result.checks, result.verdict)}\nWrote {to}")
    if not result.ok:
        raise typer.Exit(1)


def _check_report_file(path: Path, job_file: str | None) -> None:
    """Before any GPU is held."""
    if job_file and Path(job_file).resolve() == path.resolve():
        raise BadInput(f"The report would overwrite the job file {path}. Choose another file with --to.")
    try:
        existed = path.exists()
        path.open("a").close()
        if not existed:
            path.resolve().unlink()
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Choose another file with --to.") from None


def _job_and_client(
    file: str | None, overrides: list[str], local: bool, namespace: str | None, *, needs_image: bool
) -> tuple["MPIJob", "Client"]:
    from mpiflow.job import MPIJob

    job, source = read_job(file, overrides, local, namespace) if file else (MPIJob.from_text(_ANY_JOB, overrides), None)
    if needs_image and not (local or source) and job.image == "unnamed":
        raise BadInput("A real job needs an image. Give a job file, or --set image=IMAGE.")
    client = source or client_for(job, local, namespace)
    return with_runs_resolved(job, file or "", client), client


def _note_progress(line: str) -> None:
    from mpiflow.lifecycle.tasks import NO_MODEL

    if not line.startswith("[rank ") and NO_MODEL not in line:
        note(line)


def _text(checks: Sequence["Check"], verdict: str) -> str:
    from mpiflow.model.check import MARKS, totals

    width, lines = max(len(check.name) for check in checks), []
    for check in checks:
        lines.append(f"{MARKS[check.state]:<11}  {check.name:<{width}}  {check.summary}")
        lines += [f"{'':<{width + 13}}  Fix: {check.fix}"] if check.fix else []
    return "\n".join([*lines, "", f"{verdict}: {totals(checks)}."])
