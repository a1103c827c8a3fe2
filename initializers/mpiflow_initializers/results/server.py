"""Serves one place's results over HTTP on loopback, to the bearer of one token, for as long as it keeps asking.

GET /found        a `Found`, or 202 while files are still being hashed
GET /files/N?A-B  bytes A up to B of the Nth file
GET /alive        nothing: it only keeps the server from ending

No request names a path. An error is JSON with `code` and `message`.
"""

import hashlib
import hmac
import json
import re
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from mpiflow_initializers.errors import MpiflowError
from mpiflow_initializers.results.base import Found, Results

PORT = 8431
IDLE_SECONDS = 120.0
_FIND_SECONDS = 5


def token_hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, results: Results, token_sha256: str, port: int = PORT) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.results, self.token_sha256 = results, token_sha256
        self.found: Future[Found] = Future()
        self.last_asked = time.monotonic()

    def serve_until_idle(self, seconds: float = IDLE_SECONDS) -> None:
        threading.Thread(target=self._find, daemon=True).start()
        self.timeout = min(seconds, 1)
        with self:
            while time.monotonic() - self.last_asked < seconds:
                self.handle_request()

    def _find(self) -> None:
        try:
            self.found.set_result(self.results.find())
        except Exception as error:
            self.found.set_exception(error)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each request would flood the pod's log."""

    def do_GET(self) -> None:
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if not hmac.compare_digest(token_hash(token), self.server.token_sha256):
            return self._fail(HTTPStatus.UNAUTHORIZED, MpiflowError("This pod serves another download."))
        self.server.last_asked = time.monotonic()
        if self.path == "/alive":
            return self._reply(HTTPStatus.OK, {})
        try:
            found = self.server.found.result(_FIND_SECONDS)
        except TimeoutError:
            return self._reply(HTTPStatus.ACCEPTED, {})
        except MpiflowError as error:
            return self._fail(HTTPStatus.CONFLICT, error)
        except Exception as error:
            bug = MpiflowError(f"Unexpected {type(error).__name__}: {error}. This is a bug in mpiflow.")
            return self._fail(HTTPStatus.INTERNAL_SERVER_ERROR, bug)
        if self.path == "/found":
            listed = [[file.path, file.size, file.check, file.executable] for file in found.files]
            return self._reply(HTTPStatus.OK, vars(found) | {"files": listed})
        if asked := re.fullmatch(r"/files/(\d{1,9})\?(\d{1,18})-(\d{1,18})", self.path):
            index, start, end = map(int, asked.groups())
            if index < len(found.files) and start <= end <= found.files[index].size:
                return self._send_file(found, index, start, end)
        return self._fail(HTTPStatus.NOT_FOUND, MpiflowError("There is no such file in this download."))

    def _send_file(self, found: Found, index: int, start: int, end: int) -> None:
        """After the headers, a failure can only close the connection. The client's next try then learns the cause."""
        file, began, left = found.files[index], False, end - start
        try:
            with self.server.results.read(file, None if left == file.size else (start, end)) as body:
                self._begin(HTTPStatus.OK, left)
                began = True
                for chunk in body.chunks:
                    self.wfile.write(chunk)
                    left -= len(chunk)
        except MpiflowError as error:
            if not began:
                self._fail(HTTPStatus.CONFLICT, error)
        self.close_connection = began and left != 0

    def _fail(self, status: HTTPStatus, error: MpiflowError) -> None:
        self._reply(status, error.to_dict())

    def _reply(self, status: HTTPStatus, document: dict[str, Any]) -> None:
        self._begin(status, len(data := json.dumps(document).encode()))
        self.wfile.write(data)

    def _begin(self, status: HTTPStatus, length: int) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.end_headers()
