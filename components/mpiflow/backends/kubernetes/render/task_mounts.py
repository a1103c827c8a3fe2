"""Which folders of which claims a task mounts.

With SELinux, the container runtime relabels every file below a mount each time a pod starts. So a task mounts only
what it works on, each folder at the path that it would have if the whole claim were mounted.
"""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from mpiflow.backends.kubernetes.render.common import split_claim
from mpiflow_initializers import workspace as layout
from mpiflow_initializers.tasks.spec import HANDOVER, Task
from mpiflow_initializers.tracking.plan import OPERATION as TRACK

WHOLE = PurePosixPath()
SERVE = "serve"
"""The operation behind a download. It mounts only its `to`, which is one run's folder, and only for reading."""
_WITHOUT_WORKSPACE = ("pointer", "reach", "register", "webhook")

Folder = tuple[str, PurePosixPath]
"""A claim, and a path in it."""


def folders_of(task: Task, workspace: str | None, *, whole: bool) -> list[Folder]:
    """The folders to mount, the workspace's first. No folder is inside another."""
    work = list(_in_workspace(task, workspace or "", whole))
    written = [split_claim(uri) for uri in _claim_uris(task.to)]
    # A source is mounted by its top folder: the kubelet would create a mistyped subPath, and the source's links may
    # lead to its siblings.
    read = [split_claim(uri) for uri in _claim_uris([task.uri, task.resume_from, task.arguments])]
    tops = [(claim, PurePosixPath(*path.parts[:1])) for claim, path in read if not _inside((claim, path), work)]
    wanted = list(dict.fromkeys((claim, WHOLE if whole else path) for claim, path in (*work, *tops, *written)))
    return [folder for folder in wanted if not _inside(folder, [other for other in wanted if other != folder])]


def _in_workspace(task: Task, workspace: str, whole: bool) -> Iterator[Folder]:
    if not workspace.startswith("pvc://") or task.operation == SERVE:
        return
    claim, root = split_claim(workspace)
    if task.kind == "call" and task.operation != TRACK:
        # Pruning looks for a run's checkpoints in its store, which may be anywhere on the claim.
        if whole or task.operation.partition(".")[0] not in _WITHOUT_WORKSPACE:
            yield claim, WHOLE
        return
    if task.kind == "stage":
        yield claim, root / layout.INPUTS
    if task.kind == "install":
        yield from ((claim, root / path) for path in (layout.PACKAGES, task.arguments["code"]) if path)
    yield from ((claim, root / path) for path in task.provenance.get(HANDOVER, {}).get("mounts", ()))
    if task.resume_from:
        yield claim, root / layout.RUNS
    if task.run:
        yield claim, root / layout.RUNS / task.run


def _inside(folder: Folder, others: list[Folder]) -> bool:
    return any(folder[0] == claim and folder[1].is_relative_to(path) for claim, path in others)


def _claim_uris(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.startswith("pvc://"):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _claim_uris(inner)
