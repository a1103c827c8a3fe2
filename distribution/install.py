"""Installs mpiflow on the kubeconfig's cluster and sets up one namespace. docs/install.md describes it.

It asks all its questions of the cluster before it changes anything, and keeps what an admin has set.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from distribution import images
from distribution.settings import CONTROLLER_IMAGE, Settings, emptied, run, switch

Object = dict[str, Any]

_SYSTEM = "mpiflow-system"
_CONTROLLER = "mpiflow-controller"
_CONFIG = "mpiflow-config"
_CLAIM = _QUEUE = "training"
_MARK = "mpiflow.dev/installed-by"
"""Part of the applied Deployment, so that applying an overlay of one's own removes it."""


@dataclass(frozen=True)
class Plan:
    kit: str | None
    """The folder of runtimes/ to apply, or None if the controller is the admin's to update."""
    objects: list[Object]
    """What the namespace lacks."""
    shipped_queues: bool
    has_config: bool


def kubectl(*arguments: str | Path, text: str | None = None) -> str:
    done = subprocess.run(["kubectl", *arguments], input=text, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"`kubectl {arguments[0]}` failed: {done.stderr.strip()}\nCorrect that and run this again.")
    return done.stdout


def find(*arguments: str) -> list[Object]:
    found = json.loads(kubectl("get", "--ignore-not-found", "--output=json", *arguments) or '{"items": []}')
    return list(found.get("items", [found]))


def names(*arguments: str) -> list[str]:
    return [item["metadata"]["name"] for item in find(*arguments)]


def plan(settings: Settings, namespace: str) -> Plan:
    groups = kubectl("api-versions").split()
    if not any(group.startswith("trainer.kubeflow.org/") for group in groups):
        raise SystemExit("This cluster has no Kubeflow Trainer v2. Install it with its JobSet, and run this again.")
    kit = _kit(settings, openshift="security.openshift.io/v1" in groups)
    here = f"--namespace={namespace}"
    objects = [] if find("namespace", namespace) else [_object("v1", "Namespace", namespace)]
    if not find(here, "rolebinding", "mpiflow-users"):
        objects += [_binding(namespace, "user"), _binding(namespace, "viewer")]
    if find(here, "configmap", _CONFIG):
        return Plan(kit, objects, shipped_queues=False, has_config=True)

    if not find(here, "persistentvolumeclaim", _CLAIM):
        objects.append(_claim())
    config = {"helper_image": settings.reference("initializer"), "workspace": f"pvc://{_CLAIM}/mpiflow"}
    shipped_queues = False
    if kueue := [group for group in groups if group.startswith("kueue.x-k8s.io/v1beta")]:
        local, shared = names(here, "localqueues"), names("clusterqueues")
        shipped_queues = not local and not shared
        if len(local) > 1 and _QUEUE not in local and "default" not in local:
            raise SystemExit(f"{namespace} has the LocalQueues {', '.join(local)}. Add one named default or {_QUEUE}.")
        if shared and not local:
            spec = {"clusterQueue": _choice("CLUSTER_QUEUE", shared, f"whose quota {namespace} may use")}
            objects.append(_object(max(kueue), "LocalQueue", _QUEUE, spec=spec))
        config["queue"] = next((name for name in (_QUEUE, "default", *local) if name in local), _QUEUE)
    return Plan(kit, [*objects, _object("v1", "ConfigMap", _CONFIG, data=config)], shipped_queues, has_config=False)


def _kit(settings: Settings, *, openshift: bool) -> str | None:
    controllers = find(f"--namespace={_SYSTEM}", "deployment", _CONTROLLER)
    if not controllers and names("configmaps", "--all-namespaces", "--selector=mpiflow.dev/holds=record"):
        raise SystemExit("This cluster has runs of an earlier release. Follow the upgrade steps in CHANGELOG.md.")
    if not controllers or _MARK in controllers[0]["metadata"].get("annotations", {}):
        return "overlays/openshift" if openshift else "."
    image = controllers[0]["spec"]["template"]["spec"]["containers"][0]["image"]
    if image != settings.reference(CONTROLLER_IMAGE):
        raise SystemExit(
            f"The controller was applied by hand, with the image {image}. To add a namespace, give its REGISTRY and "
            "TAG, and BUILD=0. To upgrade, apply your overlay again as docs/cluster.md says."
        )
    return None


def _object(version: str, kind: str, name: str, **fields: Any) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def _binding(namespace: str, role: str) -> Object:
    """Each namespace has groups of its own by default, or one team could read another's runs."""
    rbac = "rbac.authorization.k8s.io"
    group = os.environ.get(f"{role.upper()}S") or f"{namespace}-{role}s"
    granted = {"apiGroup": rbac, "kind": "ClusterRole", "name": f"mpiflow-{role}"}
    subject = {"apiGroup": rbac, "kind": "Group", "name": group}
    return _object(f"{rbac}/v1", "RoleBinding", f"mpiflow-{role}s", roleRef=granted, subjects=[subject])


def _claim() -> Object:
    """The default class is not taken: it is usually a block device, which the pods of a run cannot share."""
    spec = {
        "storageClassName": _choice("STORAGE_CLASS", names("storageclasses"), "that gives ReadWriteMany volumes"),
        "accessModes": ["ReadWriteMany"],
        "resources": {"requests": {"storage": os.environ.get("STORAGE_SIZE") or "500Gi"}},
    }
    return _object("v1", "PersistentVolumeClaim", _CLAIM, spec=spec)


def _choice(variable: str, choices: list[str], which: str) -> str:
    if (chosen := os.environ.get(variable)) not in choices:
        known = ", ".join(choices) or "none, so make one first"
        raise SystemExit(f"Nothing was changed. Set {variable} to the one {which}. The cluster has: {known}.")
    return str(chosen)


def apply_kit(runtimes: Path, kit: str) -> None:
    objects = list(yaml.safe_load_all(kubectl("kustomize", runtimes / kit)))
    for item in objects:
        if (item["kind"], item["metadata"]["name"]) == ("Deployment", _CONTROLLER):
            item["metadata"].setdefault("annotations", {})[_MARK] = "make install"
    print("Applying the controller, its resources, the runtimes and the roles ...", flush=True)
    kubectl("apply", "--filename=-", text=yaml.safe_dump_all(objects))


def set_up(settings: Settings, namespace: str, todo: Plan, runtimes: Path) -> None:
    here = f"--namespace={namespace}"
    if todo.objects:
        print(kubectl("create", here, "--filename=-", text=yaml.safe_dump_all(todo.objects)), end="")
    if todo.has_config:
        patch = {"data": {"helper_image": settings.reference("initializer")}}
        kubectl("patch", here, "configmap", _CONFIG, f"--patch={json.dumps(patch)}")
    kubectl("apply", here, "--kustomize", runtimes / "namespace")
    if todo.shipped_queues:
        kubectl("apply", here, "--kustomize", runtimes / "queues")
        print("Made the ClusterQueue mpiflow, for 16 GPUs. Set your own quota: kubectl edit clusterqueue mpiflow")


def main() -> None:
    namespace, build = os.environ.get("NAMESPACE", ""), switch("BUILD", default=True)
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise SystemExit("Name the team's namespace, as in: make install REGISTRY=registry.example/ml NAMESPACE=ml")
    if not shutil.which("kubectl"):
        raise SystemExit("There is no kubectl. Install it, and log in to the cluster as an admin.")
    settings = Settings.read(builds=build)
    if "IMAGES" not in os.environ:
        settings = replace(settings, images=["initializer", CONTROLLER_IMAGE])
    print(f"Installing on {kubectl('config', 'current-context').strip()}.", flush=True)
    todo = plan(settings, namespace)

    if build:
        images.build_all(settings, push=True)
    manifests = emptied(settings.dist / "manifests")
    images.write_manifests(settings, manifests)
    if todo.kit:
        apply_kit(manifests / "runtimes", todo.kit)
    set_up(settings, namespace, todo, manifests / "runtimes")
    print(f"Waiting for the controller. If this lasts, see: kubectl get pods -n {_SYSTEM}", flush=True)
    kubectl("rollout", "status", f"--namespace={_SYSTEM}", f"deployment/{_CONTROLLER}", "--timeout=10m")
    run("Checking with `mpiflow doctor`", sys.executable, "-m", "mpiflow", "doctor", "--namespace", namespace)
    [users] = find(f"--namespace={namespace}", "rolebinding", "mpiflow-users")
    print(f"Done. Who may run jobs in {namespace}: {', '.join(each['name'] for each in users.get('subjects', ()))}.")


if __name__ == "__main__":
    main()
