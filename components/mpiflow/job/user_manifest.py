"""Reads a user manifest (a TrainJob or MPIJob that runs as it is), and derives the job's fields from it."""

import copy
import re
from collections.abc import Mapping
from typing import Any

from mpiflow.errors import InvalidJob
from mpiflow.job import yaml_document, yaml_nodes
from mpiflow.job.patches import Object, dig
from mpiflow.job.problems import Position, invalid_job

TRAIN_JOB = ("trainer.kubeflow.org/v1alpha1", "TrainJob")
MPI_JOB = ("kubeflow.org/v2beta1", "MPIJob")
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
KUEUE_PATCH_MANAGER = "kueue.x-k8s.io/manager"

_NAME_LENGTH = 20
"""With the run's suffix, this leaves room for the names of the pods of Trainer's initializers."""
_KEPT_METADATA = ("name", "generateName", "namespace", "labels", "annotations")
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def is_user_manifest(data: object) -> bool:
    return isinstance(data, Mapping) and "apiVersion" in data and "kind" in data


def looks_like_user_manifest(text: str) -> bool:
    """Decided from the text, since a file of several objects, or a template, cannot be read as a job."""
    return bool(re.search(r"^\ufeff?apiVersion\s*:", text, re.MULTILINE))


def documents(text: str, origin: str) -> list[Any]:
    """Each document of a file, with numbers and booleans typed as kubectl would send them."""
    template = re.search(r"(?m)^[^#\n]*?(?:^|[:-] )\s*\{\{", text)
    try:
        read = [yaml_document.read(root, ("manifest",)) for root in yaml_nodes.compose(text, origin)]
    except InvalidJob:
        if not template:
            raise
        message = "This is a template, and not yet YAML. Render it first, as with `helm template`."
        raise Position(origin, text.count("\n", 0, template.end()) + 1).error(message) from None
    if problems := [problem for each in read for problem in each.problems]:
        raise invalid_job(problems)
    return [each.data for each in read]


def only_job(text: str, origin: str) -> Any:
    objects = documents(text, origin)
    if len(objects) > 1:
        kinds = ", ".join(str(dig(item, "kind") or "something with no kind") for item in objects)
        raise InvalidJob(
            f"{origin}: This holds {len(objects)} objects ({kinds}), and a run is one TrainJob or MPIJob. Apply the "
            "others with kubectl, and give mpiflow a file with the job alone."
        )
    return objects[0]


def clean(manifest: Object) -> Object:
    """The manifest without what a cluster adds, so that the output of `kubectl get` can be run again."""
    kind = (manifest.get("apiVersion"), manifest.get("kind"))
    if kind[1] == MPI_JOB[1] and kind != MPI_JOB:
        raise ValueError(f"Only an MPIJob of {MPI_JOB[0]} runs as it is. `mpiflow convert` makes a job file of this.")
    if kind[1] == "TrainingRun":
        raise ValueError("Apply a TrainingRun with kubectl. To check or run its job here, give only its spec.job.")
    if kind not in (TRAIN_JOB, MPI_JOB):
        raise ValueError(
            f"This is a Kubernetes manifest of a {kind[1]} ({kind[0]}). mpiflow runs a TrainJob ({TRAIN_JOB[0]}), an "
            f"MPIJob ({MPI_JOB[0]}) or a job file. Apply anything else with kubectl."
        )
    needed = ("runtimeRef", "name") if kind == TRAIN_JOB else ("mpiReplicaSpecs", "Launcher", "template", "spec")
    if not dig(manifest, "spec", *needed):
        raise ValueError(f"The {kind[1]} has no spec.{'.'.join(needed)}. Add it, or check the indentation.")
    result = copy.deepcopy({key: value for key, value in manifest.items() if key != "status"})
    result["metadata"] = {key: value for key in _KEPT_METADATA if (value := dig(result, "metadata", key))}
    for key in ("labels", "annotations"):
        if not isinstance(result["metadata"].get(key, {}), dict):
            raise ValueError(f"metadata.{key} must be a set of keys, such as {{team: vision}}.")
    result["metadata"].get("annotations", {}).pop(LAST_APPLIED, None)
    if isinstance(patches := result["spec"].get("runtimePatches"), list):
        # Kueue adds its own entry again, and two with one manager are refused.
        patches[:] = [patch for patch in patches if dig(patch, "manager") != KUEUE_PATCH_MANAGER]
        if not patches:
            del result["spec"]["runtimePatches"]
    return result


def default_fields(manifest: Object) -> dict[str, Any]:
    """Defaults that the job may override. There are no restarts, since the program may be unable to resume."""
    name = dig(manifest, "metadata", "name") or dig(manifest, "metadata", "generateName") or ""
    name = re.sub("[^a-z0-9]+", "-", str(name).lower()).lstrip("0123456789-")[:_NAME_LENGTH].rstrip("-")
    return {"name": name or str(manifest["kind"]).lower(), "max_restarts": 0}


def fixed_fields(manifest: Object) -> dict[str, Any]:
    """The job's fields that only describe the manifest, for statuses, reports and metrics."""
    spec = manifest["spec"]
    if manifest["kind"] == TRAIN_JOB[1]:
        workers, slots = dig(spec, "trainer", "numNodes"), dig(spec, "trainer", "numProcPerNode")
        resources = dig(spec, "trainer", "resourcesPerNode")
    else:
        workers, slots = dig(spec, "mpiReplicaSpecs", "Worker", "replicas"), spec.get("slotsPerWorker")
        containers = dig(spec, "mpiReplicaSpecs", "Worker", "template", "spec", "containers")
        resources = dig(containers[0], "resources") if containers and isinstance(containers, list) else None
        workers = _count(workers) + bool(spec.get("runLauncherAsWorker"))
    asked = dig(resources, "limits") or dig(resources, "requests")
    gpus = sum(_count(asked[name]) for name in asked if name.endswith("/gpu")) if isinstance(asked, dict) else 0
    return {
        "command": (manifest["kind"],),
        "workers": _count(workers) or 1,
        "slots_per_worker": _count(slots) or (gpus if manifest["kind"] == TRAIN_JOB[1] else 0) or 1,
        "resources": {"gpus": gpus},
    }


def _count(value: object) -> int:
    return int(str(value)) if re.fullmatch("[0-9]{1,9}", str(value)) else 0
