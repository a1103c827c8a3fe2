"""The websocket of a command in a pod. Each message is a channel's number and its bytes.

The library opens it and codes its frames. Its `WSClient` is not used: it blocks while it writes, which deadlocks with a
command such as `cat`, and in version 30 it cannot end the command's input.
"""

import copy
import json
import ssl
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import urllib3

from mpiflow.backends.kubernetes.api.client import CONNECT_SECONDS, READ_SECONDS, Api, ApiUnavailable, Forbidden
from mpiflow.backends.kubernetes.api.objects import POD
from mpiflow.errors import BadInput, MpiflowError

STDIN, STDOUT, STDERR, STATUS, RESIZE, CLOSE = 0, 1, 2, 3, 4, 255
_V5, _V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_FRAMES_AT_ONCE = 64


class ExecSocket:
    """It never blocks: `send` queues, `flush` writes what fits, and `receive` yields what has come."""

    def __init__(self, websocket: Any) -> None:
        from kubernetes.stream.ws_client import ABNF

        self._abnf = ABNF
        self._websocket = websocket
        self._socket = websocket.sock
        self._socket.setblocking(False)
        self._message = b""
        self.unsent = b""
        self.open = True
        self.more = False
        """Whether `receive` stopped early. What TLS has buffered does not make the socket readable."""
        self.can_end_input = websocket.getheaders().get("sec-websocket-protocol") == _V5

    def fileno(self) -> int:
        return int(self._socket.fileno())

    def send(self, channel: int, data: bytes) -> None:
        self._queue(bytes([channel]) + data, self._abnf.OPCODE_BINARY)

    def ping(self) -> None:
        self._queue(b"", self._abnf.OPCODE_PING)

    def flush(self) -> None:
        try:
            while self.unsent:
                self.unsent = self.unsent[self._socket.send(self.unsent) :]
        except _NOT_READY:
            pass
        except OSError:  # The command may have ended without reading its input. Its last output is still to be read.
            self.unsent = b""

    def receive(self) -> Iterator[tuple[int, bytes]]:
        self.more = False
        for _ in range(_FRAMES_AT_ONCE):
            try:
                frame = self._websocket.recv_frame()
            except _NOT_READY:
                return
            except Exception:  # The library's own errors, and the socket's.
                frame = None
            if frame is None or frame.opcode == self._abnf.OPCODE_CLOSE:
                self.open = False
                return
            if frame.opcode == self._abnf.OPCODE_PING:
                self._queue(frame.data, self._abnf.OPCODE_PONG)
            elif frame.opcode != self._abnf.OPCODE_PONG:
                self._message += frame.data
                if frame.fin and (message := self._message):
                    self._message = b""
                    yield message[0], message[1:]
        self.more = True

    def close(self) -> None:
        self._socket.close()

    def _queue(self, data: bytes, opcode: int) -> None:
        self.unsent += self._abnf.create_frame(data, opcode).format()


def open_exec(api: Api, pod: str, container: str, command: Sequence[str], *, stdin: bool, tty: bool) -> ExecSocket:
    """Starts the command. Only a refusal of the credentials is tried again, so that it never runs twice."""
    flags = {"stdin": stdin, "stdout": True, "stderr": not tty, "tty": tty}
    query = [("container", container), *((name, "true") for name, wanted in flags.items() if wanted)]
    query += [("command", word) for word in command]
    path = f"{api.path(POD, pod, 'exec')}?{urlencode(query, errors='surrogateescape')}"
    try:
        return _open(api, pod, path)
    except ApiUnavailable as error:
        if error.status != 401:
            raise
    api.connection.reload()
    return _open(api, pod, path)


def _open(api: Api, pod: str, path: str) -> ExecSocket:
    try:
        return ExecSocket(connect_websocket(api, path, f"{_V5},{_V4}"))
    except MpiflowError:
        raise
    except Exception as error:
        raise _refusal(api, pod, *read_refusal(error)) from None


def connect_websocket(api: Api, path: str, protocols: str) -> Any:
    """Lets the library's errors through, for `read_refusal`."""
    from kubernetes.stream.ws_client import create_websocket

    client = api.connection.client()
    headers = {name.lower(): value for name, value in api.headers(client).items()}
    if "impersonate-user" in headers:
        raise BadInput("The Kubernetes library cannot impersonate in a websocket. Use that user's own credentials.")
    headers["sec-websocket-protocol"] = protocols
    configuration = copy.copy(client.configuration)
    if type(client.rest_client.pool_manager) is urllib3.PoolManager:
        # Go directly, as the other requests do. $https_proxy would apply unless a proxy is named and then bypassed.
        configuration.proxy, configuration.no_proxy = configuration.host, "*"
    url = configuration.host.rstrip("/").replace("http", "ws", 1) + path
    opened: Future[Any] = Future()

    def connect() -> None:
        try:
            opened.set_result(create_websocket(configuration, url, headers))
        except Exception as error:
            opened.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()  # The library takes no timeout.
    return opened.result(CONNECT_SECONDS + READ_SECONDS)


def read_refusal(error: Exception) -> tuple[int, str]:
    """The HTTP status, or 0 if there was no answer, and the reason."""
    status: int = getattr(error, "status_code", 0)
    body: bytes = getattr(error, "resp_body", None) or b""
    message = body[:300].decode(errors="replace").strip() if status else str(error) or "it did not answer"
    with suppress(ValueError, LookupError, TypeError):
        message = str(json.loads(body)["message"])
    return status, message.rstrip(".")


def _refusal(api: Api, pod: str, status: int, message: str) -> MpiflowError:
    if status == 403 and (not message or (" cannot " in message and "User " in message)):
        return Forbidden(
            f"This account may not run commands in the pods of {api.namespace} ({message or 403}). Ask an admin to "
            f"bind the ClusterRole mpiflow-debugger to it there. That opens every pod of the namespace to it.",
            status,
        )
    if status == 401:
        return ApiUnavailable("The Kubernetes API did not accept the credentials (401). Log in to it again.", status)
    if status in (414, 431):
        return BadInput("The command is too long for the Kubernetes API. Pass a long script to `sh` on stdin.")
    cause = f"Kubernetes answered {status}{f': {message}' if message else ''}" if status else message
    if status == 403:
        return Forbidden(f"No command may be run in the pod {pod}. {cause}. Ask the cluster's admin.", status)
    return ApiUnavailable(
        f"No command could be started in the pod {pod}: {cause}. Try again. If it goes on, check that the pod's node "
        "is ready, and that any proxy on the way passes websockets.",
        status,
    )
