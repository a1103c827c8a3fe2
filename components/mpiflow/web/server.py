"""Listens, and serves the application until it is stopped."""

import logging
import socket
import sys
from contextlib import suppress

import uvicorn

from mpiflow.errors import BadInput
from mpiflow.web.app import create_app
from mpiflow.web.guard import audit
from mpiflow.web.routes.context import Site

LOOPBACK = "127.0.0.1"


def listen(port: int) -> socket.socket:
    """Only ever on loopback: on a cluster, the proxy is in the same pod."""
    try:
        return socket.create_server((LOOPBACK, port), backlog=1024)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise BadInput(f"Cannot listen on port {port}: {cause}. Choose another with --port.") from None


def serve(site: Site, listener: socket.socket) -> None:
    """Requests are not logged, since an address may hold the token. Writes are, on stderr."""
    logging.basicConfig(stream=sys.stderr, format="%(message)s")
    audit.setLevel(logging.INFO)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        create_app(site),
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=120,
        timeout_graceful_shutdown=5,
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
