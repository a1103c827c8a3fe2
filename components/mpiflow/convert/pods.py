"""Converts a replica's pod template to job fields where they exist, and to `pod_patch` otherwise."""

import re
from typing import Any

from mpiflow.convert.reader import Reader
from mpiflow.convert.result import Result
from mpiflow.errors import BadInput
from mpiflow.job.sections import MAIN_CONTAINER

_SSH = "mpiflow starts sshd, and checks it, by itself."
_DROPPED_CONTAINER_KEYS = {
    **dict.fromkeys(("ports", "readinessProbe", "livenessProbe", "startupProbe"), _SSH),
    "lifecycle": "Put what a hook does in the command.",
}
_DROPPED_POD_KEYS = {
    "restartPolicy": "mpiflow restarts the whole job, up to max_restarts times.",
    **dict.fromkeys(("hostname", "subdomain"), "Trainer names the pods."),
    "hostNetwork": "mpiflow's pods use the pod network. For a fast fabric, set rdma.",
}
_POD_KEYS = (
    *("affinity", "automountServiceAccountToken", "dnsConfig", "dnsPolicy", "enableServiceLinks", "hostAliases"),
    *("hostIPC", "hostPID", "nodeName", "nodeSelector", "priorityClassName", "resourceClaims", "runtimeClassName"),
    *("schedulerName", "serviceAccountName", "shareProcessNamespace", "tolerations", "topologySpreadConstraints"),
)
_CONTAINER_KEYS = ("imagePullPolicy", "volumeDevices", "workingDir")


class Pod:
    """`command`, `image` and `env` are the main container's. The caller converts those."""

    def __init__(self, role: str, replica: Reader, result: Result) -> None:
        self.role, self._result = role, result
        template = replica.section("template")
        self._metadata, self._spec = template.section("metadata"), template.section("spec")
        if not (containers := self._spec.sections("containers")):
            raise BadInput(f"{self._spec.at('containers')} is missing. Add it, or check the indentation.")
        self.main, *self._sidecars = containers
        self.main.take("name")
        self.image = self.main.text("image")
        self.env: dict[str, str] = {}
        self.env_sources: list[dict[str, Any]] = []
        for variable in self.main.sections("env"):
            if source := variable.take("valueFrom"):
                self.env_sources.append({"name": variable.text("name"), "valueFrom": source})
            else:
                self.env[variable.text("name")] = self._expand(variable.text("value"))
        self.command = [self._expand(word) for word in (*self.main.words("command"), *self.main.words("args"))]
        if replica.take("restartPolicy"):
            result.drop(replica.at("restartPolicy"), _DROPPED_POD_KEYS["restartPolicy"])

    def convert(self) -> None:
        self._resources()
        self._identity()
        self._volumes(shared=self._other_containers())
        self._variables()
        if self.role == "worker":
            self._placement()
        for secret in self._spec.sections("imagePullSecrets"):
            self._result.set(secret.path, "pull_secrets", [secret.text("name")])
        self._result.drop_keys(self.main, _DROPPED_CONTAINER_KEYS)
        self._result.drop_keys(self._spec, _DROPPED_POD_KEYS)
        for key in ("labels", "annotations"):
            if values := self._metadata.section(key).rest():
                self._result.patch(self._metadata.at(key), self.role, {"metadata": {key: values}})
        for key in _POD_KEYS:
            self._patch_pod(key, self._spec.take(key))
        for key in _CONTAINER_KEYS:
            self._patch_main(key, self.main.take(key))

    def _expand(self, text: str) -> str:
        """As the kubelet expands `$(NAME)` and `$$`."""
        return re.sub(r"\$\$|\$\((\w+)\)", lambda match: self.env.get(match[1], match[0]) if match[1] else "$", text)

    def _patch_pod(self, key: str, value: Any) -> None:
        if value not in (None, {}, []):
            self._result.patch(self._spec.at(key), self.role, {"spec": {key: value}})

    def _patch_main(self, key: str, value: Any, role: str = "") -> None:
        if value not in (None, {}, []):
            template = {"spec": {"containers": [{"name": MAIN_CONTAINER, key: value}]}}
            self._result.patch(self.main.at(key), role or self.role, template)

    def _resources(self) -> None:
        resources, result = self.main.section("resources"), self._result
        requests, limits = (resources.section(key).rest() for key in ("requests", "limits"))
        for name, amount in (requests | limits).items():
            where = resources.at(name)
            if name in ("cpu", "memory"):
                asked = requests.get(name, amount) if name == "cpu" else amount
                result.set(where, f"{'resources' if self.role == 'worker' else 'launcher'}.{name}", asked)
                if name == "cpu" and name in limits:
                    result.note(where, f"The limit of {amount} is now only a request of {asked}.")
                elif name == "memory" and requests.get(name, amount) != limits.get(name):
                    result.note(where, f"{amount} is now both the request and the limit. Check that it is enough.")
            elif self.role != "worker":
                result.drop(where, "The launcher runs no ranks, and gets only cpu and memory.")
            elif re.search(r"/(gpu|mig-.*)$", name) and not result.job.resources.gpus:
                result.set(where, "resources", {"gpus": amount, "gpu_resource": name})
            elif name.startswith("rdma/") and not result.job.rdma and str(amount) != "0":
                result.set(where, "rdma", {"resource": name, "count": amount, "allow_tcp": True})
                result.note(where, "Ranks may fall back to TCP, as before. Remove rdma.allow_tcp to fail instead.")
            else:
                result.set(where, "resources.extended", {name: amount})
        self._patch_main("resources", {"claims": claims} if (claims := resources.items("claims")) else None)

    def _identity(self) -> None:
        for holder, patch in ((self._spec, self._patch_pod), (self.main, self._patch_main)):
            security = holder.section("securityContext")
            user, chosen = security.take("runAsUser"), self._result.job.run_as_user
            if user == 0 or security.take("runAsNonRoot") is False:
                self._result.drop(security.at("runAsUser"), "Pods never run as root.")
            elif user is not None:
                self._result.set(security.at("runAsUser"), "run_as_user", user)
                if chosen not in (None, user):
                    self._result.note(security.at("runAsUser"), f"All pods now run as {user}, and none as {chosen}.")
            rest = security.rest()
            if rest.get("privileged"):
                rest["allowPrivilegeEscalation"] = True
                self._result.note(security.at("privileged"), "Kept, but the pod is not root. Few namespaces allow it.")
            patch("securityContext", rest)

    def _volumes(self, *, shared: bool) -> None:
        """With `shared`, other containers may mount any of them."""
        volumes = {volume.text("name"): volume.rest() for volume in self._spec.sections("volumes")}
        kept, replaced = [], set()
        for section in self.main.sections("volumeMounts"):
            name, mount = section.text("name"), section.rest()
            source = volumes.get(name, {})
            volume = _as_job_volume(source, mount) if self.role == "worker" else None
            if volume:
                self._result.set(section.path, "volumes", [volume])
            if volume or (mount == {"mountPath": "/dev/shm"} and source == {"emptyDir": {"medium": "Memory"}}):
                replaced.add(name)  # Every pod has such a /dev/shm.
            else:
                kept.append({"name": name, **mount})
            if "hostPath" in source:
                self._result.note(section.path, f"The hostPath volume {name} is kept. Few namespaces allow it.")
        self._patch_main("volumeMounts", kept)
        unused = set() if shared else replaced - {mount["name"] for mount in kept}
        self._patch_pod("volumes", [{"name": name, **each} for name, each in volumes.items() if name not in unused])

    def _other_containers(self) -> bool:
        """Converts sidecars and init containers, and returns whether any is kept."""
        sidecars = [container.rest() for container in self._sidecars]
        init_containers = [container.rest() for container in self._spec.sections("initContainers")]
        for container in list(init_containers):
            if "ulimit" in str(container.get("command", "")) + str(container.get("args", "")):
                self._result.drop(
                    f"{self._spec.at('initContainers')} ({container.get('name')})",
                    "A ulimit there cannot affect another container. Raise the limit in the nodes' container runtime.",
                )
                init_containers.remove(container)
        if sidecars or init_containers:
            self._result.note(self._spec.path, "Its other containers are kept. Check that they work without root.")
        # As plain containers, they would keep the pod from ending.
        self._patch_pod(
            "initContainers", [*init_containers, *(each | {"restartPolicy": "Always"} for each in sidecars)]
        )
        return bool(sidecars or init_containers)

    def _variables(self) -> None:
        """The launcher's variables also go to the workers, since ranks now get their environment from the worker."""
        shared = []
        for source in self.main.sections("envFrom"):
            match source.rest():
                case {"secretRef": {"name": name, **options}, **more} if not (options or more):
                    self._result.set(source.path, "secrets", [name])
                case other:
                    shared.append(other)
        for role in dict.fromkeys((self.role, "worker")):
            self._patch_main("env", self.env_sources, role)
        self._patch_main("envFrom", shared)
        if shared and self.role != "worker":
            self._result.note(self.main.at("envFrom"), "This reaches only the launcher. Add it to pod_patch.worker.")

    def _placement(self) -> None:
        spec, result = self._spec, self._result
        result.set(spec.at("nodeSelector"), "scheduling.node_selector", spec.section("nodeSelector").rest())
        result.set(spec.at("tolerations"), "scheduling.tolerations", spec.items("tolerations"))
        result.set(spec.at("serviceAccountName"), "service_account", spec.take("serviceAccountName"))
        result.set(spec.at("terminationGracePeriodSeconds"), "grace_period", spec.take("terminationGracePeriodSeconds"))


def _as_job_volume(source: dict[str, Any], mount: dict[str, Any]) -> dict[str, Any] | None:
    """None if the job's `volumes` cannot express it."""
    if not mount.keys() <= {"mountPath", "subPath", "readOnly"}:
        return None
    how = {"mount": mount.get("mountPath"), "sub_path": mount.get("subPath"), "read_only": mount.get("readOnly")}
    match source:
        case {"persistentVolumeClaim": {"claimName": name, **more}} if not more:
            return how | {"pvc": name}
        case {"configMap": {"name": name, **more}} if not more:
            return how | {"config_map": name}
        case {"secret": {"secretName": name, **more}} if not more:
            return how | {"secret": name}
    return None
