"""Runs a command in a pod, connected to file descriptors of this process."""

import json
import logging
import os
import select
import selectors
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress

from mpiflow.backends.debugging import Streams
from mpiflow.backends.kubernetes.api.client import Api, ApiUnavailable
from mpiflow.backends.kubernetes.api.exec_socket import (
    CLOSE,
    RESIZE,
    STATUS,
    STDERR,
    STDIN,
    STDOUT,
    ExecSocket,
    open_exec,
)
from mpiflow.backends.kubernetes.api.objects import dig
from mpiflow.errors import MpiflowError

PING_SECONDS = 15
"""Load balancers close a connection that is idle for a minute."""
_TICK_SECONDS = 0.2
_CHUNK = 1 << 15
# epoll refuses regular files, and macOS's poll refuses terminals.
_Selector = selectors.PollSelector if sys.platform == "linux" else selectors.SelectSelector

log = logging.getLogger("mpiflow")


def run_in_pod(
    api: Api, pod: str, container: str, command: Sequence[str], streams: Streams, timeout: float = float("inf")
) -> int:
    """The command's exit code."""
    socket = open_exec(api, pod, container, command, stdin=streams.stdin is not None, tty=streams.terminal)
    raw = _raw_mode(streams.stdin) if streams.terminal and streams.stdin is not None else nullcontext()
    try:
        with closing(socket), raw:
            status = _relay(socket, streams, time.monotonic() + timeout)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except TimeoutError:
        raise ApiUnavailable(f"The pod {pod} did not answer within {timeout:g} s. Try again.") from None
    except OSError as error:
        raise MpiflowError(f"The command's output cannot be written: {error.strerror}.") from None
    return _exit_code(pod, status)


def _relay(socket: ExecSocket, streams: Streams, deadline: float) -> bytes:
    """Copies both ways until the command ends, and returns its Status. Input is read only as fast as it is sent."""
    stdin, size, status = streams.stdin, None, b""
    ping_due = time.monotonic() + PING_SECONDS
    while socket.open:
        if (now := time.monotonic()) > deadline:
            raise TimeoutError
        if now > ping_due and not socket.unsent:
            socket.ping()
            ping_due = now + PING_SECONDS
        if streams.terminal and (latest := os.get_terminal_size(streams.stdout)) != size:
            size = latest
            socket.send(RESIZE, json.dumps({"Width": latest.columns, "Height": latest.lines}).encode())
        with _Selector() as selector:
            selector.register(socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if socket.unsent else 0))
            if stdin is not None and not socket.unsent:
                selector.register(stdin, selectors.EVENT_READ)
            ready = [key.fd for key, _ in selector.select(0 if socket.more else _TICK_SECONDS)]
        if stdin is not None and stdin in ready and not _pass_input(socket, stdin):
            stdin = None
        socket.flush()
        for channel, data in socket.receive():
            if channel in (STDOUT, STDERR):
                _write(streams.stdout if channel == STDOUT else streams.stderr, data)
            elif channel == STATUS:
                status += data
    return status


def _pass_input(socket: ExecSocket, stdin: int) -> bool:
    """False once it has ended."""
    try:
        data = os.read(stdin, _CHUNK)
    except BlockingIOError:
        return True
    except OSError:  # Not open for reading, as under nohup.
        data = b""
    if data:
        socket.send(STDIN, data)
    elif socket.can_end_input:
        socket.send(CLOSE, bytes([STDIN]))
    else:
        log.warning("This cluster cannot tell the command that its input has ended. Kubernetes can from 1.30 on.")
    return bool(data)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


@contextmanager
def _raw_mode(terminal: int) -> Iterator[None]:
    """Every key, Ctrl-C too, then goes to the pod's terminal."""
    before = termios.tcgetattr(terminal)
    tty.setraw(terminal, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(terminal, termios.TCSADRAIN, before)


def _exit_code(pod: str, status: bytes) -> int:
    try:
        document = json.loads(status)
    except ValueError:
        raise ApiUnavailable(
            f"The connection to the pod {pod} broke before the command ended. If the pod is still there, the command "
            "may still be running."
        ) from None
    if document.get("status") == "Success":
        return 0
    for cause in dig(document, "details", "causes") or ():
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise MpiflowError(f"The command could not be run in the pod {pod}: {document.get('message')}")
