"""Many small requests to one server, from one thread: the fast path for folders of small files.

With a thread for each request, most of the CPU goes to contention for the GIL and to the HTTP
library's header parsing. This path handles only the plain case: status 200 with a Content-Length. It yields nothing
for any other response, and the caller sends that request through `HttpClient`, which retries and explains.
docs/benchmarks.md compares it with awscrt and obstore.
"""

import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

CONNECTIONS = 128
MAX_BODY = 64 * 1024
"""A socket's buffer holds this much, so sending never waits for the server."""
MIN_REQUESTS = 16

_TIMEOUT = 10.0
_GROUP = 32
"""Requests are encoded in groups. One at a time between system calls, each costs about three times the CPU."""


class Response(NamedTuple):
    headers: dict[str, str]
    """By lower-case name."""
    data: bytes


def request_bytes(method: str, target: str, headers: Mapping[str, str], body: bytes | None) -> bytes:
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    if body is not None:
        lines.append(f"content-length: {len(body)}")
    head = "\r\n".join(lines)
    if not head.count("\n") == head.count("\r") == len(lines) - 1:
        raise ValueError("a header holds a line break")
    return f"{head}\r\n\r\n".encode("latin-1") + (body or b"")


class Batch(Generic[T]):
    """Ends early once more than a few requests have failed, or when the server stops responding."""

    def __init__(self, connect: Callable[[], socket.socket], items: Sequence[T], encode: Callable[[T], bytes]) -> None:
        self._connect, self._count, self._requests = connect, len(items), _encoded(items, encode)
        self._queue = deque(islice(self._requests, _GROUP))
        self._busy = selectors.DefaultSelector()
        self._lock = threading.Lock()
        self._connected: list[socket.socket | None] = []
        self._connecting = 0
        self._error_budget = 8.0
        self._closed = False

    def responses(self) -> Generator[tuple[T, Response], None, None]:
        for _ in range(min(CONNECTIONS, self._count // 4 + 1)):
            self._open()
        deadline = time.monotonic() + _TIMEOUT
        try:
            while (self._busy.get_map() or (self._connecting and self._queue)) and time.monotonic() < deadline:
                for key, _ in self._busy.select(0.002 if self._connecting else 1):
                    if response := self._receive(key):
                        yield key.data, response
                        deadline = time.monotonic() + _TIMEOUT
                self._use_new_connections()
        finally:
            self._close()

    def _open(self) -> None:
        """In a thread, so that handshakes overlap."""

        def connect() -> None:
            connection = None
            with suppress(OSError):
                connection = self._connect()
                connection.settimeout(_TIMEOUT)
            with self._lock:
                self._connected.append(connection)
                if self._closed and connection:
                    connection.close()

        self._connecting += 1
        threading.Thread(target=connect, daemon=True).start()

    def _use_new_connections(self) -> None:
        with self._lock:
            connected, self._connected = self._connected, []
        for connection in connected:
            self._connecting -= 1
            if connection:
                self._busy.register(connection, selectors.EVENT_READ)
                self._send_next(connection)

    def _send_next(self, connection: socket.socket) -> None:
        if not self._queue:
            self._drop(connection)
            return
        item, request = self._queue.popleft()
        if not self._queue:
            self._queue.extend(islice(self._requests, _GROUP))
        self._busy.modify(connection, selectors.EVENT_READ, item)
        try:
            connection.sendall(request)
        except OSError:
            self._failed(connection)

    def _receive(self, key: selectors.SelectorKey) -> Response | None:
        connection = key.fileobj
        assert isinstance(connection, socket.socket)
        try:
            response = _read_response(connection)
        except (OSError, ValueError, KeyError):
            self._failed(connection)
            return None
        self._error_budget += 0.02
        if response.headers.get("connection", "").lower() == "close":
            self._drop(connection)
        else:
            self._send_next(connection)
        return response

    def _failed(self, connection: socket.socket) -> None:
        self._error_budget -= 1
        if self._error_budget < 0:
            self._queue.clear()
        self._drop(connection)

    def _drop(self, connection: socket.socket) -> None:
        self._busy.unregister(connection)
        connection.close()
        if self._queue:
            self._open()

    def _close(self) -> None:
        self._queue.clear()
        with self._lock:
            self._closed = True
            idle = [connection for connection in self._connected if connection]
        for connection in [*idle, *(key.fileobj for key in self._busy.get_map().values())]:
            assert isinstance(connection, socket.socket)
            connection.close()
        self._busy.close()


def _encoded(items: Sequence[T], encode: Callable[[T], bytes]) -> Iterator[tuple[T, bytes]]:
    for item in items:
        with suppress(OSError, ValueError):
            yield item, encode(item)


def _read_response(connection: socket.socket) -> Response:
    data = _recv(connection)
    while b"\r\n\r\n" not in data and len(data) < MAX_BODY:
        data += _recv(connection)
    head, _, body = data.partition(b"\r\n\r\n")
    status, *lines = head.decode("latin-1").split("\r\n")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    length = int(headers["content-length"])
    if not status.startswith("HTTP/1.1 200") or "transfer-encoding" in headers or not len(body) <= length <= MAX_BODY:
        raise ValueError(status)
    while len(body) < length:
        body += _recv(connection, length - len(body))
    return Response(headers, body)


def _recv(connection: socket.socket, most: int = MAX_BODY) -> bytes:
    if data := connection.recv(most):
        return data
    raise ConnectionResetError
