"""`mpiflow demo`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from mpiflow.cli.common import Format, Output, client, note
from mpiflow.cli.waiting import progress, wait_and_show


def demo(
    folder: Annotated[Path, typer.Argument(help="Where to put the job file, its code and its data.")] = Path(
        "mpiflow-demo"
    ),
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
