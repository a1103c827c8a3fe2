"""The client of `server.py`, over any kind of connection."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any, Self

from mpiflow_initializers import files
from mpiflow_initializers.checksums import Checksum
from mpiflow_initializers.errors import Corrupt, MpiflowError, SourceChanged
from mpiflow_initializers.progress import note
from mpiflow_initializers.results.base import Found, Results
from mpiflow_initializers.results.server import IDLE_SECONDS
from mpiflow_initializers.retries import Transient, retrying
from mpiflow_initializers.sources.base import Body, RemoteFile, Span

CONNECTIONS = 8
"""Each one goes through the API server."""
PATIENCE = 30.0
_ERRORS = {kind.code: kind for kind in (Corrupt, SourceChanged)}


class RemoteResults(Results):
    """`dial` gives a socket to the server. As a context manager, this keeps the server alive."""

    def __init__(self, dial: Callable[[], Any], token: str, keep_alive: float = IDLE_SECONDS / 6) -> None:
        self._dial, self._token, self._keep_alive = dial, token, keep_alive
        self._idle: list[HTTPConnection] = []
        self._slots = threading.Semaphore(CONNECTIONS)
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._ping, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        for connection in list(self._idle):
            connection.close()

    def find(self) -> Found:
        if not (document := retrying(lambda: self._json("/found"))):
            note("Waiting for the files' digests ...")
        while not document:
            document = retrying(lambda: self._json("/found"))
        listed = [
            RemoteFile(path, size, f"sha256:{sha256}", str(index), "", Checksum(name, "sha256", sha256), executable)
            for index, (path, size, (name, _, sha256, _), executable) in enumerate(document["files"])
        ]
        return Found(listed, *(document[name] for name in ("path", "checkpoint", "checkpoints", "warnings")))

    @contextmanager
    def read(self, file: RemoteFile, span: Span | None) -> Iterator[Body]:
        start, end = span or (0, file.size)
        with self._slots, self._get(f"/files/{file.key}?{start}-{end}") as response:
            yield Body(_chunks(response))

    def _ping(self) -> None:
        """The client may be busy for long, as with checking what an earlier try has fetched."""
        while not self._closed.wait(self._keep_alive):
            with suppress(MpiflowError):
                self._json("/alive")

    def _json(self, path: str) -> Any:
        with self._get(path) as response:
            return json.loads(b"".join(_chunks(response)))

    @contextmanager
    def _get(self, path: str) -> Iterator[HTTPResponse]:
        connection, reusable = self._connection(), False
        try:
            with _transient():
                connection.request("GET", path, headers={"Authorization": f"Bearer {self._token}"})
                response = connection.getresponse()
            if response.status not in (HTTPStatus.OK, HTTPStatus.ACCEPTED):
                raise _error_of(response)
            yield response
            reusable = response.isclosed() and not response.will_close
        finally:
            if reusable:
                self._idle.append(connection)
            else:
                connection.close()

    def _connection(self) -> HTTPConnection:
        with suppress(IndexError):
            return self._idle.pop()
        connection = HTTPConnection("localhost")
        connection.auto_open = 0  # It must never connect to this machine instead.
        with _transient():
            connection.sock = self._dial()
        return connection


def _chunks(response: HTTPResponse) -> Iterator[bytes]:
    with _transient():
        while chunk := response.read(files.CHUNK):
            yield chunk
        if response.length:
            raise ConnectionError("its answer was cut short")


def _error_of(response: HTTPResponse) -> MpiflowError:
    try:
        error = json.loads(b"".join(_chunks(response)))
        code, message = error["code"], error["message"]
    except (ValueError, LookupError, TypeError):
        return MpiflowError(f"The pod answered with HTTP {response.status}, and not as mpiflow's helper does.")
    return Transient(message, PATIENCE) if code == Transient.code else _ERRORS.get(code, MpiflowError)(message)


@contextmanager
def _transient() -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException) as error:
        raise Transient(f"The connection to the helper's pod broke: {str(error).rstrip('.')}.", PATIENCE) from error
