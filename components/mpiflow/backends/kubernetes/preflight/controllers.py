"""Whether the controllers that a job needs are there, and work together."""

import re
from collections.abc import Iterator
from contextlib import suppress

from mpiflow.backends.kubernetes.api.client import Forbidden, Refused
from mpiflow.backends.kubernetes.api.objects import CLUSTER_RUNTIME, MPI_JOB, RUNTIME, TRAIN_JOB, Object, dig, name_of
from mpiflow.backends.kubernetes.heartbeat import Heartbeat
from mpiflow.backends.kubernetes.observe.attempt import is_suspended
from mpiflow.backends.kubernetes.preflight.context import CheckContext
from mpiflow.backends.kubernetes.preflight.references import kueue_queue
from mpiflow.backends.kubernetes.user_manifests.render import kind_of
from mpiflow.errors import NoController
from mpiflow.job.user_manifest import KUEUE_PATCH_MANAGER, QUEUE_LABEL
from mpiflow.model.check import Check

# The TrainJob's field for changing pods, the releases of Trainer that have it, and those of Kueue that write it.
_SHAPES = {
    "podSpecOverrides": ("2.0", "0.14.0 to 0.14.4", (0, 14, 0), (0, 14, 5)),
    "podTemplateOverrides": ("2.1", "0.14.5 to 0.16", (0, 14, 5), (0, 17, 0)),
    "runtimePatches": ("2.2 or later", "0.17 or later", (0, 17, 0), (1 << 30,)),
}


def installed(context: CheckContext) -> Iterator[Check]:
    kind = kind_of(context.job)
    name = "The MPI Operator" if kind == MPI_JOB else "Kubeflow Trainer v2"
    other = "make a job file with `mpiflow convert`" if kind == MPI_JOB else "run on this machine with --local"
    if context.reader.serves(kind):
        yield Check.ok("controller", f"{name} is installed.")
    else:
        summary = f"{name} is not installed on this cluster: it serves no {kind.name}s."
        yield Check.failed("controller", summary, f"Ask an admin to install it, or {other}.")
    if (namespace := dig(context.job.manifest, "metadata", "namespace")) not in (None, context.namespace):
        summary = f"The manifest names the namespace {namespace}, and this would run it in {context.namespace}."
        yield Check.failed("namespace", summary, "Choose that namespace, or remove metadata.namespace.")


def ours(context: CheckContext) -> Iterator[Check]:
    try:
        Heartbeat(context.reader.api).check()
    except NoController as error:
        summary, _, fix = str(error).partition(". ")
        yield Check.failed("mpiflow", f"{summary}.", fix)
    else:
        yield Check.ok("mpiflow", "mpiflow's controller is alive, and serves this namespace.")


def api_shape(context: CheckContext) -> Iterator[Check]:
    if kind_of(context.job) != TRAIN_JOB or not context.reader.serves(TRAIN_JOB):
        return
    shape = _shape(context)
    if shape is None:
        yield Check.not_checked("api", "The cluster's description of TrainJobs is not one that mpiflow knows.")
        return
    summary = f"Trainer has the API of release {_SHAPES[shape][0]} ({shape})"
    if other := [field for field in _SHAPES if field != shape and dig(context.job.manifest, "spec", field)]:
        yield Check.failed("api", f"{summary}, and the manifest has {other[0]}.", f"Write it as {shape}.")
    else:
        yield Check.ok("api", f"{summary}.")


def kueue_for_a_manifest(context: CheckContext) -> Iterator[Check]:
    """Runs on every submit, since a Kueue that manages one kind of job often ignores another."""
    return _kueue(context) if context.job.manifest else iter(())


def kueue_for_a_job(context: CheckContext) -> Iterator[Check]:
    return iter(()) if context.job.manifest else _kueue(context)


def _kueue(context: CheckContext) -> Iterator[Check]:
    """A Kueue that writes another field than Trainer has admits a job, holds its quota, and never starts it."""
    kind, queue = kind_of(context.job), kueue_queue(context.job)
    if not queue or not context.reader.serves(kind) or not context.reader.kueue("Workload"):
        return
    tried, shape = _dry_run_job(context, queue), _shape(context) if kind == TRAIN_JOB else None
    if tried and not is_suspended(tried):
        framework = f"{kind.api_version.partition('/')[0]}/{kind.name.lower()}"
        summary = f"Kueue does not manage {kind.name}s here, so the job would start at once, outside the queue {queue}."
        fix = f"Ask an admin to add {framework} to Kueue's integrations, or name no queue."
        yield Check.failed("kueue", summary, fix)
    elif tried and kind == MPI_JOB:
        yield Check.ok("kueue", "Kueue manages MPIJobs.")
    elif shape and (release := _kueue_release(context)):
        yield matched(shape, release)
    elif tried and shape == "runtimePatches":
        marked = any(patch["manager"] == KUEUE_PATCH_MANAGER for patch in tried["spec"].get(shape, ()))
        ok = Check.ok("kueue", "Kueue manages TrainJobs, and writes the field that Trainer has.")
        yield ok if marked else _mismatch(shape, "This Kueue")
    else:
        wanted = f" It must be {_SHAPES[shape][1]}." if shape else ""
        yield Check.not_checked("kueue", f"This account cannot find out Kueue's release.{wanted}")


def matched(shape: str, release: tuple[int, ...]) -> Check:
    trainer, _, first, past = _SHAPES[shape]
    name = f"Kueue {'.'.join(map(str, release))}"
    return (
        Check.ok("kueue", f"{name} matches Trainer {trainer}.") if first <= release < past else _mismatch(shape, name)
    )


def accepted(context: CheckContext) -> Iterator[Check]:
    """A server-side dry run of the object that holds the pod templates."""
    kind = kind_of(context.job) if context.job.manifest else RUNTIME
    body = next((item for item in context.objects if item["kind"] == kind.name), None)
    if body is None or not context.reader.serves(kind):
        yield Check.not_checked("accepted", "A dry run must wait until the job's other problems are fixed.")
        return
    try:
        context.reader.api.dry_run(kind, body)
    except Forbidden:
        raise
    except Refused as error:
        fix = "Correct the manifest." if context.job.manifest else "Correct the job, such as its pod_patch."
        fix = "Name another namespace with -n." if error.status == 404 else fix
        yield Check.failed("accepted", f"Kubernetes refuses the {kind.name}: {error.message}", fix)
    else:
        yield Check.ok("accepted", f"Kubernetes accepts the {kind.name} in a dry run.")


def _mismatch(shape: str, name: str) -> Check:
    trainer, wanted, *_ = _SHAPES[shape]
    summary = f"{name} does not match Trainer {trainer}: it would admit the job, hold its quota, and never start it."
    return Check.failed("kueue", summary, f"Ask an admin to install Kueue {wanted}.")


def _shape(context: CheckContext) -> str | None:
    def fetch() -> str | None:
        schemas = dig(context.reader.api.read(f"/openapi/v3{TRAIN_JOB.root}"), "components", "schemas") or {}
        spec = next((dig(s, "properties", "spec") for name, s in schemas.items() if name.endswith(".TrainJob")), None)
        return next((field for field in reversed(_SHAPES) if dig(spec, "properties", field)), None)

    return context.reader.once("shape", fetch)


def _dry_run_job(context: CheckContext, queue: str) -> Object | None:
    """A job as Kueue's webhook mutates it. A TrainJob needs a runtime that exists, and any will do."""
    metadata = {"generateName": "mpiflow-doctor-", "labels": {QUEUE_LABEL: queue}}
    with suppress(Refused):
        if context.job.manifest:
            return context.reader.api.dry_run(kind_of(context.job), {**context.job.manifest, "metadata": metadata})
        for runtime in context.reader.all(CLUSTER_RUNTIME)[:1]:
            body = {**TRAIN_JOB.type_meta, "metadata": metadata}
            return context.reader.api.dry_run(TRAIN_JOB, body | {"spec": {"runtimeRef": {"name": name_of(runtime)}}})
    return None


def _kueue_release(context: CheckContext) -> tuple[int, ...] | None:
    try:
        found = context.reader.api.read("/apis/apps/v1/deployments?labelSelector=app.kubernetes.io/name%3Dkueue")
    except Forbidden:
        return None
    pods = (dig(item, "spec", "template", "spec") for item in dig(found, "items") or ())
    tags = (re.search(r"/kueue:v?(\d+)\.(\d+)\.(\d+)", c["image"]) for pod in pods for c in pod["containers"])
    return next((tuple(map(int, tag.groups())) for tag in tags if tag), None)
