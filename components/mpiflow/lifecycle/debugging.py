"""Looking into a live run: its ranks' stacks, and commands beside them."""

import os
import sys
from collections.abc import Sequence
from subprocess import CompletedProcess
from tempfile import TemporaryFile

from mpiflow.backends.base import Backend
from mpiflow.backends.debugging import Streams, not_running
from mpiflow.errors import BadInput
from mpiflow.lifecycle.log_reading import LogFilter
from mpiflow.model.record import Record
from mpiflow.model.stacks import Stacks


def stacks(backend: Backend, record: Record) -> Stacks:
    if record.job.manifest:
        raise BadInput(
            f"Run {record.id} is of a manifest, whose pods have no agent of mpiflow to take stacks. "
            f"{record.command('exec')} gives a shell in a worker."
        )
    if record.phase.final:
        raise not_running(record)
    return backend.stacks(record)


def run_command(
    backend: Backend, record: Record, command: Sequence[str], worker: int, given: bytes | None, *, attach: bool
) -> CompletedProcess[bytes]:
    if isinstance(command, str) or not all(isinstance(word, str) and "\0" not in word for word in command):
        raise BadInput('Give the command as a list of strings with no NUL, such as ["sh", "-c", "ls | wc -l"].')
    if attach and given is not None:
        raise BadInput("With `attach`, the command reads this process's stdin. Leave out `input`, or `attach`.")
    if not attach and not command and given is None:
        raise BadInput("Give a command, or `attach=True` for a shell.")
    if not record.job.manifest:  # Its runtime may decide the number of workers.
        LogFilter(worker=worker).check(record)
    if record.phase.final:
        raise not_running(record)
    if attach:
        return CompletedProcess(command, backend.exec(record, worker, command, _own_streams()))
    with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
        stdin.write(given or b"")
        stdin.seek(0)
        streams = Streams(stdin.fileno() if given else None, stdout.fileno(), stderr.fileno())
        code = backend.exec(record, worker, command, streams)
        stdout.seek(0)
        stderr.seek(0)
        return CompletedProcess(command, code, stdout.read(), stderr.read())


def _own_streams() -> Streams:
    """If this process was started with its stdin closed, descriptor 0 is now some other file."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    return Streams(0 if sys.__stdin__ else None, 1, 2, terminal=os.isatty(0) and os.isatty(1))
