"""The Job that runs a task next to the data, and the same container for use in the launcher's pod."""

import json
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

from mpiflow.backends.kubernetes import render_parts as parts
from mpiflow.backends.kubernetes.render_parts import CLAIMS, Manifest
from mpiflow.backends.kubernetes.site import CONFIG_MAP, Site
from mpiflow.job import MPIJob
from mpiflow.record import Record
from mpiflow_initializers.tasks import Task

CONTAINER = "task"
_SECRETS = "/mpiflow/secrets"
_SITE = "/mpiflow/site"
_UNOWNED_LIFETIME = timedelta(days=1)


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
) -> Manifest:
    """A Job that holds no GPU and joins no queue. Its result is its container's termination message.

    Its pod runs as the record's job does, or else as `job` does.
    """
    labels = (parts.run_labels(record) if record else parts.MANAGED_BY) | {parts.TASK_LABEL: name}
    pod: Manifest = {}
    container = task_container(CONTAINER, task, workspace, site, pod)
    container["resources"] = {
        "requests": {"cpu": site.helper_cpu, "memory": site.helper_memory},
        "limits": {"memory": site.helper_memory},
    }
    pod["containers"] = [container]
    template = {"metadata": {"labels": dict(labels)}, "spec": pod}
    parts.isolate(template)
    parts.set_identity(pod, site, record.job if record else job, openshift=openshift)
    spec = {"backoffLimit": 0, "template": template}
    if record is None:
        spec["ttlSecondsAfterFinished"] = int(_UNOWNED_LIFETIME.total_seconds())
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": parts.metadata(name, namespace, labels, record),
        "spec": spec,
    }


def task_container(name: str, task: Task, workspace: str | None, site: Site, pod: Manifest) -> Manifest:
    """The container for a task. The volumes that it mounts are added to `pod`."""
    claims: list[str] = []
    places = {"uri": task.uri, "to": task.to, "resume_from": task.resume_from, "arguments": task.arguments}
    task = replace(task, workspace=_mounted(workspace or "", claims), secrets=_SECRETS, **_mounted(places, claims))
    task = replace(task, volumes={claim: str(CLAIMS / claim) for claim in claims})
    container: Manifest = {
        "name": name,
        "image": site.require_helper_image(),
        # Runs with different UIDs share a workspace through their group.
        "command": ["/bin/sh", "-c", 'umask 002 && exec python -m mpiflow_initializers "$@"', name],
        "args": ["task", parts.literal(json.dumps(asdict(task))), "--result", "/dev/termination-log"],
    }
    for claim in claims:
        _mount(container, pod, parts.claim_volume(claim_volume_name(claims.index(claim)), claim), str(CLAIMS / claim))
    if task.secret:
        volume = {"name": "mpiflow-secret", "secret": {"secretName": task.secret, "defaultMode": 0o440}}
        _mount(container, pod, volume, f"{_SECRETS}/{task.secret}")
    files = {"mirrors": site.mirrors, "ca_bundle": site.ca_bundle}
    if task.kind != "resume" and any(files.values()):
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


def _mounted(value: Any, claims: list[str]) -> Any:
    """The value with a path in place of each pvc:// URI; their claims are added to `claims`."""
    if isinstance(value, dict):
        return {key: _mounted(item, claims) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mounted(item, claims) for item in value]
    if not isinstance(value, str) or not value.startswith("pvc://"):
        return value
    claim, folder = parts.split_claim(value)
    if claim not in claims:
        claims.append(claim)
    return str(CLAIMS / claim / folder)


def _mount(container: Manifest, pod: Manifest, volume: Manifest, path: str) -> None:
    parts.put(pod, "volumes", [volume])
    parts.put(container, "volumeMounts", [{"name": volume["name"], "mountPath": path}], by="mountPath")
