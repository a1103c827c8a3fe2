"""The command that runs a job over a grid of values."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from mpiflow.cli.common import Format, Local, Namespace, Output, Overrides, client_for, note, show, table
from mpiflow.cli.job_files import read_job, with_runs_resolved
from mpiflow.cli.runs import LAST, looks_like_a_run
from mpiflow.cli.waiting import INTERRUPTED, progress
from mpiflow.errors import BadInput

if TYPE_CHECKING:
    from mpiflow.workflows.sweeps.ranking import SweepResult


def sweep(
    file: Annotated[str, typer.Argument(help="A job file, or a run's name or s3:// folder.")],
    over: Annotated[
        list[str],
        typer.Option(metavar="FIELD=A,B", help="A field's values, such as env.LR=1e-4,3e-4 or command.--lr=1e-4,3e-4."),
    ],
    best: Annotated[str, typer.Option(metavar="METRIC:min|max", help="What makes a trial the best, such as loss:min.")],
    parallel: Annotated[
        int | None, typer.Option(metavar="N", help="How many trials run at once. Default: 4, or with --local 1.")
    ] = None,
    overrides: Overrides = None,
    key: Annotated[
        str | None, typer.Option(help="The same key keeps its trials and its data. A new key runs them all afresh.")
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Also give a new attempt to trials that failed by their own fault.")
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Return once the trials exist. They go on by themselves.")
    ] = False,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Run a job for each combination of values, and name the best run. Again, it adopts the trials that exist.

    Ctrl-C cancels the trials. It exits 1 if none has a score, or if any was cancelled.
    """
    from mpiflow.workflows.sweeps import submission
    from mpiflow.workflows.sweeps.sweep import SweepFailed

    if file == LAST and looks_like_a_run(file):
        _refuse_last()
    (job, source), say = read_job(file, overrides or [], local, namespace), progress(output)
    retry: submission.Retry = "all" if retry_failed else "interrupted"
    client = source or client_for(job, local, namespace)
    resolve = partial(with_runs_resolved, file=file, client=client, earlier=_refuse_last)
    started = submission.submit(
        client, resolve(job), over, best, parallel=parallel, key=key, retry=retry, on_log=say, resolve=resolve
    )
    if detach:
        _show(started.status(), output)
        also = " and registers" if job.register else ""
        note(f"The same command without --detach waits for the trials, and names{also} the best.")
        return
    try:
        result = started.wait(say)
    except SweepFailed as error:
        _show(error.result, output)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        _show(started.status(), output)
        raise typer.Exit(INTERRUPTED) from None
    _show(result, output)


def _refuse_last() -> NoReturn:
    raise BadInput("`last` would be a trial the next time, and the sweep would start again. Give the run's name.")


def _show(result: "SweepResult", output: Format) -> None:
    show(output, result.model_dump(mode="json"), f"\n{table(result.rows())}\n")
    (progress(output) if result.best else note)(result.reason)
    if any(run.phase == "Failed" for run in result.runs):
        note("`mpiflow logs RUN` has a trial's log. --retry-failed gives the failed ones another attempt.")
