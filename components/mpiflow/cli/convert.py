"""`mpiflow convert`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mpiflow.cli.common import Format, Output, note, show


def convert(
    file: Annotated[Path, typer.Argument(help="A manifest or a request, or - for stdin.", allow_dash=True)],
    output: Output = Format.TEXT,
) -> None:
    """Print a job file for an MPIJob or a SageMaker training job. What is not converted is listed on stderr."""
    from mpiflow import convert as core
    from mpiflow.job.yaml_nodes import MAX_BYTES, decode, read_file

    if str(file) == "-":
        job, notes = core.convert(decode(sys.stdin.buffer.read(MAX_BYTES + 1), "stdin"), "stdin")
    else:
        job, notes = core.convert(read_file(file), str(file))
    show(output, {"job": job.to_dict(), "notes": notes}, job.to_yaml().rstrip("\n"))
    for text in notes:
        note(f"note: {text}")
