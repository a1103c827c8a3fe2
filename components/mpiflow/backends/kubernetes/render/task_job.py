"""The Job that runs a task next to the data, and the same container for use in the launcher's pod."""

import base64
import gzip
import json
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

from mpiflow.backends.kubernetes.render import common as parts
from mpiflow.backends.kubernetes.render.common import CLAIMS, Manifest
from mpiflow.backends.kubernetes.render.task_mounts import WHOLE, folders_of
from mpiflow.backends.kubernetes.site import CONFIG_MAP, Site
from mpiflow.job import MPIJob
from mpiflow.job.user_manifest import QUEUE_LABEL
from mpiflow.model.record import Record
from mpiflow_initializers.tasks.spec import Task

CONTAINER = "task"
_SECRETS = "/mpiflow/secrets"
_SITE = "/mpiflow/site"
_UNOWNED_LIFETIME = timedelta(days=1)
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
) -> Manifest:
    """A Job that holds no GPU, and joins no queue but `queue`. Its result is its container's termination message.

    Its pod runs as the record's job does, or else as `job` does.
    """
    job = record.job if record else job
    labels = parts.run_labels(record) if record else (job.labels if job else {}) | parts.MANAGED_BY
    labels[parts.TASK_LABEL] = name
    pod: Manifest = {}
    container = task_container(CONTAINER, task, workspace, site, pod, sub_paths=not whole_claims)
    container["resources"] = {
        "requests": {"cpu": site.helper_cpu, "memory": site.helper_memory},
        "limits": {"memory": site.helper_memory},
    }
    pod["containers"] = [container]
    template = {"metadata": {"labels": dict(labels)}, "spec": pod}
    parts.isolate(template)
    parts.set_identity(pod, site, job, openshift=openshift)
    spec = {"backoffLimit": 0, "template": template}
    if record is None:
        spec["ttlSecondsAfterFinished"] = int(_UNOWNED_LIFETIME.total_seconds())
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": parts.metadata(name, namespace, labels | ({QUEUE_LABEL: queue} if queue else {}), record),
        "spec": spec,
    }


def task_container(
    name: str, task: Task, workspace: str | None, site: Site, pod: Manifest, *, sub_paths: bool = False
) -> Manifest:
    """The container for a task. Its volumes are added to `pod`; with `sub_paths` it mounts only parts of them."""
    folders = folders_of(task, workspace, whole=not sub_paths or site.root_squash)
    places = {"uri": task.uri, "to": task.to, "resume_from": task.resume_from, "arguments": task.arguments}
    task = replace(
        task,
        workspace=_mounted(workspace or ""),
        ranks_workspace=str(parts.RANKS_WORKSPACE),
        secrets=_SECRETS,
        **_mounted(places),
    )
    task = replace(task, volumes={claim: str(CLAIMS / claim) for claim, path in folders if path == WHOLE})
    container: Manifest = {"name": name, "image": site.require_helper_image(), **_command(name, task)}
    claims = list(dict.fromkeys(claim for claim, _ in folders))
    for claim, path in folders:
        volume = parts.claim_volume(claim_volume_name(claims.index(claim)), claim)
        _mount(container, pod, volume, str(CLAIMS / claim / path), "" if path == WHOLE else str(path))
    if task.secret:
        volume = {"name": "mpiflow-secret", "secret": {"secretName": task.secret, "defaultMode": 0o440}}
        _mount(container, pod, volume, f"{_SECRETS}/{task.secret}")
    files = {"mirrors": site.mirrors, "ca_bundle": site.ca_bundle}
    if (task.kind != "resume" or task.to) and any(files.values()):
        _mount(container, pod, {"name": "mpiflow-site", "configMap": {"name": CONFIG_MAP}}, _SITE)
        container["env"] = parts.variables({f"MPIFLOW_{key.upper()}": f"{_SITE}/{key}" for key in files if files[key]})
    return parts.lock_down(container)


def claim_volume_name(index: int) -> str:
    """The workspace's claim is number 0."""
    return f"mpiflow-claim-{index}"


def restore_uris(value: Any) -> Any:
    """A task's result, with pvc:// URIs in place of the paths at which the task saw them."""
    if isinstance(value, dict):
        return {key: restore_uris(item) for key, item in value.items()}
    if isinstance(value, list):
        return [restore_uris(item) for item in value]
    if isinstance(value, str) and (path := value.removeprefix("file://")).startswith(f"{CLAIMS}/"):
        return f"pvc://{path.removeprefix(f'{CLAIMS}/')}"
    return value


def _command(name: str, task: Task) -> Manifest:
    """A task that is too long for one argument goes packed, in several, and is read from a file."""
    text = json.dumps(asdict(task))
    if len(whole := parts.pieces(text)) == 1:
        return {"command": ["/bin/sh", "-c", _RUN, name], "args": ["task", *whole, "--result", "/dev/termination-log"]}
    packed = base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()
    return {"command": ["/bin/sh", "-c", f"{_UNPACK} && {_RUN}", name], "args": parts.pieces(packed)}


def _mounted(value: Any) -> Any:
    """The value with a path in place of each pvc:// URI."""
    if isinstance(value, dict):
        return {key: _mounted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mounted(item) for item in value]
    if not isinstance(value, str) or not value.startswith("pvc://"):
        return value
    claim, folder = parts.split_claim(value)
    return str(CLAIMS / claim / folder)


def _mount(container: Manifest, pod: Manifest, volume: Manifest, path: str, sub_path: str = "") -> None:
    parts.put(pod, "volumes", [volume])
    mount = {"name": volume["name"], "mountPath": path} | ({"subPath": sub_path} if sub_path else {})
    parts.put(container, "volumeMounts", [mount], by="mountPath")
