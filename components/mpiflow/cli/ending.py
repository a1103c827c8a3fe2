"""`mpiflow cancel`, `collect` and `delete`."""

from typing import TYPE_CHECKING, Annotated

import typer

from mpiflow.cli import bulk, filters
from mpiflow.cli.common import Format, Local, Namespace, Output, note, show
from mpiflow.cli.runs import RunName, client_to_list, find_run
from mpiflow.cli.waiting import show_status
from mpiflow.errors import BadInput, MpiflowError

if TYPE_CHECKING:
    from mpiflow.model.run_filter import Filters

OneRun = Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's name, or `last`. Or select with options.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before acting on the selected runs.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the selected runs, and change nothing.")]


def cancel(
    name: OneRun = None,
    label: filters.Labels = None,
    phase: filters.Phases = None,
    older_than: filters.OlderThan = None,
    newer_than: filters.NewerThan = None,
    job: filters.Job = None,
    owner: filters.Owner = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Stop a run, or all that match. The ranks get the grace period to save, and the checkpoints are collected."""
    wanted: Filters = {"labels": label, "phase": phase, "older_than": older_than, "newer_than": newer_than}
    wanted |= {"job": job, "owner": owner}
    _check_choice(name, wanted, dry_run)
    if name is None:
        bulk.cancel(client_to_list(local, namespace), wanted, bulk.Options(yes, dry_run, output))
        return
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
    name: OneRun = None,
    label: filters.Labels = None,
    phase: filters.Phases = None,
    older_than: filters.OlderThan = None,
    newer_than: filters.NewerThan = None,
    job: filters.Job = None,
    owner: filters.Owner = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    force: Annotated[bool, typer.Option("--force", help="Delete even if uncollected results would be lost.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Remove a run, or all that match, and cancel it first if it is live. What was collected to its store stays."""
    wanted: Filters = {"labels": label, "phase": phase, "older_than": older_than, "newer_than": newer_than}
    wanted |= {"job": job, "owner": owner}
    _check_choice(name, wanted, dry_run)
    if name is None:
        bulk.delete(client_to_list(local, namespace), wanted, bulk.Options(yes, dry_run, output), force)
        return
    found = find_run(name, local, namespace)
    found.delete(force=force)
    show(output, {"run": found.id, "deleted": True}, f"Deleted {found.id}.")


def _check_choice(name: str | None, wanted: "Filters", dry_run: bool) -> None:
    selects = any(value is not None for value in wanted.values())
    if name is None and not selects:
        raise BadInput("Give a run's name, or select runs with --label, --phase, --older-than, --job or --owner.")
    if name is not None and dry_run:
        raise BadInput(f"--dry-run is for when no run is named. Nothing was changed; `mpiflow status {name}` shows it.")
    if name is not None and selects:
        raise BadInput("The options that select runs are for when no run is named. Leave one out.")
