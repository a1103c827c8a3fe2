"""The `stage` task: it brings a source, or code that a client has sent, into the workspace's inputs."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from mpiflow_initializers import locations, manifest, workspace
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import Corrupt, NotFound
from mpiflow_initializers.manifest import Manifest
from mpiflow_initializers.progress import note
from mpiflow_initializers.staging import archive
from mpiflow_initializers.staging.globs import Globs
from mpiflow_initializers.staging.inputs import Inputs
from mpiflow_initializers.staging.stage import Request, Staged
from mpiflow_initializers.tasks.spec import Task

_INPUT = re.compile(rf"(?:^|/){workspace.INPUTS}/sha256-([0-9a-f]{{64}})/?$")


def run_task(task: Task) -> dict[str, Any]:
    inputs = Inputs(Path(task.workspace), task.run)
    digest = manifest.parse_digest(task.digest) if task.digest else None
    if (named := _INPUT.search(task.uri)) and not (task.include or task.exclude):
        digest = digest or f"sha256:{named[1]}"
    if task.uri.startswith(archive.UPLOAD):
        result, transferred = _uploaded(task, inputs)
    elif digest and (there := inputs.claim(digest)) and not inputs.damaged(there):
        result, transferred = there, 0
    else:
        credentials = Credentials.for_task(task)
        location = locations.parse(task.uri, credentials)
        request = Request(location, credentials, Globs(task.include, task.exclude), digest)
        result, transferred = inputs.fill(request), request.transferred
    staged = Staged.of(str(workspace.staged_input(result.digest)), result, transferred)
    note(str(staged))
    return staged._asdict()


def _uploaded(task: Task, inputs: Inputs) -> tuple[Manifest, int]:
    digest = manifest.parse_digest(task.uri.removeprefix(archive.UPLOAD))
    if (there := inputs.claim(digest)) and not inputs.damaged(there):
        return replace(there, source=task.uri), 0
    if not (pieces := task.arguments.get("pieces")):
        problem = task.arguments.get("problem", "It was not sent here.")
        raise NotFound(f"The uploaded code {digest[:19]} is not whole in the workspace. {problem}")
    packed = b"".join(Path(piece).read_bytes() for piece in pieces)
    try:
        content, open_file = archive.unpack(packed, task.uri)
        if content.digest != digest:
            raise Corrupt(f"The packed code has the digest {content.digest[:19]}, not {digest[:19]}.")
    except Corrupt as error:
        raise Corrupt(f"{error} {task.arguments['problem']}") from None
    inputs.add(content, open_file)
    return content, len(packed)
