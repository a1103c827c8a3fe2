"""`mpiflow download`."""

from pathlib import Path
from typing import Annotated

import typer

from mpiflow.cli.common import Format, Local, Namespace, Output, local_path, show
from mpiflow.cli.runs import RunName, find_run


def download(
    name: RunName,
    dest: Annotated[Path, typer.Argument(parser=local_path, metavar="DEST", help="The folder to fill.")],
    checkpoint: Annotated[
        str | None, typer.Option(metavar="NAME", help="A checkpoint instead: its name, its step, or `latest`.")
    ] = None,
    logs: Annotated[bool, typer.Option("--logs", help="The logs and the metric lines instead.")] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Give up an earlier download in DEST, and any edits to its files.")
    ] = False,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Copy a run's model into a folder, and verify it. The run needs no bucket.

    Run it again to continue after an interruption.
    """
    from mpiflow_initializers.progress import files_text, size_text

    done = find_run(name, local, namespace).download(dest, checkpoint=checkpoint, logs=logs, replace=replace)
    what = f"checkpoint {done.checkpoint}" if done.checkpoint else f"the {done.kind}"
    amount = f"{files_text(done.files)}, {size_text(done.bytes)} ({size_text(done.bytes_transferred)} transferred)"
    text = f"Downloaded {what} of {done.run}: {amount}\n  path:   {done.path}\n  digest: {done.digest}"
    show(output, done.model_dump(mode="json"), text)
