"""The command line. Commands import the core only when they run, so that `--help` is quick."""

import gc
import sys
from importlib import import_module
from itertools import pairwise, takewhile
from typing import Annotated

import typer

from mpiflow.cli import common
from mpiflow.errors import BadInput, MpiflowError

_COMMANDS = {
    "demo": "starting.demo",
    "run": "starting.run",
    "sweep": "sweep.sweep",
    "list": "listing.list_runs",
    "status": "showing.status",
    "compare": "compare.compare",
    "logs": "showing.logs",
    "report": "showing.report",
    "cancel": "ending.cancel",
    "retry": "starting.retry",
    "collect": "ending.collect",
    "delete": "ending.delete",
    "download": "download.download",
    "register": "register.register",
    "usage": "usage.usage",
    "ui": "ui.ui",
    "stacks": "debugging.stacks",
    "exec": "debugging.exec_command",
    "doctor": "doctor.doctor",
    "acceptance": "doctor.acceptance",
    "stage": "storage.stage",
    "mirror": "storage.mirror",
    "verify": "storage.verify",
    "prune": "checkpoints.prune",
    "convert": "convert.convert",
    "metrics": "metrics.metrics",
    "controller": "controller.controller",
    "dashboard": "ui.dashboard",
    "checkpoints": "checkpoints.group",
    "models": "models.group",
}
"""In the order of `--help`."""


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"mpiflow {version('mpiflow')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Stage data, run MPI training and collect checkpoints, on Kubernetes or on this machine."""


def build(only: str = "") -> typer.Typer:
    """With every command, unless `only` names one. Typer inspects each command that it has at every start."""
    app = typer.Typer(
        name="mpiflow",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for name in [only] if only in _COMMANDS else _COMMANDS:
        module, _, attribute = _COMMANDS[name].partition(".")
        command = getattr(import_module(f"{__name__}.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    gc.set_threshold(30_000, 2, 2)  # By default the imports alone cause hundreds of collections, which find nothing.
    try:
        build(*sys.argv[1:2])(prog_name="mpiflow")
    except MpiflowError as error:
        print(f"mpiflow: {error}", file=sys.stderr)
        _show_error(error)
        sys.exit(2 if isinstance(error, BadInput) else 1)
    except SystemExit as stop:
        if explain := getattr(stop.__context__, "format_message", None):  # Typer has reported a wrong argument.
            _show_error(BadInput(explain()))
        raise
    finally:
        gc.freeze()  # Or the interpreter would search all objects for garbage as it exits.


def _show_error(error: MpiflowError) -> None:
    """Reads the arguments itself, because the error may be that they could not be parsed."""
    words = list(takewhile(lambda word: word != "--", sys.argv[1:]))
    asked = {("-o", "json"), ("--output", "json")} & set(pairwise(words)) or {"-ojson", "--output=json"} & set(words)
    if asked and not common.documents_shown:
        common.show(common.Format.JSON, {"error": error.to_dict()}, "")
