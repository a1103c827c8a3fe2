"""Waits for a run in a terminal, and prints its status."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import typer

from mpiflow.cli.common import Format, note, show
from mpiflow.errors import JobFailed

if TYPE_CHECKING:
    from mpiflow.model.status import RunStatus
    from mpiflow.run import Run

INTERRUPTED = 130
REMINDER_SECONDS = 60


def progress(output: Format) -> Callable[[str], None]:
    return note if output == Format.JSON else partial(print, flush=True)


def show_status(status: "RunStatus", output: Format) -> None:
    from mpiflow.report.status import status_text

    show(output, status.model_dump(mode="json"), status_text(status))


def watch_status(run: "Run", say: Callable[[str], None]) -> "RunStatus":
    """Prints a line for each change, and at least one a minute. Returns the last status."""
    from mpiflow.report.status import activity, headline

    shown, due, warned = None, 0.0, set[str]()
    for update in run.follow():
        for warning in update.status.warnings:
            if warning not in warned and not update.status.phase.final:
                say(f"{time.strftime('%H:%M:%S')} warning: {warning}")
        warned = set(update.status.warnings)
        state = (update.status.phase, update.status.attempt, activity(update.status))
        if not update.status.phase.final and (state != shown or time.monotonic() > due):
            say(f"{time.strftime('%H:%M:%S')} {headline(update.status)}")
            shown, due = state, time.monotonic() + REMINDER_SECONDS
    return update.status


def wait_and_show(run: "Run", output: Format) -> None:
    try:
        status = run.wait(progress(output))
    except JobFailed as error:
        note(f"\n{error}")
        show(output, error.status.model_dump(mode="json"), "")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        show_status(run.status(), output)
        raise typer.Exit(INTERRUPTED) from None
    progress(output)("")
    show_status(status, output)
