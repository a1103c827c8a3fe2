"""The controller's process: it serves its probes and metrics, waits to be elected, and then drives runs."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import prometheus_client as prometheus

from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.connection import connect
from mpiflow.controller import strays
from mpiflow.controller.accounting import Accounting
from mpiflow.controller.code_sweep import CodeSweep
from mpiflow.controller.deletions import ForegroundDeletions
from mpiflow.controller.dispatcher import Dispatcher
from mpiflow.controller.election import Election
from mpiflow.controller.housekeeping import Housekeeping
from mpiflow.controller.metrics import new_registry
from mpiflow.controller.migration_sweep import MigrationSweep
from mpiflow.controller.run_metrics import RunMetrics
from mpiflow.errors import BadInput

STUCK_SECONDS = 180
"""Longer than any round of the election takes, however the API fails."""

log = logging.getLogger("mpiflow")


def run(namespaces: Sequence[str], host: str, port: int, lease_seconds: int) -> None:
    """Returns after SIGTERM, or once another controller has taken over."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    api = Api(connect())
    # A container that restarts has its pod's name again, and so need not wait for its own Lease to expire.
    election = Election(api, os.environ.get("POD_NAME") or f"{socket.gethostname()}-{os.getpid()}", lease_seconds)
    deletions = ForegroundDeletions(api)
    run_metrics = RunMetrics(lambda: dispatcher.watching() if election.leading else {})
    housekeeping = Housekeeping(api, lambda: election.leading)
    accounting = Accounting(api, lambda: election.leading)
    dispatcher: Dispatcher = Dispatcher(api, namespaces, election, [deletions, run_metrics, housekeeping, accounting])
    registry = new_registry(lambda: election.leading)
    registry.register(run_metrics)
    duties = [partial(dispatcher.watch, scope) for scope in dispatcher.scopes]
    duties.append(partial(deletions.run, dispatcher.scopes))
    duties.append(partial(accounting.run, dispatcher.watching))
    duties.append(partial(strays.sweep, api, dispatcher.scopes))
    duties.append(partial(CodeSweep(api, dispatcher.scopes).run))
    duties.append(partial(MigrationSweep(api, dispatcher.scopes, election).run))
    threads = [threading.Thread(target=_once_elected, args=[election, duty], daemon=True) for duty in duties]

    def is_healthy() -> bool:
        return all(thread.is_alive() for thread in threads) and time.monotonic() - election.last_round < STUCK_SECONDS

    for thread in threads:
        thread.start()
    _serve(host, port, {"/healthz": is_healthy, "/readyz": lambda: election.reached_api}, registry)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    log.info("Waiting to lead, for %s.", ", ".join(namespaces) or "all namespaces")
    election.run(dispatcher.served, stop)


def _once_elected(election: Election, duty: Callable[[], None]) -> None:
    election.elected.wait()
    duty()


def _serve(host: str, port: int, probes: dict[str, Callable[[], bool]], registry: prometheus.CollectorRegistry) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self.answer(200, prometheus.generate_latest(registry))
            elif path in probes:
                self.answer(*((200, b"ok\n") if probes[path]() else (503, b"not ok\n")))
            else:
                self.answer(404, b"Ask for /healthz, /readyz or /metrics.\n")

        def answer(self, status: int, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Probes would fill the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", None) or "it is not an address"
        raise BadInput(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    log.info("Serving probes and metrics on port %d.", server.server_port)
