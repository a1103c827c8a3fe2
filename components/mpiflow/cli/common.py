"""What the commands share: options, the choice of a backend, and output."""

import gc
import json
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from mpiflow.errors import BadInput

if TYPE_CHECKING:
    from mpiflow.client import Client
    from mpiflow.job import MPIJob


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class StatusFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


Output = Annotated[
    Format, typer.Option("--output", "-o", help="json prints one document on stdout, and the rest on stderr.")
]
Local = Annotated[bool, typer.Option("--local", help="Use this machine, not a cluster.")]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The cluster's namespace. Default: the kubeconfig's.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="FIELD=VALUE", help="Change a field, such as workers=8.")
]


def local_path(text: str) -> Path:
    """Parses a path to write to. A URI would become a local folder named like `s3:`."""
    if re.match(r"[\w+.-]+://", str(text)):
        raise typer.BadParameter("This is a URI. Give a path on this machine.")
    return Path(text)


def client_for(job: "MPIJob", local: bool, namespace: str | None) -> "Client":
    """As with kubectl, a user manifest's namespace overrides the kubeconfig's."""
    from mpiflow.job.patches import dig

    return client(local, namespace or (None if local else dig(job.manifest, "metadata", "namespace")))


def client(local: bool, namespace: str | None) -> "Client":
    if local and namespace:
        raise BadInput("--local runs on this machine, and --namespace on a cluster. Give only one of them.")
    with no_garbage_collection():
        from mpiflow.client import Client

        return Client.local() if local else Client.kubernetes(namespace)


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """For work whose objects all last until the command ends, such as imports. Later collections skip them too."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_on:
            gc.enable()


documents_shown = 0
"""With `-o json` a command prints one document, so an error that follows it goes only to stderr."""


def show(output: Format, document: Any, text: str) -> None:
    """The command's result: `document` for programs, `text` for people."""
    global documents_shown
    if output == Format.JSON:
        print(json.dumps(document, indent=2, allow_nan=False))
        documents_shown += 1
    elif text:
        print(text)


def on_termination(handler: Callable[[int, FrameType | None], object]) -> None:
    """Handles SIGTERM and SIGHUP, unless they are ignored, as under nohup."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, handler)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def terminal_width(stream: TextIO) -> int | None:
    """None for a pipe or a file."""
    return (os.get_terminal_size(stream.fileno()).columns or 80) if stream.isatty() else None


def cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def split_commas(values: Sequence[str] | None) -> list[str]:
    """The items of an option that may be repeated, or hold several."""
    return [item.strip() for value in values or () for item in value.split(",") if item.strip()]
