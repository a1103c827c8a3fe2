"""`mpiflow list`."""

import sys
from typing import Annotated

import typer

from mpiflow.cli import filters
from mpiflow.cli.common import (
    Format,
    Local,
    Namespace,
    Output,
    no_garbage_collection,
    note,
    show,
    split_commas,
    terminal_width,
)
from mpiflow.cli.runs import client_to_list


def list_runs(
    label: filters.Labels = None,
    phase: filters.Phases = None,
    older_than: filters.OlderThan = None,
    newer_than: filters.NewerThan = None,
    job: filters.Job = None,
    owner: filters.Owner = None,
    param: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", metavar="NAME", help="A column for a variable, an argument or a job's field."),
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option("--metric", "-m", metavar="NAME", help="A column for a metric.")
    ] = None,
    sort: Annotated[
        str, typer.Option(metavar="NAME", help="Lowest first, by a metric, a parameter, age, run, phase or owner.")
    ] = "age",
    reverse: Annotated[bool, typer.Option("--reverse", "-r", help="Highest first.")] = False,
    wide: Annotated[bool, typer.Option("--wide", help="Every column, as in a pipe, even if it does not fit.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """List runs, newest first: the cluster's, or with --local or no cluster, this machine's.

    Each shows the parameters in which it differs from the other listed runs of its job.
    """
    with no_garbage_collection():
        from mpiflow.cli.run_table import run_table
        from mpiflow.workflows.listing import listing
        from mpiflow_initializers.progress import some

        chosen = client_to_list(local, namespace)
        records = chosen.records(
            labels=label, phase=phase, older_than=older_than, newer_than=newer_than, job=job, owner=owner
        )
        found = listing(
            records, chosen.statuses(records), split_commas(param), split_commas(metric), sort, reverse=reverse
        )
    if output == Format.JSON:
        extras = ({"labels": row.labels, "parameters": row.parameters} for row in found.rows)
        show(
            output,
            [row.status.model_dump(mode="json") | extra for row, extra in zip(found.rows, extras, strict=True)],
            "",
        )
    elif not found.rows:
        print("No run matches." if any((label, phase, older_than, newer_than, job, owner)) else "There are no runs.")
    else:
        print(run_table(found, None if wide else terminal_width(sys.stdout)), flush=True)
        if found.hidden:
            note(f"Text that may be secret also differs: {some(found.hidden)}. To see one, add --param NAME.")
