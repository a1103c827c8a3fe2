"""Receives a run's webhook, at the address where the test cluster's pods reach their node."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

from cluster.harness.host import NODE_IP


@contextmanager
def receiving(on_post):
    """Gives the URL. `on_post` gets the time and the document, while the sender waits."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            with suppress(OSError, ValueError):  # Senders are killed on purpose.
                on_post(time.time(), json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response_only(204)
                self.end_headers()

    with HTTPServer((NODE_IP, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{NODE_IP}:{server.server_port}/"
        finally:
            server.shutdown()
