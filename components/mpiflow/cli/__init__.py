"""The command line. Commands import the core only when they run, so that `--help` is quick."""

import sys
from itertools import pairwise, takewhile
from typing import Annotated

import typer

from mpiflow.cli import (
    checkpoints,
    common,
    compare,
    controller,
    convert,
    debugging,
    doctor,
    download,
    ending,
    listing,
    metrics,
    models,
    register,
    showing,
    starting,
    storage,
    sweep,
    ui,
    usage,
)
from mpiflow.errors import BadInput, MpiflowError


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


def build() -> typer.Typer:
    app = typer.Typer(
        name="mpiflow",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.command()(starting.demo)
    app.command()(starting.run)
    app.command()(sweep.sweep)
    app.command("list")(listing.list_runs)
    app.command()(showing.status)
    app.command()(compare.compare)
    app.command()(showing.logs)
    app.command()(showing.report)
    app.command()(ending.cancel)
    app.command()(starting.retry)
    app.command()(ending.collect)
    app.command()(ending.delete)
    app.command()(download.download)
    app.command()(register.register)
    app.command()(usage.usage)
    app.command()(ui.ui)
    app.command()(debugging.stacks)
    app.command("exec")(debugging.exec_command)
    app.command()(doctor.doctor)
    app.command()(doctor.acceptance)
    app.command()(storage.stage)
    app.command()(storage.mirror)
    app.command()(storage.verify)
    checkpoints.register(app)
    models.register(app)
    app.command()(convert.convert)
    app.command()(metrics.metrics)
    app.command()(controller.controller)
    app.command()(ui.dashboard)
    return app


def main() -> None:
    try:
        build()(prog_name="mpiflow")
    except MpiflowError as error:
        print(f"mpiflow: {error}", file=sys.stderr)
        _show_error(error)
        sys.exit(2 if isinstance(error, BadInput) else 1)
    except SystemExit as stop:
        if explain := getattr(stop.__context__, "format_message", None):  # Typer has reported a wrong argument.
            _show_error(BadInput(explain()))
        raise


def _show_error(error: MpiflowError) -> None:
    """Reads the arguments itself, because the error may be that they could not be parsed."""
    words = list(takewhile(lambda word: word != "--", sys.argv[1:]))
    asked = {("-o", "json"), ("--output", "json")} & set(pairwise(words)) or {"-ojson", "--output=json"} & set(words)
    if asked and not common.documents_shown:
        common.show(common.Format.JSON, {"error": error.to_dict()}, "")
