"""The commands that start, show and end runs."""

import gc
import os
import re
import shlex
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mpiflow.cli.common import (
    Format,
    Local,
    Namespace,
    Output,
    Overrides,
    client,
    client_for,
    local_path,
    note,
    show,
    table,
)
from mpiflow.cli.waiting import progress, show_status, wait_and_show, watch_status
from mpiflow.errors import BadInput, LaterRelease, MpiflowError, NoController, RunNotFound

if TYPE_CHECKING:
    from mpiflow.client import Client
    from mpiflow.job import MPIJob
    from mpiflow.model.record import Record
    from mpiflow.run import Run

LAST = "last"
RunName = Annotated[
    str, typer.Argument(metavar="RUN", help="The run's name, as `mpiflow list` shows it, or `last` for your newest.")
]
Detach = Annotated[bool, typer.Option("--detach", help="Return at once. The run goes on to its end by itself.")]


class StatusFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


def demo(
    folder: Annotated[
        Path, typer.Argument(parser=local_path, metavar="FOLDER", help="Where to put the job, its code and its data.")
    ] = Path("mpiflow-demo"),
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


def run(
    file: Annotated[str, typer.Argument(help="A job file, a TrainJob or MPIJob manifest, or a run's s3:// folder.")],
    local: Local = False,
    namespace: Namespace = None,
    overrides: Overrides = None,
    key: Annotated[str | None, typer.Option(help="The same key never starts a second run of this job.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would run, and start nothing.")] = False,
    detach: Detach = False,
    form: Annotated[
        StatusFormat | None,
        typer.Option(
            "--output", "-o", help="json prints one document on stdout. yaml is for what --dry-run would send."
        ),
    ] = None,
) -> None:
    """Run a job, and show its log until it ends. Ctrl-C cancels it."""
    job = _read_job(file, overrides or [])
    if dry_run:
        _show_dry_run(job, key, local, namespace, form)
        return
    if form == StatusFormat.YAML:
        raise BadInput("-o yaml shows what a dry run would send. Add --dry-run, or use -o json for the run's status.")
    output = Format(form or Format.TEXT)
    chosen = client_for(job, local, namespace)
    earlier = chosen.find(job.name, key) if key else None
    if job.resume_from == LAST:  # Under a key that has a run, `last` has been settled, and may now be that run itself.
        job = job.merged({"resume_from": earlier.record().job.resume_from if earlier else chosen.last().id})
        note(f"`last` is {job.resume_from}.")
    attempts = earlier.record().attempt.number if earlier else 0
    started = chosen.submit(job, key)
    if earlier:
        again = started.record().attempt.number > attempts
        outcome = "which gets another attempt" if again else "so nothing new is started"
        note(f"The key belongs to {started.id}, {outcome}.{'' if detach else ' Its log follows, from the beginning.'}")
    _wait_or_detach(started, detach, output)


def _read_job(file: str, overrides: list[str]) -> "MPIJob":
    from mpiflow.job import MPIJob
    from mpiflow.lifecycle.handover import read_job

    if not file.startswith(("s3://", "s3a://")):
        return MPIJob.from_file(file, overrides)
    job, notes = read_job(file, overrides)
    for line in notes:
        note(line)
    return job


def retry(
    name: RunName,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FIELD=VALUE", help="Change a resource or a limit, such as timeout=8h."),
    ] = None,
    detach: Detach = False,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Start a failed or cancelled run again, from its checkpoints. It keeps the code and data that it staged."""
    chosen, name = resolve_run(name, local, namespace)
    started = chosen.retry(name, overrides or ())
    _wait_or_detach(started, detach, output)


def _wait_or_detach(started: "Run", detach: bool, output: Format) -> None:
    if not detach:
        wait_and_show(started, output)
        return
    show_status(started.status(), output)
    namespace = started.record().context.get("namespace")
    note(f"Follow it with: mpiflow logs {started.id}{f' -n {namespace}' if namespace else ''} -f")


def list_runs(local: Local = False, namespace: Namespace = None, output: Output = Format.TEXT) -> None:
    """List runs, newest first: the cluster's, or with --local or no cluster, this machine's."""
    gc.disable()  # Nothing here becomes garbage, and the search for it slows a long list.
    try:
        from mpiflow.report.status import activity, age, percent

        chosen = client(local, namespace) if local else _cluster(namespace) or client(True, None)
        runs = chosen.list()
    finally:
        gc.enable()
    rows = [
        (
            *(s.run, s.phase, age(s.since), s.queue or "-", str(s.restarts)),
            *("-" if s.goodput is None else percent(s.goodput), age(s.created), activity(s, 100)),
        )
        for s in runs
    ]
    columns = ("RUN", "PHASE", "FOR", "QUEUE", "RESTARTS", "GOODPUT", "AGE", "DETAIL")
    text = table([columns, *rows]) if rows else "There are no runs."
    show(output, [status.model_dump(mode="json") for status in runs], text)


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


def cancel(name: RunName, local: Local = False, namespace: Namespace = None, output: Output = Format.TEXT) -> None:
    """Stop a run. Its ranks get the grace period to save, and its checkpoints are collected."""
    found = find_run(name, local, namespace)
    note(f"{found.id} has already ended." if found.record().phase.final else f"Cancelling {found.id} ...")
    show_status(found.cancel(), output)


def collect(
    name: RunName,
    to: Annotated[str | None, typer.Option(metavar="URI", help="A store to use instead of the job's.")] = None,
    secret: Annotated[str | None, typer.Option(metavar="NAME", help="The Secret with its credentials.")] = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Upload the results that a finished run has only in its workspace, for example after a store outage."""
    found = find_run(name, local, namespace)
    if not (to or found.record().job.checkpoints.to):
        raise BadInput(f"The job of {found.id} has no `checkpoints.to`. Give a store with --to.")
    if not found.record().phase.final:
        note(f"{found.id} has not ended yet. Waiting for it ...")
    found.collect(to, secret=secret, on_log=lambda latest: note(f"Collecting ({latest})"))
    show_status(found.status(), output)
    if why := found.record().uncollected:
        raise MpiflowError(f"Some of its results are still only in the workspace: {why}")


def delete(
    name: RunName,
    force: Annotated[bool, typer.Option("--force", help="Delete even if uncollected results would be lost.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Cancel a run if it is live, and remove it. What was collected to its store stays."""
    found = find_run(name, local, namespace)
    found.delete(force=force)
    show(output, {"run": found.id, "deleted": True}, f"Deleted {found.id}.")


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


def _cluster(namespace: str | None) -> "Client | None":
    """None if no cluster is configured and none was asked for."""
    from mpiflow.backends.kubernetes.api.connection import NoCluster

    try:
        return client(False, namespace)
    except NoCluster:
        if namespace:
            raise
        return None


def _client_of(name: str, local: bool, namespace: str | None) -> "Client":
    """With neither --local nor a namespace: this machine if it has a run of that name, else the cluster."""
    if local or namespace:
        return client(local, namespace)
    with suppress(RunNotFound):
        (here := client(True, None)).get(name)
        return here
    return _cluster(None) or client(True, None)


def resolve_run(name: str, local: bool, namespace: str | None) -> tuple["Client", str]:
    """The run's client and its name. Says which run `last` is, before anything is done to it."""
    if name != LAST:
        return _client_of(name, local, namespace), name
    chosen, run = (only := client(local, namespace), only.last()) if local or namespace else _last_anywhere()
    where = run.record().context.get("namespace")
    note(f"`last` is {run.id}, {f'in the namespace {where}' if where else 'on this machine'}.")
    return chosen, run.id


def _last_anywhere() -> tuple["Client", "Run"]:
    """The newer of this machine's and the cluster's. It is an error if the cluster does not answer."""
    here, found = client(True, None), []
    if cluster := _cluster(None):
        from mpiflow.backends.kubernetes.api.client import Forbidden

        try:
            with suppress(RunNotFound, NoController, Forbidden):
                found.append((cluster, cluster.last()))
        except MpiflowError as error:
            raise MpiflowError(f"{error} For the last run on this machine, add --local.") from None
    with suppress(RunNotFound):
        found.append((here, here.last()))
    if not found:
        where = "on this machine or in the kubeconfig's namespace" if cluster else "on this machine"
        raise RunNotFound(f"You have no run {where}, so there is no `last`. For another namespace, add -n NAMESPACE.")
    return max(found, key=lambda pair: pair[1].record().created)


def find_run(name: str, local: bool, namespace: str | None) -> "Run":
    chosen, name = resolve_run(name, local, namespace)
    return chosen.get(name)


def run_named(word: str, local: bool, namespace: str | None) -> "Run | None":
    """The run, if a word that may also be a URI or a path names one. A path that exists comes first."""
    from mpiflow_initializers.tasks.prune import HASHED_NAME

    if os.path.lexists(word) or not re.fullmatch(r"[a-z][a-z0-9-]*", word):
        return None
    is_a_run = local or namespace or word == LAST or HASHED_NAME.fullmatch(word)
    return find_run(word, local, namespace) if is_a_run else None


def _show_dry_run(
    job: "MPIJob", key: str | None, local: bool, namespace: str | None, form: StatusFormat | None
) -> None:
    """A program that reads the output gets YAML documents, with the summary as a comment before them."""
    import yaml

    from mpiflow.backends.local.preflight import paths
    from mpiflow.client import Client

    try:
        chosen = client_for(job, local, namespace)
    except BadInput as error:
        from mpiflow.backends.kubernetes.api.connection import NoCluster
        from mpiflow.backends.kubernetes.offline import Offline

        if not isinstance(error, NoCluster):
            raise
        note("No cluster is configured, so this shows the built-in defaults in place of a site's settings.")
        chosen = Client(Offline(namespace))
    plan = chosen.plan(job, key)
    if missing := [str(check) for check in paths(job) if check.state == "failed"]:
        raise BadInput("\n".join(missing))
    if form == StatusFormat.TEXT or (form is None and sys.stdout.isatty()):
        print(f"{plan.text()}\nTo see all that would be sent, add -o yaml.")
    elif form == StatusFormat.JSON:
        note(plan.text())
        show(Format.JSON, plan.documents, "")
    else:
        print(*(f"# {line}" for line in plan.text().splitlines()), sep="\n")
        print(yaml.safe_dump_all(plan.documents, sort_keys=False, width=sys.maxsize), end="")
