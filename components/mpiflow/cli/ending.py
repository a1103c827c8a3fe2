"""`mpiflow cancel`, `collect` and `delete`."""

from typing import Annotated

import typer

from mpiflow.cli.common import Format, Local, Namespace, Output, note, show
from mpiflow.cli.runs import RunName, find_run
from mpiflow.cli.waiting import show_status
from mpiflow.errors import BadInput, MpiflowError


def cancel(name: RunName, local: Local = False, namespace: Namespace = None, output: Output = Format.TEXT) -> None:
    """Stop a run. Its ranks get the grace period to save, and its checkpoints are collected."""
    found = find_run(name, local, namespace)
    note(f"{found.id} has already ended." if found.record().phase.final else f"Cancelling {found.id} ...")
    show_status(found.cancel(), output)


def collect(
    name: RunName,
    to: Annotated[str | None, typer.Option(metavar="URI", help="A store to use instead of the job's.")] = None,
    secret: Annotated[str | None, typer.Option(metavar="NAME", help="The Secret with its credentials.")] = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Upload the results that a finished run has only in its workspace, for example after a store outage."""
    found = find_run(name, local, namespace)
    if not (to or found.record().job.checkpoints.to):
        raise BadInput(f"The job of {found.id} has no `checkpoints.to`. Give a store with --to.")
    if not found.record().phase.final:
        note(f"{found.id} has not ended yet. Waiting for it ...")
    found.collect(to, secret=secret, on_log=lambda latest: note(f"Collecting ({latest})"))
    show_status(found.status(), output)
    if why := found.record().uncollected:
        raise MpiflowError(f"Some of its results are still only in the workspace: {why}")


def delete(
    name: RunName,
    force: Annotated[bool, typer.Option("--force", help="Delete even if uncollected results would be lost.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Cancel a run if it is live, and remove it. What was collected to its store stays."""
    found = find_run(name, local, namespace)
    found.delete(force=force)
    show(output, {"run": found.id, "deleted": True}, f"Deleted {found.id}.")
