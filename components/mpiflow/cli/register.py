"""`mpiflow register`."""

from typing import Annotated

import typer

from mpiflow.cli.common import Format, Local, Namespace, Output, note, show
from mpiflow.cli.runs import RunName, find_run


def register(
    run: RunName,
    to: Annotated[str | None, typer.Option(metavar="URL", help="The registry's address.")] = None,
    kind: Annotated[str | None, typer.Option(metavar="kubeflow|mlflow", help="Which registry it is.")] = None,
    name: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model's name there. Default: the job's.")
    ] = None,
    secret: Annotated[str | None, typer.Option(metavar="NAME", help="The Secret with its login.")] = None,
    local: Local = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Make a succeeded run's model a version in a model registry. A repeat finds the same version.

    With no options, it tries the run's own registry again.
    """
    from mpiflow.report.status import registration_text

    found = find_run(run, local, namespace)
    done = found.register(to, kind=kind, name=name, secret=secret, on_log=note)
    text = f"{found.id} is {registration_text(done)}.\n  model:     {done.uri}\n  digest:    {done.digest}"
    show(output, {"run": found.id, **done.model_dump(mode="json")}, f"{text}\n  reference: {done.reference}")
