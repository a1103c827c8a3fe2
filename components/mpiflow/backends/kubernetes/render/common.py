"""Names, labels and pieces of pods that the rendered objects share."""

import copy
import re
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import PurePosixPath

from mpiflow.backends.kubernetes.api.objects import RUN_LABEL as RUN_LABEL
from mpiflow.backends.kubernetes.api.objects import TRAINING_RUN, Kind, Object
from mpiflow.backends.kubernetes.site import Site
from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob
from mpiflow.job.sections import MAIN_CONTAINER
from mpiflow.model.record import Record

ATTEMPT_LABEL = "mpiflow.dev/attempt"
TASK_LABEL = "mpiflow.dev/task"
JOB_SET_LABEL = "jobset.sigs.k8s.io/jobset-name"
ROLE_LABEL = "jobset.sigs.k8s.io/replicatedjob-name"
NO_MESH = {"sidecar.istio.io/inject": "false"}
NETWORKS_ANNOTATION = "k8s.v1.cni.cncf.io/networks"
MANAGED_BY = {"app.kubernetes.io/managed-by": "mpiflow"}
_ORIGIN_LABELS = {name: f"mpiflow.dev/{name.replace('_', '-')}" for name in ("dag", "dag_run", "task", "pipeline_run")}

# Trainer fixes the names of the two replicated jobs.
WORKERS = "node"
LAUNCHER = "launcher"
MAIN = MAIN_CONTAINER
PREPARE = "prepare"
AGENT = "agent"
SAGEMAKER = "sagemaker"
RECOVERY = "recovery"
AGENT_FILES = {"name": "mpiflow", "emptyDir": {"medium": "Memory"}}
"""In memory, since the saved environment holds the job's secrets."""

RANKS_WORKSPACE = PurePosixPath("/mpiflow")
"""Training pods mount only their own part of the workspace here, with the same layout."""
CLAIMS = PurePosixPath("/pvc")
"""Helpers mount each claim in a folder of its name here."""
_ARGUMENT_CHARACTERS = 30_000
"""Linux takes 128 KiB in one argument, and a character may have four bytes."""


def script(name: str) -> str:
    return (resources.files("mpiflow.launch") / "pod" / name).read_text()


def literal(text: str) -> str:
    """Escape `text` against the kubelet's expansion of `$(NAME)` and `$$`."""
    return text.replace("$", "$$")


def pieces(text: str) -> list[str]:
    """Split `text` into escaped arguments that each fit Linux's limit."""
    return [literal(text[at : at + _ARGUMENT_CHARACTERS]) for at in range(0, len(text), _ARGUMENT_CHARACTERS)]


def variables(values: Mapping[str, str]) -> list[Object]:
    """An `env` list. Empty values are omitted: Kueue would drop them, and Trainer would reject that as a change."""
    return [{"name": name, "value": literal(value)} if value else {"name": name} for name, value in values.items()]


def put(holder: Object, key: str, items: Iterable[Object], by: str = "name") -> None:
    """Add items to a list in an object, replacing any with the same name."""
    merged = {item[by]: item for item in (*holder.get(key, ()), *items)}
    if merged:
        holder[key] = list(merged.values())


def section(holder: Object, *keys: str) -> Object:
    """The nested mapping at these keys, created if it is missing."""
    for key in keys:
        holder[key] = holder.get(key) or {}
        holder = holder[key]
    return holder


def run_labels(record: Record) -> dict[str, str]:
    origin = {key: label_value(record.origin[name]) for name, key in _ORIGIN_LABELS.items() if name in record.origin}
    return record.job.labels | MANAGED_BY | origin | {RUN_LABEL: record.id}


def attempt_labels(record: Record) -> dict[str, str]:
    return run_labels(record) | {ATTEMPT_LABEL: str(record.attempt.number)}


def label_value(text: str) -> str:
    """Sanitise text for a label: a DAG run's id, for example, has `:` and `+`."""
    return re.sub(r"[^A-Za-z0-9_.-]", "-", text)[:63].strip("_.-")


def new_object(
    kind: Kind, name: str, namespace: str, labels: Mapping[str, str], owner: Record | None, **fields: object
) -> Object:
    metadata: Object = {"name": name, "namespace": namespace, "labels": dict(labels)}
    if owner and owner.uid:
        metadata["ownerReferences"] = [{**TRAINING_RUN.type_meta, "name": owner.id, "uid": owner.uid}]
    return {**kind.type_meta, "metadata": metadata, **fields}


def split_claim(uri: str) -> tuple[str, PurePosixPath]:
    """The claim and the folder of a pvc:// URI."""
    claim, _, rest = uri.removeprefix("pvc://").partition("/")
    folder = PurePosixPath(rest.strip("/"))
    if ".." in folder.parts:
        raise InvalidJob(f"{uri} leads out of its volume. Write the folder with no '..'.")
    return claim, folder


def claim_volume(name: str, claim: str) -> Object:
    return {"name": name, "persistentVolumeClaim": {"claimName": claim}}


def mount(
    pod: Object, container: Object, volume: Object, path: str, sub_path: str | None = None, *, read_only: bool = False
) -> None:
    """Add a volume to a pod, and mount it in one of its containers."""
    options = {key: value for key, value in {"subPath": sub_path, "readOnly": read_only}.items() if value}
    put(pod, "volumes", [copy.deepcopy(volume)])
    put(container, "volumeMounts", [{"name": volume["name"], "mountPath": path, **options}], by="mountPath")


def tolerate(pod: Object, tolerations: Iterable[Object]) -> None:
    for toleration in tolerations:
        if toleration not in pod.get("tolerations", ()):
            pod.setdefault("tolerations", []).append(dict(toleration))


def gpu_toleration(resource: str) -> Object:
    """GPU nodes are tainted with their resource's name."""
    return {"key": resource, "operator": "Exists", "effect": "NoSchedule"}


def lock_down(container: Object) -> Object:
    """Default a container's security context to the restricted Pod Security Standard."""
    security = section(container, "securityContext")
    security.setdefault("allowPrivilegeEscalation", bool(security.get("privileged")))
    section(security, "capabilities").setdefault("drop", ["ALL"])
    container["terminationMessagePolicy"] = "FallbackToLogsOnError"
    return container


def isolate(template: Object) -> None:
    """No token, no restart of a container, and no mesh proxy, which would break SSH and outlive the job."""
    section(template, "metadata", "labels").update(NO_MESH)
    section(template, "metadata", "annotations")["linkerd.io/inject"] = "disabled"
    section(template, "spec").update(
        restartPolicy="Never", automountServiceAccountToken=False, enableServiceLinks=False
    )
    security = section(template, "spec", "securityContext")
    security["runAsNonRoot"] = True
    security.setdefault("seccompProfile", {"type": "RuntimeDefault"})


def set_identity(pod: Object, site: Site, job: MPIJob | None, *, openshift: bool) -> None:
    """Set the UID, service account, pull secrets and tolerations. A run's pods share files, so all get the same."""
    security = section(pod, "securityContext")
    security["fsGroupChangePolicy"] = "OnRootMismatch"
    if openshift:  # It assigns these from the namespace's range, and refuses others.
        for key in ("runAsUser", "runAsGroup", "fsGroup"):
            security.pop(key, None)
    else:
        security.update(runAsUser=site.run_as_user, fsGroup=site.fs_group)
    pull_secrets = (*site.pull_secrets, *(job.pull_secrets if job else ()))
    put(pod, "imagePullSecrets", ({"name": name} for name in pull_secrets))
    if job is None:
        return
    if job.run_as_user:
        security["runAsUser"] = job.run_as_user
    if job.service_account:
        pod["serviceAccountName"] = job.service_account
    tolerate(pod, (toleration.manifest() for toleration in job.scheduling.tolerations))
