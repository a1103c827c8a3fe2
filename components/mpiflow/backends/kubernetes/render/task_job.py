"""The Job that runs a task next to the data, and the same container for use in the launcher's pod."""

import base64
import gzip
import json
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

from mpiflow.backends.kubernetes.api.objects import JOB, Object
from mpiflow.backends.kubernetes.render import common, install_pod
from mpiflow.backends.kubernetes.render.common import CLAIMS
from mpiflow.backends.kubernetes.render.task_mounts import SERVE, WHOLE, folders_of
from mpiflow.backends.kubernetes.site import SITE_CONFIG, Site
from mpiflow.job import MPIJob
from mpiflow.job.user_manifest import QUEUE_LABEL
from mpiflow.model.record import Record
from mpiflow_initializers import workspace as layout
from mpiflow_initializers.tasks.spec import Task

CONTAINER = "task"
_SECRETS = "/mpiflow/secrets"
_PIECES = "/mpiflow/code"
_SITE = "/mpiflow/site"
_UNOWNED_LIFETIME = timedelta(days=1)
_SERVING = {"ttlSecondsAfterFinished": 60, "activeDeadlineSeconds": int(_UNOWNED_LIFETIME.total_seconds())}
"""The deadline also ends a download's pod that never starts, and whose client has died."""
# Runs with different UIDs share a workspace through their group.
_RUN = 'umask 002 && exec python -m mpiflow_initializers "$@"'
_UNPACK = 'printf %s "$@" | base64 -d | gzip -d > /tmp/task && set -- task @/tmp/task --result /dev/termination-log'


def render_task(
    name: str,
    task: Task,
    workspace: str | None,
    site: Site,
    record: Record | None,
    *,
    namespace: str,
    openshift: bool = False,
    job: MPIJob | None = None,
    queue: str | None = None,
    whole_claims: bool = False,
) -> Object:
    """A Job that holds no GPU, and joins no queue but `queue`. Its result is its container's termination message.

    Its pod runs as the record's job does, or else as `job` does.
    """
    job = record.job if record else job
    labels = common.run_labels(record) if record else (job.labels if job else {}) | common.MANAGED_BY
    labels[common.TASK_LABEL] = name
    pod: Object = {}
    installs_for = job if task.kind == "install" else None
    task = install_pod.with_site(task, site, installs_for) if installs_for else task
    pieces = task.arguments.get("pieces") if task.kind == "stage" else None
    if pieces:
        task = replace(task, arguments=task.arguments | {"pieces": [f"{_PIECES}/{name}/piece" for name in pieces]})
    command = install_pod.command if installs_for else _command
    container = task_container(CONTAINER, task, workspace, site, pod, sub_paths=not whole_claims, command=command)
    for index, piece in enumerate(pieces or ()):
        volume = {"name": f"mpiflow-code-{index}", "configMap": {"name": piece}}
        common.mount(pod, container, volume, f"{_PIECES}/{piece}")
    container["resources"] = {
        "requests": {"cpu": site.helper_cpu, "memory": site.helper_memory},
        "limits": {"memory": site.helper_memory},
    }
    if installs_for:
        install_pod.fill(pod, container, site, installs_for)
    pod["containers"] = [container]
    template = {"metadata": {"labels": dict(labels)}, "spec": pod}
    common.isolate(template)
    common.set_identity(pod, site, job, openshift=openshift)
    spec = {"backoffLimit": 0, "template": template}
    if record is None:
        spec["ttlSecondsAfterFinished"] = int(_UNOWNED_LIFETIME.total_seconds())
    if task.operation == SERVE:
        spec |= _SERVING
    if queue:
        labels[QUEUE_LABEL] = queue
    return common.new_object(JOB, name, namespace, labels, record, spec=spec)


def task_container(
    name: str,
    task: Task,
    workspace: str | None,
    site: Site,
    pod: Object,
    *,
    sub_paths: bool,
    command: Callable[[Task], Object],
) -> Object:
    """The container for a task. Its volumes are added to `pod`; with `sub_paths` it mounts only parts of them."""
    folders = folders_of(task, workspace, whole=not sub_paths or site.root_squash)
    places = {"uri": task.uri, "to": task.to, "resume_from": task.resume_from, "arguments": task.arguments}
    task = replace(
        task,
        workspace=_mounted(workspace or ""),
        ranks_workspace=str(common.RANKS_WORKSPACE),
        secrets=_SECRETS,
        **_mounted(places),
    )
    task = replace(task, volumes={claim: str(CLAIMS / claim) for claim, path in folders if path == WHOLE})
    container: Object = {"name": name, "image": site.require_helper_image(), **command(task)}
    claims = list(dict.fromkeys(claim for claim, _ in folders))
    for claim, path in folders:
        volume = common.claim_volume(claim_volume_name(claims.index(claim)), claim)
        # A package's build runs anyone's code, which must not change an input that other runs share.
        read_only = task.operation == SERVE or (
            task.kind in ("install", "collect") and path.match(f"{layout.INPUTS}/sha256-*")
        )
        sub_path = "" if path == WHOLE else str(path)
        common.mount(pod, container, volume, str(CLAIMS / claim / path), sub_path, read_only=read_only)
    if task.secret:
        volume = {"name": "mpiflow-secret", "secret": {"secretName": task.secret, "defaultMode": 0o440}}
        common.mount(pod, container, volume, f"{_SECRETS}/{task.secret}")
    files = {"mirrors": site.mirrors, "ca_bundle": site.ca_bundle}
    if (task.kind != "resume" or task.to) and any(files.values()):
        common.mount(pod, container, {"name": "mpiflow-site", "configMap": {"name": SITE_CONFIG}}, _SITE)
        container["env"] = common.variables({f"MPIFLOW_{key.upper()}": f"{_SITE}/{key}" for key in files if files[key]})
    return common.lock_down(container)


def claim_volume_name(index: int) -> str:
    """The workspace's claim is number 0."""
    return f"mpiflow-claim-{index}"


def restore_uris(value: Any) -> Any:
    """A task's result, with pvc:// URIs in place of the paths at which the task saw them."""

    def restore(text: str) -> str:
        path = text.removeprefix("file://")
        return f"pvc://{path.removeprefix(f'{CLAIMS}/')}" if path.startswith(f"{CLAIMS}/") else text

    return _map_strings(restore, value)


def _command(task: Task) -> Object:
    """A task too long for one argument is compressed, split over several, and read from a file."""
    text = json.dumps(asdict(task))
    if len(whole := common.pieces(text)) == 1:
        return {
            "command": ["/bin/sh", "-c", _RUN, CONTAINER],
            "args": ["task", *whole, "--result", "/dev/termination-log"],
        }
    packed = base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()
    return {"command": ["/bin/sh", "-c", f"{_UNPACK} && {_RUN}", CONTAINER], "args": common.pieces(packed)}


def _mounted(value: Any) -> Any:
    """The value with a path in place of each pvc:// URI."""

    def to_path(text: str) -> str:
        return str(CLAIMS.joinpath(*common.split_claim(text))) if text.startswith("pvc://") else text

    return _map_strings(to_path, value)


def _map_strings(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(change, item) for item in value]
    return change(value) if isinstance(value, str) else value
