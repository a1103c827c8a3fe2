"""`mpiflow status`, `logs` and `report`."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mpiflow.cli.common import Format, Local, Namespace, Output, StatusFormat, local_path, note, show
from mpiflow.cli.runs import RunName, find_run
from mpiflow.cli.waiting import progress, show_status, watch_status
from mpiflow.errors import BadInput, LaterRelease

if TYPE_CHECKING:
    from mpiflow.model.record import Record


def status(
    name: RunName,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Show each change until the run ends.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    output: Annotated[
        StatusFormat, typer.Option("--output", "-o", help="json gives the status, and yaml a job file to run again.")
    ] = StatusFormat.TEXT,
) -> None:
    """Show a run's status. With --watch, exit 1 unless it succeeds."""
    found = find_run(name, local, namespace)
    form = Format.TEXT if output == StatusFormat.TEXT else Format.JSON
    latest = watch_status(found, progress(form)) if watch else found.status()
    if output == StatusFormat.YAML:
        _print_job(found.record())
    else:
        show_status(latest, form)
    if watch and latest.diagnosis:
        raise typer.Exit(1)


def _print_job(record: "Record") -> None:
    """The job as it is stored, with its `env`, so that it can be run again."""
    try:
        record.require_whole_job("see them")
    except LaterRelease as error:
        note(str(error))
    print(record.job.to_yaml(), end="")


def logs(
    name: RunName,
    worker: Annotated[int | None, typer.Option(metavar="N", help="Only this worker's ranks.")] = None,
    rank: Annotated[int | None, typer.Option(metavar="N", help="Only this rank.")] = None,
    attempt: Annotated[int | None, typer.Option(metavar="N", help="Only this attempt. The first is 1.")] = None,
    tail: Annotated[int | None, typer.Option(metavar="N", min=0, help="Start with the last N lines.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only from this time: 10m (ago), 14:30 or 2026-12-01T14:30Z.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only up to this time.")] = None,
    timestamps: Annotated[bool, typer.Option("--timestamps", "-t", help="Show each line's time.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Follow the log until the run ends.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Print a run's log. Ctrl-C does not cancel the run."""
    first, last = _parse_time("--since", since), _parse_time("--until", until)
    if first and last and first > last:
        raise BadInput(f"--since {since} is later than --until {until}. Swap them.")
    found = find_run(name, local, namespace)
    if (worker, rank) != (None, None) and found.record().job.manifest:
        note("A manifest's lines have a rank only if it starts `mpirun --tag-output`.")
    lines = found.logs(worker, rank, follow, since=first, until=last, attempt=attempt, tail=tail)
    if output == Format.JSON:
        show(output, [line._asdict() for line in lines], "")
        return
    current = attempt or 1
    for line in lines:
        if line.attempt != current:
            current = line.attempt
            print(f"--- attempt {current} ---")
        when = f"{datetime.fromtimestamp(line.time).astimezone().isoformat(timespec='milliseconds')} " * timestamps
        print(f"{when}{line}", flush=follow)


def _parse_time(option: str, text: str | None) -> datetime | None:
    """A time with no zone is local, and one with no date is its most recent occurrence."""
    from mpiflow.job.units import parse_duration

    if text is None:
        return None
    now = datetime.now(UTC).astimezone()
    with suppress(ValueError):
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
            today = datetime.fromisoformat(f"{now:%Y-%m-%d}T{'0' * (text[1] == ':')}{text}").astimezone()
            return today if today <= now else today - timedelta(days=1)
        return datetime.fromisoformat(text).astimezone() if "-" in text else now - parse_duration(text)
    raise BadInput(f"{option}: {text!r} is not a time. Write it like 10m (ago), 14:30 or 2026-12-01T14:30Z.")


def report(
    name: RunName,
    to: Annotated[
        Path | None,
        typer.Option(
            parser=local_path, metavar="FILE", help="A .html or .md file; - prints Markdown. Default: both, as RUN.*"
        ),
    ] = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Write a run's report: one self-contained HTML page, and Markdown."""
    found = find_run(name, local, namespace)
    if str(to) == "-":
        text = found.report_markdown()
        show(output, {"run": found.id, "markdown": text}, text)
        return
    written = {}
    for path in [to] if to else [Path(f"{found.id}.html"), Path(f"{found.id}.md")]:
        kind = "markdown" if path.suffix.lower() in (".md", ".markdown") else "html"
        text = found.report_markdown() if kind == "markdown" else found.report_html()
        try:
            path.write_text(text, encoding="utf-8", errors="replace")
        except OSError as error:
            raise BadInput(f"Cannot write {path}: {error.strerror}. Choose another file with --to.") from None
        written[kind] = str(path.absolute())
    show(output, {"run": found.id, **written}, "\n".join(f"Wrote {path}" for path in written.values()))
