"""`mpiflow controller`."""

from typing import Annotated

import typer


def controller(
    namespaces: Annotated[
        list[str] | None, typer.Option("--namespace", "-n", help="A namespace to serve; may be repeated. Default: all.")
    ] = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address for probes and metrics.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Their port; 0 picks a free one.")] = 9464,
    lease_seconds: Annotated[int, typer.Option(min=2, help="How long a dead leader keeps another waiting.")] = 15,
) -> None:
    """Drive a cluster's runs. The Deployment in runtimes/ runs this; users need not."""
    from mpiflow.controller import main

    main.run(namespaces or (), host, port, lease_seconds)
