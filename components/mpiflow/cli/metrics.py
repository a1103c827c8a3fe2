"""`mpiflow metrics`."""

import signal
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from mpiflow.cli.common import Local, client, note
from mpiflow.errors import BadInput, MpiflowError


def metrics(
    namespaces: Annotated[
        list[str] | None,
        typer.Option("--namespace", "-n", help="A namespace to read; may be repeated. Default: the kubeconfig's."),
    ] = None,
    local: Local = False,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 picks a free one.")] = 9464,
    once: Annotated[bool, typer.Option("--once", help="Print the metrics and exit.")] = False,
) -> None:
    """Serve Prometheus metrics about runs, by namespace and queue. It is read-only.

    A cluster's controller serves the same for all its namespaces. Scrape only one of the two.
    """
    import prometheus_client as prometheus

    from mpiflow.workflows.exporter import Exporter

    chosen = [client(local, namespace) for namespace in namespaces or ()] or [client(local, None)]
    clients = {getattr(each.backend, "namespace", "local"): each for each in chosen}
    registry = prometheus.CollectorRegistry()
    if once:
        errors: list[str] = []
        registry.register(Exporter(clients, errors.append))
        print(prometheus.generate_latest(registry).decode(), end="")
        if errors:
            raise MpiflowError("\n".join(errors))
        return
    registry.register(Exporter(clients, note, {"exporter_start": str(int(time.time()))}))
    try:
        server, thread = prometheus.start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not an address"
        raise BadInput(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # As a container's first process, it would ignore this.
    address = f"[{host}]" if ":" in host else host
    note(f"Serving the metrics of {', '.join(clients)} at http://{address}:{server.server_port}/metrics")
    with suppress(KeyboardInterrupt):
        thread.join()
