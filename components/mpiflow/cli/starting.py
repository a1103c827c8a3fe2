"""`mpiflow demo`, `run` and `retry`."""

import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mpiflow.cli.common import (
    Format,
    Local,
    Namespace,
    Output,
    Overrides,
    StatusFormat,
    client,
    client_for,
    local_path,
    note,
    show,
)
from mpiflow.cli.job_files import read_job, with_runs_resolved
from mpiflow.cli.runs import RunName, resolve_run
from mpiflow.cli.waiting import progress, show_status, wait_and_show
from mpiflow.errors import BadInput

if TYPE_CHECKING:
    from mpiflow.client import Client
    from mpiflow.job import MPIJob
    from mpiflow.run import Run

Detach = Annotated[bool, typer.Option("--detach", help="Return at once. The run goes on to its end by itself.")]


def demo(
    folder: Annotated[
        Path, typer.Argument(parser=local_path, metavar="FOLDER", help="Where to put the job, its code and its data.")
    ] = Path("mpiflow-demo"),
    output: Output = Format.TEXT,
) -> None:
    """Train a digit classifier on 2 MPI ranks on this machine, and keep its files as a starting point."""
    from mpiflow.demo import write_demo
    from mpiflow.job import MPIJob

    file = write_demo(folder)
    note("Data: Optical Recognition of Handwritten Digits (E. Alpaydin and C. Kaynak, UCI; CC BY 4.0)")
    wait_and_show(client(True, None).submit(MPIJob.from_file(file)), output)
    near = Path(os.path.relpath(file))
    progress(output)(
        f"\nThe accuracy is on held-out images. To go on, edit {near} and {near.parent / 'code/train.py'}, then:\n"
        f"  mpiflow run {shlex.quote(str(near))} --local"
    )


def run(
    file: Annotated[
        str, typer.Argument(help="A job file, a manifest, or a run to repeat: its name, `last`, or its s3:// folder.")
    ],
    local: Local = False,
    namespace: Namespace = None,
    overrides: Overrides = None,
    key: Annotated[str | None, typer.Option(help="The same key never starts a second run of this job.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would run, and start nothing.")] = False,
    detach: Detach = False,
    form: Annotated[
        StatusFormat | None,
        typer.Option(
            "--output", "-o", help="json prints one document on stdout. yaml is for what --dry-run would send."
        ),
    ] = None,
) -> None:
    """Run a job, and show its log until it ends. Ctrl-C cancels it."""
    if form == StatusFormat.YAML and not dry_run:
        raise BadInput("-o yaml shows what a dry run would send. Add --dry-run, or use -o json for the run's status.")
    job, source = read_job(file, overrides or [], local, namespace)
    if dry_run:
        _show_dry_run(file, job, key, source or _client_or_offline(job, local, namespace), form)
        return
    output = Format(form or Format.TEXT)
    chosen = source or client_for(job, local, namespace)
    earlier = chosen.find(job.name, key) if key else None
    job = with_runs_resolved(job, file, chosen, partial(_job_of_key, chosen, job.name, key))
    attempts = earlier.record().attempt.number if earlier else 0
    started = chosen.submit(job, key)
    if earlier:
        again = started.record().attempt.number > attempts
        outcome = "which gets another attempt" if again else "so nothing new is started"
        note(f"The key belongs to {started.id}, {outcome}.{'' if detach else ' Its log follows, from the beginning.'}")
    _wait_or_detach(started, detach, output)


def _job_of_key(chosen: "Client", name: str, key: str | None) -> "MPIJob | None":
    return found.record().job if key and (found := chosen.find(name, key)) else None


def retry(
    name: RunName,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FIELD=VALUE", help="Change a resource or a limit, such as timeout=8h."),
    ] = None,
    detach: Detach = False,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Start a failed or cancelled run again, from its checkpoints. It keeps the code and data that it staged."""
    chosen, name = resolve_run(name, local, namespace)
    started = chosen.retry(name, overrides or ())
    _wait_or_detach(started, detach, output)


def _wait_or_detach(started: "Run", detach: bool, output: Format) -> None:
    if not detach:
        wait_and_show(started, output)
        return
    show_status(started.status(), output)
    namespace = started.record().context.get("namespace")
    note(f"Follow it with: mpiflow logs {started.id}{f' -n {namespace}' if namespace else ''} -f")


def _client_or_offline(job: "MPIJob", local: bool, namespace: str | None) -> "Client":
    from mpiflow.client import Client

    try:
        return client_for(job, local, namespace)
    except BadInput as error:
        from mpiflow.backends.kubernetes.api.connection import NoCluster
        from mpiflow.backends.kubernetes.offline import Offline

        if not isinstance(error, NoCluster):
            raise
        note("No cluster is configured, so this shows the built-in defaults in place of a site's settings.")
        return Client(Offline(namespace))


def _show_dry_run(file: str, job: "MPIJob", key: str | None, chosen: "Client", form: StatusFormat | None) -> None:
    """A program that reads the output gets YAML documents, with the summary as a comment before them."""
    import yaml

    from mpiflow.backends.local.preflight import paths

    job = with_runs_resolved(job, file, chosen, partial(_job_of_key, chosen, job.name, key))
    plan = chosen.plan(job, key)
    pinned = ["code"] if job.code and job.code.digest else []  # The workspace may have it, as the plan warns.
    if missing := [str(check) for check in paths(job) if check.state == "failed" and check.name not in pinned]:
        raise BadInput("\n".join(missing))
    if form == StatusFormat.TEXT or (form is None and sys.stdout.isatty()):
        print(f"{plan.text()}\nTo see all that would be sent, add -o yaml.")
    elif form == StatusFormat.JSON:
        note(plan.text())
        show(Format.JSON, plan.documents, "")
    else:
        print(*(f"# {line}" for line in plan.text().splitlines()), sep="\n")
        print(yaml.safe_dump_all(plan.documents, sort_keys=False, width=sys.maxsize), end="")
