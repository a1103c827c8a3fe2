"""`mpiflow stacks` and `mpiflow exec`."""

import sys
from typing import Annotated

import typer

from mpiflow.cli.common import Format, Local, Namespace, Output, on_termination, show
from mpiflow.cli.runs import RunName, find_run


def stacks(name: RunName, local: Local = False, namespace: Namespace = None, output: Output = Format.TEXT) -> None:
    """Show where each rank of a live run is now, and which one differs from the others."""
    from mpiflow.agent.hangs.report import lines

    summary = find_run(name, local, namespace).stacks().model_dump(mode="json")
    show(output, summary, "\n".join(lines(summary)))


def exec_command(
    name: RunName,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND", help="Its words, after `--`. Default: a shell.")
    ] = None,
    worker: Annotated[int, typer.Option(metavar="N", help="The worker to run it in.")] = 0,
    local: Local = False,
    namespace: Namespace = None,
) -> None:
    """Run a command or a shell in a worker, with the ranks' environment. Exit with its code."""
    # Unwind, to restore the terminal and end a local command.
    on_termination(lambda received, _: sys.exit(128 + received))
    raise typer.Exit(find_run(name, local, namespace).exec(command or (), worker=worker, attach=True).returncode)
