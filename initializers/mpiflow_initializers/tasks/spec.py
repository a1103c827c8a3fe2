"""The format of a task and its result: `python -m mpiflow_initializers task JSON`.

The process writes one `TaskResult` as JSON to the file named by `--result`, in at most 4096 bytes so that it fits a
pod's termination message. A task only names its secret: the folder `<secrets>/<name>`, one file for each key.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

VERSION = 2
UPLOADS_FAIL = "The store fails, and will be tried again. "
"""How the last line of a running `upload` or `collect` task begins while its store fails. The cause follows."""
UPLOADS_WORK = "The store works."
JOB_NOT_STORED = "The job was not stored with its results"
HANDOVER = "handover"
"""The key, in a `collect` task's `provenance`, of what it needs to store the job. An older helper ignores it."""


@dataclass(frozen=True)
class Task:
    """One piece of work. Every kind may be repeated, and may be killed at any line.

    stage    Copy `uri` into the workspace's inputs, and record that `run` uses it. With a `digest` that is already
             there, or a `uri` inside the workspace's inputs, nothing is fetched.
             Returns `path` (relative to the workspace), `digest`, `source` (pinned), `files`, `bytes`,
             `bytes_transferred`.
             For an upload:// URI, `arguments` has the files that are its `pieces`, and the `problem` if they are bad.
    install  Install `arguments.requirements` into the workspace's packages, unless they are there, and record that
             `run` uses them. Returns `path`, `reused`, `count`, `installed` and `replaced`.
    restore  Ensure the volume holds the run's newest good checkpoint, from `to`, or else the one that `resume_from`
             names (a run or a URI). Returns `checkpoint`: a path below the checkpoints' folder, or null.
    resume   Choose the newest checkpoint that verifies, set newer damaged ones aside, and write the resume file.
    upload   Record the digests of checkpoints as they appear, and upload them if there is a `to`. Once the outcome
             file appears, do what `collect` does, and exit.
    collect  Upload what is left, the logs and, if `succeeded`, the model with `provenance`. With no `to` it only
             reports. Returns `checkpoint` and `model` (URIs, or paths relative to the workspace), `model_digest`,
             `checkpoints` (the newest few, as `name`, `step`, `uri`), `skipped`, `warnings`, `metrics`, `logs`, and
             in `error` why something is not in the store.
    call     Run one of `dispatch.OPERATIONS`, named by `operation`, with `arguments`.
    """

    kind: Literal["stage", "install", "restore", "resume", "upload", "collect", "call"]
    run: str = ""
    attempt: int = 0
    incarnation: str = ""
    """Keeps this run's attempts apart from those of a deleted run with the same name."""
    secret: str | None = None
    shared_secret: bool = False
    """The secret is the job's or the site's, and was not given for this `uri`."""

    uri: str = ""
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    digest: str | None = None

    to: str | None = None
    keep: int | None = None
    best_metric: str | None = None
    best_mode: Literal["min", "max"] = "min"
    resume_from: str | None = None
    world_size: int | None = None
    succeeded: bool = False
    provenance: dict[str, Any] = field(default_factory=dict)

    operation: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)

    # The backend fills these in with the folders as the task's process sees them.
    workspace: str = ""
    ranks_workspace: str = ""
    """The workspace as the ranks see it, if that differs."""
    secrets: str = ""
    volumes: dict[str, str] = field(default_factory=dict)
    """Where each claim is mounted, for pvc:// URIs that the task comes across, as in a model pointer."""
    version: int = VERSION


@dataclass(frozen=True)
class TaskResult:
    """What a task returned, or why it failed."""

    value: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    bad_input: bool = False


def from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 said `follow` for the kind `upload`, and `series` for `incarnation`."""
    renamed = {"incarnation" if name == "series" else name: value for name, value in fields.items()}
    return renamed | ({"kind": "upload"} if fields.get("kind") == "follow" else {}) | {"version": VERSION}
