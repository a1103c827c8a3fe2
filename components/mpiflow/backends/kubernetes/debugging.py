"""The stacks of an attempt's ranks, and commands in its workers' pods."""

import json
import os
from collections.abc import Iterable, Sequence
from tempfile import TemporaryFile

from mpiflow.agent.pod.layout import BUNDLE
from mpiflow.backends.debugging import Streams, no_agent, not_running, read_stacks
from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.exec import run_in_pod
from mpiflow.backends.kubernetes.api.objects import Object, created, has_ended, is_terminating, name_of
from mpiflow.backends.kubernetes.observe.pod_facts import is_running, main_name, role, worker_index
from mpiflow.backends.kubernetes.render.common import LAUNCHER
from mpiflow.backends.kubernetes.render.runtimes import POD_FOLDER
from mpiflow.errors import BadInput, MpiflowError
from mpiflow.launch.exec_command import beside_ranks
from mpiflow.model.record import Record
from mpiflow.model.stacks import Stacks
from mpiflow.model.status import Phase

STACKS_SECONDS = 120
_NO_AGENT = 99
_ASK_FOR_STACKS = ("/bin/sh", "-c", f'[ -e "$0" ] || exit {_NO_AGENT}; exec "$0" stacks', str(BUNDLE / "agent"))
_THEN_DISCARD_INPUT = (
    'exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); code=$?; exec 3<&0; cat <&3 >/dev/null & exit $code'
)
"""containerd never reports the end of a command that leaves more input unread than its pipes hold."""


def stacks(api: Api, record: Record, pods: Sequence[Object]) -> Stacks:
    """`pods` are those of the newest attempt."""
    if not (pod := _live(pod for pod in pods if role(pod) == LAUNCHER)):
        raise not_running(record, "its launcher's pod is stopping or being replaced")
    with TemporaryFile() as stdout, TemporaryFile() as stderr:
        streams = Streams(None, stdout.fileno(), stderr.fileno())
        code = run_in_pod(api, name_of(pod), main_name(pod), _ASK_FOR_STACKS, streams, STACKS_SECONDS)
        stdout.seek(0)
        stderr.seek(0)
        answer, complaint = stdout.read(), stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
    if code == _NO_AGENT:
        raise no_agent(record)
    try:
        return read_stacks(record, json.loads(answer))
    except ValueError:
        raise MpiflowError(
            f"The agent in the pod {name_of(pod)} gave no stacks, and exited with {code}"
            f"{f' ({complaint})' if complaint else ''}. Try again, or see {record.command('status')}."
        ) from None


def run_command(
    api: Api, record: Record, pods: Sequence[Object], worker: int, command: Sequence[str], streams: Streams
) -> int:
    indexes = sorted({index for index in map(worker_index, pods) if index is not None})
    if record.job.manifest and record.phase == Phase.RUNNING and worker not in indexes:
        advice = f"Choose one of: {', '.join(map(str, indexes))}." if indexes else "Use `kubectl exec` on its launcher."
        raise BadInput(f"Run {record.id} has no pod for a worker {worker}. {advice}")
    if not (pod := _live(pod for pod in pods if worker_index(pod) == worker)):
        raise not_running(record, f"the pod of worker {worker} is stopping or being replaced")
    size = os.get_terminal_size(streams.stdout) if streams.terminal else None
    words = beside_ranks(record.job, POD_FOLDER, worker, command, size)
    if streams.stdin is not None and not streams.terminal:
        words = ["/bin/sh", "-c", _THEN_DISCARD_INPUT, "sh", *words]
    return run_in_pod(api, name_of(pod), main_name(pod), words, streams)


def _live(pods: Iterable[Object]) -> Object | None:
    """A pod that was replaced stays for a while, and on a lost node it still seems to run."""
    running = (pod for pod in pods if is_running(pod) and not is_terminating(pod) and not has_ended(pod))
    return max(running, key=created, default=None)
