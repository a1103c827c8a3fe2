"""`mpiflow models`: shows a model pointer and its history, and rolls it back."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from mpiflow.cli.common import Format, Local, Namespace, Output, client, show, table
from mpiflow.cli.runs import find_run, looks_like_a_run, resolve_run
from mpiflow.errors import BadInput

PointerUri = Annotated[
    str, typer.Argument(metavar="POINTER", help="The pointer's folder or URI, or a run whose `model` is it.")
]
Secret = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A Secret with the store's credentials. The command runs where the Secret is."),
]


def show_current(
    pointer: PointerUri,
    secret: Secret = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Show the current model."""
    pointer = _pointer_of(pointer, local, namespace)
    state = _operate("show", pointer, {}, secret, local, namespace)
    if state["trained_run"] is None:
        raise _no_pointer(pointer)
    show(output, state, _describe(state))


def history(
    pointer: PointerUri,
    limit: Annotated[int, typer.Option(min=1, help="How many decisions to show.")] = 20,
    secret: Secret = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """List promotions, refusals and rollbacks, newest first."""
    pointer = _pointer_of(pointer, local, namespace)
    events = list(islice(_events(pointer, secret, local, namespace), limit))
    if not events:
        raise _no_pointer(pointer)
    rows = [[str(event[key] or "-") for key in ("time", "action", "version", "run", "reason")] for event in events]
    show(output, events, table([["TIME", "ACTION", "CURRENT", "RUN", "REASON"], *rows]))


def rollback(
    pointer: PointerUri,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION", help="Its number, or the run that made it. Default: the one before the current."
        ),
    ] = None,
    reason: Annotated[str, typer.Option(help="A note for the history.", show_default=False)] = "",
    secret: Secret = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Point at an earlier version. No model is deleted."""
    pointer = _pointer_of(pointer, local, namespace)
    version = None if to is None else _version(to, pointer, secret, local, namespace)
    state = _operate("rollback", pointer, {"to": version, "reason": reason}, secret, local, namespace)
    show(output, state, f"Rolled back. The pointer now names:\n{_describe(state)}")


def _pointer_of(word: str, local: bool, namespace: str | None) -> str:
    if not looks_like_a_run(word):
        return word
    if not (model := (run := find_run(word, local, namespace)).record().job.model):
        raise BadInput(f"Run {run.id} did not start from a model pointer. Give the pointer's folder or URI.")
    return model.uri


def _events(pointer: str, secret: str | None, local: bool, namespace: str | None) -> Iterator[dict[str, Any]]:
    page = _operate("history", pointer, {"before": None}, secret, local, namespace)
    yield from page["events"]
    while page["more"]:
        page = _operate("history", pointer, {"before": page["events"][-1]["number"]}, secret, local, namespace)
        yield from page["events"]


def _version(word: str, pointer: str, secret: str | None, local: bool, namespace: str | None) -> int:
    """The history names a version's run, even after that run has expired."""
    if word.isdecimal():
        return int(word)
    run = resolve_run(word, local, namespace)[1] if word == "last" else word
    for event in _events(pointer, secret, local, namespace):
        if (event["action"], event["run"]) == ("promoted", run):
            return int(event["version"])
    raise BadInput(f"No model of {run!r} was promoted at {pointer}. `mpiflow models history` lists the versions.")


def _operate(
    action: str, pointer: str, arguments: dict[str, Any], secret: str | None, local: bool, namespace: str | None
) -> dict[str, Any]:
    """Runs here, with this shell's credentials, unless it needs a backend's volume or Secret."""
    from mpiflow.job.uris import resolve_path
    from mpiflow_initializers.credentials import Credentials
    from mpiflow_initializers.models.pointer import operate

    arguments = {"pointer": resolve_path(pointer, Path()), **arguments}
    on_a_claim = pointer.startswith("pvc://")
    if not (on_a_claim or secret or namespace):
        return operate(f"pointer.{action}", arguments, Credentials())
    workspace = f"pvc://{pointer.split('/')[2]}" if on_a_claim else None
    return client(local, namespace).call(f"pointer.{action}", arguments, workspace=workspace, secret=secret)


def _describe(state: dict[str, Any]) -> str:
    current = state["current"]
    rows = [["Version:", "none has been promoted yet"]]
    if current:
        rows = [
            ["Version:", str(current["number"])],
            ["Model:", current["uri"]],
            ["Digest:", current["digest"] or "-"],
            ["Score:", f"{current['metric']} {current['score']:.6g}"],
            ["Run:", current["run"]],
        ]
    return table([*rows, ["Last trained:", state["trained_run"]]])


def _no_pointer(pointer: str) -> BadInput:
    return BadInput(f"There is no model pointer at {pointer}. Check the address; the first retraining run makes it.")


group = typer.Typer(no_args_is_help=True, help="Show a model pointer and its history, or roll it back.")
group.command("show")(show_current)
group.command()(history)
group.command()(rollback)
