"""The stacks of a local attempt's ranks, and commands beside them."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from mpiflow.backends.debugging import Streams, no_agent, not_running, read_stacks
from mpiflow.backends.processes import Detached
from mpiflow.errors import BadInput
from mpiflow.launch.exec_command import beside_ranks
from mpiflow.model.record import Record
from mpiflow.model.stacks import Stacks

_SECONDS_TO_END = 3


def stacks(record: Record, attempt: Path) -> Stacks:
    from mpiflow.agent import control  # It imports asyncio, which is slow.

    _require_ranks(record, attempt)
    if not (attempt / "ranks" / "start.env").exists():
        raise no_agent(record)
    return read_stacks(record, control.ask(attempt / "ranks", "stacks"))


def run_command(
    record: Record, attempt: Path, env: Mapping[str, str], worker: int, command: Sequence[str], streams: Streams
) -> int:
    _require_ranks(record, attempt)
    env = {**env, "MPIFLOW_HOME": record.context["home"]}
    if streams.terminal and "TERM" in os.environ:
        env["TERM"] = os.environ["TERM"]
    try:
        process = subprocess.Popen(
            beside_ranks(record.job, str(attempt / "ranks"), worker, command),
            env=env,
            stdin=subprocess.DEVNULL if streams.stdin is None else streams.stdin,
            stdout=streams.stdout,
            stderr=streams.stderr,
        )
    except OSError as error:
        raise BadInput(f"The command cannot be started: {error.strerror}.") from None
    try:
        with _ignoring_keys() if streams.terminal else nullcontext():
            code = process.wait()
    finally:
        _end(process, signal.SIGHUP if streams.terminal else signal.SIGTERM)  # An interactive shell ignores SIGTERM.
    return 128 - code if code < 0 else code


def _require_ranks(record: Record, attempt: Path) -> None:
    if not (Detached(attempt).alive and (attempt / "running").exists()):
        raise not_running(record, "its ranks have stopped")


@contextmanager
def _ignoring_keys() -> Iterator[None]:
    """The terminal sends Ctrl-C to the command as well, which decides what it means."""
    numbers = (signal.SIGINT, signal.SIGQUIT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _end(process: "subprocess.Popen[bytes]", number: signal.Signals) -> None:
    process.send_signal(number)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_SECONDS_TO_END)
    process.kill()
    process.wait()
