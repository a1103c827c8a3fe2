"""Whether the objects that a job names exist, and are fit for it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from mpiflow.backends.kubernetes.api.client import Forbidden
from mpiflow.backends.kubernetes.api.objects import (
    CLAIM,
    CLAIM_TEMPLATE,
    CLUSTER_RUNTIME,
    CONFIG_MAP,
    NETWORK,
    PRIORITY_CLASS,
    RUNTIME,
    SECRET,
    SERVICE_ACCOUNT,
    VOLCANO_QUEUE,
    Kind,
    dig,
    name_of,
)
from mpiflow.backends.kubernetes.preflight.context import CheckContext, forbidden
from mpiflow.backends.kubernetes.render.common import NETWORKS_ANNOTATION
from mpiflow.backends.kubernetes.renderer import find_base_runtime
from mpiflow.backends.kubernetes.site import uses_kueue
from mpiflow.job import MPIJob, input_names
from mpiflow.job.user_manifest import PRIORITY_LABEL
from mpiflow.model.check import Check


def kueue_queue(job: MPIJob) -> str | None:
    return job.queue if job.manifest or uses_kueue(job.scheduling) else None


def runtime(context: CheckContext) -> Iterator[Check]:
    job = context.job
    if job.manifest:
        if reference := dig(job.manifest, "spec", "runtimeRef"):
            kind = RUNTIME if reference.get("kind") == RUNTIME.name else CLUSTER_RUNTIME
            yield _exists(context, "runtime", kind, str(reference["name"]), "runtimeRef")
        return
    yield find_base_runtime(context.reader, job)[1]


def queue(context: CheckContext) -> Iterator[Check]:
    name = kueue_queue(context.job)
    field = "metadata.labels" if context.job.manifest else "scheduling.queue"
    if context.job.scheduling.gang == "volcano":
        yield _volcano_queue(context)
    if not name:
        return
    if not (kind := context.reader.kueue("LocalQueue", namespaced=True)):
        summary = f"{field}: The queue {name} needs Kueue, which is not installed on this cluster."
        yield Check.failed("queue", summary, "Ask an admin to install it, or leave the queue out.")
        return
    check = _exists(context, "queue", kind, name, field)
    with suppress(Forbidden):
        if check.state == "failed" and (others := context.reader.all(kind)):
            check = Check.failed("queue", check.summary, f"Use one of {', '.join(map(name_of, others))}.")
    yield check


def _volcano_queue(context: CheckContext) -> Check:
    """Volcano's scheduler passes over a pod group whose queue does not exist, and says nothing."""
    if not context.reader.serves(VOLCANO_QUEUE):
        summary = "scheduling.gang: Volcano is not installed on this cluster."
        return Check.failed("queue", summary, "Ask an admin to install it, or leave the gang out.")
    if name := context.job.scheduling.queue:
        return _exists(context, "queue", VOLCANO_QUEUE, name, "scheduling.queue")
    return Check.ok("queue", "Volcano is installed.")


def priority(context: CheckContext) -> Iterator[Check]:
    job = context.job
    name = job.scheduling.priority or dig(job.manifest, "metadata", "labels", PRIORITY_LABEL)
    if name and kueue_queue(job) and (kind := context.reader.kueue("WorkloadPriorityClass")):
        yield _exists(context, "priority", kind, name, "metadata.labels" if job.manifest else "scheduling.priority")
    elif job.scheduling.priority and not kueue_queue(job):
        yield _exists(context, "priority", PRIORITY_CLASS, job.scheduling.priority, "scheduling.priority")


def claims(context: CheckContext) -> Iterator[Check]:
    job = context.job
    uris = {"workspace": job.workspace, "checkpoints.to": job.checkpoints.to}
    uris |= {input_names.field(name): source.uri for name, source in job.sources.items()}
    named = [(field, uri.split("/")[2]) for field, uri in uris.items() if uri and uri.startswith("pvc://")]
    named += [(f"volumes[{index}]", volume.pvc) for index, volume in enumerate(job.volumes) if volume.pvc]
    named += _in_kubernetes_data(job, "persistentVolumeClaim", "claimName")
    for name, field in {name: field for field, name in reversed(named)}.items():
        check = _exists(context, "volume", CLAIM, name, field)
        mounted = field.startswith(("volumes", "manifest", "pod_patch"))
        if check.state == "ok" and (field == "workspace" or (mounted and job.workers > 1)):
            modes = dig(context.reader.get(CLAIM, name), "spec", "accessModes") or ()
            check = _shareable(name, set(modes), written=field == "workspace")
        yield check


def secrets(context: CheckContext) -> Iterator[Check]:
    job = context.job
    named = [("secrets", name) for name in job.secrets]
    named += [("secret", job.secret)] if job.secret else []
    if job.requirements and context.site.pip_index and context.site.pip_secret:
        named.append(("The site's pip_secret", context.site.pip_secret))
    sources = {input_names.field(name): source for name, source in job.sources.items()}
    holders = {**sources, "checkpoints": job.checkpoints, "register": job.register, "webhook": job.webhook}
    named += [(f"{field}.secret", part.secret) for field, part in holders.items() if part and part.secret]
    named += [("tracking.secret", job.tracking.secret)] if job.tracking and job.tracking.secret else []
    named += [("volumes", volume.secret) for volume in job.volumes if volume.secret]
    for holder, key in (("secret", "secretName"), ("secretKeyRef", "name"), ("secretRef", "name")):
        named += _in_kubernetes_data(job, holder, key)
    for name, field in {name: field for field, name in named}.items():
        yield _exists(context, "secret", SECRET, name, field)


def networks(context: CheckContext) -> Iterator[Check]:
    job = context.job
    named = [("rdma.networks", name) for name in (job.rdma.networks if job.rdma else ())]
    for field, text in _in_kubernetes_data(job, "annotations", NETWORKS_ANNOTATION):
        named += [(field, name) for name in _networks_in(text)]
    if named and not context.reader.serves(NETWORK):
        summary = f"{named[0][0]}: The network {named[0][1]} needs Multus, which is not installed on this cluster."
        yield Check.failed("network", summary, "Ask an admin to install it, or leave the networks out.")
        return
    for network, field in {name.partition("@")[0]: field for field, name in named}.items():
        namespace, _, name = network.rpartition("/")
        path = f"{NETWORK.root}/namespaces/{quote(namespace or context.namespace)}/{NETWORK.plural}/{quote(name)}"
        try:
            found = context.reader.api.read(path) is not None
        except Forbidden as error:
            yield forbidden("network", error, f"The {NETWORK.name} {network}")
        else:
            yield _existence_check("network", NETWORK, name, field, namespace or context.namespace, found)


def others(context: CheckContext) -> Iterator[Check]:
    job = context.job
    maps = [("volumes", volume.config_map) for volume in job.volumes if volume.config_map]
    for holder in ("configMap", "configMapRef", "configMapKeyRef"):
        maps += _in_kubernetes_data(job, holder, "name")
    for field, name in dict.fromkeys(maps):
        yield _exists(context, "volume", CONFIG_MAP, name, field)
    if job.service_account:
        yield _exists(context, "account", SERVICE_ACCOUNT, job.service_account, "service_account")
    for name in job.resources.claims:
        yield _exists(context, "claim", CLAIM_TEMPLATE, name, "resources.claims")
    for name in dict.fromkeys((*job.pull_secrets, *(() if job.manifest else context.site.pull_secrets))):
        check = _exists(context, "secret", SECRET, name, "pull_secrets")  # The kubelet tries without it.
        yield Check.warning("secret", check.summary, check.fix) if check.state == "failed" else check


def _exists(context: CheckContext, check: str, kind: Kind, name: str, field: str) -> Check:
    try:
        found = context.reader.exists(kind, name) if kind == SECRET else context.reader.get(kind, name) is not None
    except Forbidden as error:
        return forbidden(check, error, f"The {kind.name} {name}")
    return _existence_check(check, kind, name, field, context.namespace, found)


def _existence_check(check: str, kind: Kind, name: str, field: str, namespace: str, found: bool) -> Check:
    if found:
        return Check.ok(check, f"The {kind.name} {name} exists.")
    where = f" in the namespace {namespace}" if kind.namespaced else ""
    fix = f"Create it, or name one that `kubectl get {kind.plural}` lists."
    return Check.failed(check, f"{field}: There is no {kind.name} named {name}{where}.", fix)


def _shareable(name: str, modes: set[str], *, written: bool) -> Check:
    fix = "Use a claim whose storage class allows ReadWriteMany."
    if "ReadWriteMany" in modes or ("ReadOnlyMany" in modes and not written):
        return Check.ok("volume", f"The claim {name} can be shared between nodes.")
    if "ReadWriteOnce" in modes:
        summary = f"The claim {name} is not ReadWriteMany, so the job starts only if all its pods land on one node."
        return Check.warning("volume", summary, fix)
    return Check.failed("volume", f"The claim {name} is {', '.join(sorted(modes))}, and the pods must share it.", fix)


def _in_kubernetes_data(job: MPIJob, holder: str, key: str) -> list[tuple[str, str]]:
    """Each `holder: {key: NAME}` in the user manifest or pod patches that is not optional, with its field."""

    def names(value: Any) -> Iterator[str]:
        if isinstance(name := dig(value, holder, key), str) and not dig(value, holder, "optional"):
            yield name
        for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            yield from names(inner)

    fields = {"manifest": job.manifest, "pod_patch": job.pod_patch.model_dump()}
    return [(field, name) for field, data in fields.items() for name in names(data)]


def _networks_in(annotation: str) -> list[str]:
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        return [f"{item.get('namespace', '')}/{item['name']}".lstrip("/") for item in json.loads(annotation)]
    return annotation.replace(",", " ").split()
