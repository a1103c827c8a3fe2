"""`mpiflow checkpoints` and `mpiflow prune`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mpiflow.cli.common import Format, Local, Namespace, Output, client, local_path, note, show, table
from mpiflow.cli.runs import looks_like_a_run, run_named
from mpiflow.errors import BadInput, MpiflowError

if TYPE_CHECKING:
    from mpiflow.run import Run

Store = Annotated[str, typer.Argument(metavar="URI", help="s3://bucket/prefix, or a folder.")]
StoreOrRun = Annotated[str, typer.Argument(metavar="URI", help="s3://bucket/prefix, a folder, a run's name or `last`.")]


class Mode(StrEnum):
    MIN = "min"
    MAX = "max"


@contextmanager
def _explain_os_errors() -> Iterator[None]:
    from mpiflow_initializers.files import explain

    try:
        yield
    except OSError as error:
        raise explain(error) from error


def collect(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that training writes checkpoints into.")],
    uri: Store,
    keep: Annotated[int | None, typer.Option(min=1, metavar="N", help="Keep only the newest N in the store.")] = None,
    best: Annotated[str | None, typer.Option(metavar="METRIC", help="With --keep, also keep the best by this.")] = None,
    best_mode: Annotated[Mode, typer.Option(help="Whether the lowest or the highest value is best.")] = Mode.MIN,
    world_size: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many ranks wrote them, so that shards can be counted.")
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Upload all that is in DIR, with each complete checkpoint as URI/<name>."""
    from mpiflow_initializers.checkpoints import commands
    from mpiflow_initializers.checkpoints.saves.retention import Retention

    if looks_like_a_run(str(folder)):
        raise BadInput(f"To upload a run's checkpoints, use `mpiflow collect {folder} --to {uri}`.")
    if uri == "last" and looks_like_a_run(uri):
        raise BadInput("A run's store holds only its own checkpoints. Give another store, or ./last for a folder.")
    retention = Retention(keep, best, "min" if best_mode == Mode.MIN else "max")
    with _explain_os_errors():
        done = commands.collect(folder, uri, retention, world_size)
    for reason in done["skipped"]:
        note(f"Skipped {reason}")
    if not done["uploaded"]:
        note("No new checkpoint was uploaded.")
    show(output, done, _table(done["checkpoints"]))
    if done["unsaved"]:
        raise MpiflowError("Some files could not be uploaded:\n  " + "\n  ".join(done["unsaved"][:10]))
    if not done["checkpoints"]:
        raise MpiflowError(f"None of the checkpoints in {folder} could be uploaded.")


def list_checkpoints(
    uri: StoreOrRun, local: Local = False, namespace: Namespace = None, output: Output = Format.TEXT
) -> None:
    """List the checkpoints at URI, newest first."""
    from mpiflow_initializers.checkpoints import commands

    with _explain_os_errors():
        found = run.list_checkpoints() if (run := run_named(uri, local, namespace)) else commands.list_checkpoints(uri)
    if not found:
        note(f"{run.id} has no checkpoints." if run else f"There are no checkpoints at {uri}.")
    show(output, found, _table(found))


def restore(
    uri: StoreOrRun,
    folder: Annotated[
        Path,
        typer.Argument(parser=local_path, metavar="DIR", help="The folder that training looks for checkpoints in."),
    ],
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Fetch the newest checkpoint at URI that verifies, and its best, into DIR. Prints the path to load."""
    from mpiflow_initializers.checkpoints import commands

    if run := run_named(uri, local, namespace):
        uri = _store_of(run)
    with _explain_os_errors():
        done = commands.restore(uri, folder)
    show(output, done, done["path"])


def _store_of(run: "Run") -> str:
    """Restoring reads a store from here, with this shell's credentials."""
    record = run.record()
    to = record.job.checkpoints.to or ""
    stored = [each.uri.rpartition(f"/{run.id}/checkpoints/")[0] for each in record.checkpoints if each.in_store]
    if (to := stored[0] if stored else to) and not (to.startswith("pvc://") and "namespace" in record.context):
        return f"{to.rstrip('/')}/{run.id}"
    raise BadInput(
        f"The checkpoints of {run.id} are in no store that can be read from here. {record.command('download')} "
        "fetches one, given a folder and --checkpoint latest."
    )


def _table(checkpoints: list[dict[str, Any]]) -> str:
    rows = [(each["name"], "-" if each["step"] is None else str(each["step"]), each["uri"]) for each in checkpoints]
    return table([("NAME", "STEP", "URI"), *rows]) if rows else ""


def prune(
    older_than: Annotated[str, typer.Option(metavar="TIME", help="A run expires this long after its end.")] = "14d",
    workspace: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URI", help="A folder or pvc://claim/folder. Default: every workspace that a run has used."
        ),
    ] = None,
    uncollected: Annotated[
        bool, typer.Option("--uncollected", help="Also remove expired runs whose results are in no store.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be removed, and remove nothing.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Remove expired runs, checkpoints that are safe in a store, and inputs that no run uses."""
    from dataclasses import asdict

    from mpiflow.job.units import parse_age
    from mpiflow.workflows import pruning

    try:
        age = parse_age(older_than)
    except ValueError as error:
        raise BadInput(f"--older-than: {error}") from None
    places = [place if "://" in place else os.path.abspath(os.path.expanduser(place)) for place in workspace or ()]
    if missing := [place for place in places if "://" not in place and not os.path.isdir(place)]:
        raise BadInput(f"--workspace: {missing[0]} is not a folder.")
    done = pruning.prune(client(local, namespace), age, places, uncollected=uncollected, dry_run=dry_run)
    for line in done.notes:
        note(line)
    for run in done.runs:
        note(f"Expired: {run}")
    show(output, asdict(done), f"{'Would remove' if dry_run else 'Removed'} {done.summary()}.")
    if done.failed:
        raise MpiflowError("\n".join(done.failed))


group = typer.Typer(no_args_is_help=True, help="Copy checkpoints to a store, list them, or fetch one back.")
group.command()(collect)
group.command("list")(list_checkpoints)
group.command()(restore)
