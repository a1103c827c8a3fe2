"""A connection to a port on a pod's loopback, through the API server.

The library's `PortForward` is not used: it buffers without limit, and its thread dies unnoticed if the link breaks.
"""

import io
from typing import Any

from mpiflow.backends.kubernetes.api.client import Api, ApiUnavailable, Forbidden
from mpiflow.backends.kubernetes.api.exec_socket import connect_websocket, read_refusal
from mpiflow.backends.kubernetes.api.objects import POD
from mpiflow.errors import MpiflowError

_DATA, _ERROR = 0, 1
_PORT_BYTES = 2
_READ_SECONDS = 90
_BINARY, _CLOSE = 0x2, 0x8


class Tunnel:
    """As much of a socket as `http.client` uses. Each message is a channel's number and its bytes."""

    def __init__(self, websocket: Any) -> None:
        self._websocket = websocket
        self._websocket.settimeout(_READ_SECONDS)
        self._unread = memoryview(b"")
        self._opened: set[int] = set()

    def sendall(self, data: bytes) -> None:
        try:
            self._websocket.send(bytes([_DATA]) + data, _BINARY)
        except Exception as error:  # The library's own errors, and the socket's.
            raise ConnectionError(str(error)) from error

    def recv_into(self, buffer: Any) -> int:
        while not self._unread:
            try:
                opcode, message = self._websocket.recv_data()
            except Exception as error:
                raise ConnectionError(str(error)) from error
            if opcode == _CLOSE:
                return 0
            if not message:
                continue
            channel = message[0]
            self._unread = memoryview(message)[1 if channel in self._opened else 1 + _PORT_BYTES :]
            self._opened.add(channel)  # A channel begins with the port's number.
            if channel == _ERROR and self._unread:
                raise ConnectionError(bytes(self._unread).decode(errors="replace"))
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Reader(self))

    def close(self) -> None:
        self._websocket.shutdown()


class _Reader(io.RawIOBase):
    """Each response closes its reader, and the tunnel stays open for the next."""

    def __init__(self, tunnel: Tunnel) -> None:
        self._tunnel = tunnel

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._tunnel.recv_into(buffer)


def forward(api: Api, pod: str, port: int) -> Tunnel:
    """Raises `ConnectionError` for what may pass."""
    path = api.path(POD, pod, "portforward", ports=str(port))
    try:
        return Tunnel(connect_websocket(api, path, "v4.channel.k8s.io"))
    except MpiflowError:
        raise
    except Exception as error:
        status, message = read_refusal(error)
    if status == 401:
        api.connection.reload()
    if status == 403:
        raise Forbidden(
            f"This account may not forward a port of the pod {pod} ({message or 403}). Ask an admin to apply this "
            "release's runtimes/, whose role mpiflow-user allows it for downloads.",
            status,
        )
    if status == 404:
        raise ApiUnavailable(f"The pod {pod} was deleted.", status)
    raise ConnectionError(f"Kubernetes answered {status}: {message}" if status else message)
