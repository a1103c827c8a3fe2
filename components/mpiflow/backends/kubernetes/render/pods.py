"""An attempt's two pod templates: the job, merged over those of a base runtime."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from mpiflow.agent import settings
from mpiflow.agent.pod.layout import BUNDLE, READY
from mpiflow.backends.kubernetes.api.objects import Object, dig
from mpiflow.backends.kubernetes.render import agent, common, sagemaker
from mpiflow.backends.kubernetes.render.common import put, section
from mpiflow.backends.kubernetes.render.runtimes import (
    NO_TCP_FALLBACK,
    POD_FOLDER,
    RDMA_IF_POSSIBLE,
    SSH_FOLDER,
    add_ssh,
    main_container,
    pod_address,
    startup_probe,
)
from mpiflow.backends.kubernetes.render.task_job import claim_volume_name
from mpiflow.backends.kubernetes.site import Site
from mpiflow.errors import InvalidJob
from mpiflow.job import MPIJob, input_names
from mpiflow.job.patches import apply_patch
from mpiflow.job.sections import Rdma, Resources, Volume
from mpiflow.launch.command import agent_settings, mpirun_script, plain_env, rank_files, refers_to_secrets
from mpiflow.model.record import Record
from mpiflow_initializers import workspace as layout

_MASTER_PORT = "29500"
_TRACKING_SECRET = "/var/run/mpiflow-tracking"
_CONNECT_SECONDS = 180
_SHUTDOWN_SECONDS = 15
_CPU_AND_MEMORY = ("cpu", "memory")


@dataclass(frozen=True)
class Pods:
    record: Record
    site: Site
    openshift: bool
    agent_image: str
    start_together: bool
    """Whether the launcher is created with the workers, instead of once they are ready."""

    @property
    def job(self) -> MPIJob:
        return self.record.job

    def fill_worker(self, template: Object) -> None:
        pod, main, job = template["spec"], main_container(template), self.job
        _set_size(main, job.resources.cpu, job.resources.memory)
        if job.resources.gpus:
            _set_devices(main, "gpu", job.resources.gpu_resource, job.resources.gpus)
        if job.rdma:
            _add_rdma(template, job.rdma)
        _add_other_resources(template, job.resources)
        put(main, "env", common.variables(plain_env(job) | self._rank_variables()))
        # $(NAME) in the command tells a secret's keys from other variables by the prefixed copies.
        for prefix in [{}, {"prefix": "MPIFLOW_SECRET_"}] if refers_to_secrets(job) else [{}]:
            for secret in job.secrets:
                main.setdefault("envFrom", []).append({"secretRef": {"name": secret}, **prefix})
        if job.scheduling.node_selector:
            section(pod, "nodeSelector").update(job.scheduling.node_selector)

        self._fill(template, "worker", rank_files(job))
        main["startupProbe"] = startup_probe(str(READY))
        self._mount_inputs(pod, main)
        if job.tracking and job.tracking.secret:
            login = {"name": "mpiflow-tracking", "secret": {"secretName": job.tracking.secret, "optional": True}}
            common.mount(pod, main, login, _TRACKING_SECRET, read_only=True)
            put(main, "env", common.variables({"MPIFLOW_TRACKING_SECRET": _TRACKING_SECRET}))
        if job.sagemaker:
            sagemaker.add_folder(pod, main, self.record, job.sagemaker)
        for index, volume in enumerate(job.volumes):
            _add_volume(pod, main, f"mpiflow-volume-{index}", volume)

    def fill_launcher(self, template: Object) -> None:
        pod, main, job = template["spec"], main_container(template), self.job
        _drop_resources(main, "/")
        pod.pop("resourceClaims", None)
        main.get("resources", {}).pop("claims", None)
        _set_size(main, job.launcher.cpu, job.launcher.memory)
        # mpirun would pass our defaults on, and they would outrank what the workers' base sets.
        fabric = _fabric_variables(job.rdma) if job.rdma else {}
        no_gpus = {"NVIDIA_VISIBLE_DEVICES": "void"}  # CUDA images otherwise ask for every GPU of the node.
        put(main, "env", [*common.variables(fabric | plain_env(job) | no_gpus), pod_address()])

        self._fill(template, "launcher", {"mpirun.sh": mpirun_script()})
        sidecar = agent.recovery_sidecar(self.record, self.site, pod, self.agent_image)
        put(pod, "initContainers", [sidecar | _same_size(main)])

    def _fill(self, template: Object, role: str, files: Mapping[str, str]) -> None:
        pod, main, job = template["spec"], main_container(template), self.job
        for key in ("args", "readinessProbe", "livenessProbe", "startupProbe"):
            main.pop(key, None)
        main.update(image=job.image, command=agent.command(role))
        for key in ("runAsUser", "runAsNonRoot"):
            common.lock_down(main)["securityContext"].pop(key, None)
        common.isolate(template)
        common.set_identity(pod, self.site, job, openshift=self.openshift)
        pod["terminationGracePeriodSeconds"] = math.ceil(job.grace_period.total_seconds()) + _SHUTDOWN_SECONDS

        volume, root = self._workspace_volume()
        run = self.record.id
        # The kubelet creates a missing subPath. With root_squash it cannot, so the init container does.
        by_kubelet = job.workspace and not self.site.root_squash
        top = common.RANKS_WORKSPACE if by_kubelet else common.CLAIMS / root
        folders = (layout.checkpoints(run), layout.output(run), layout.logs(run), self._outcome_file().parent)
        make = f"umask 002\n{shlex.join(['mkdir', '-p', *(str(top / folder) for folder in folders)])}\n"
        put(pod, "initContainers", [agent.copier(pod, main, self.agent_image) | _same_size(main)])
        prepare = add_ssh(template, {settings.FILE: self._settings(pod, main), **files}, make)
        prepare.update(_same_size(main))
        if "imagePullPolicy" in main:
            prepare["imagePullPolicy"] = main["imagePullPolicy"]
        path, sub_path = _in_pod(layout.RUNS / run), str(root / layout.RUNS / run)
        common.mount(pod, main, volume, path, sub_path)
        if by_kubelet:
            common.mount(pod, prepare, volume, path, sub_path)
        else:
            common.mount(pod, prepare, volume, str(common.CLAIMS))

    def _workspace_volume(self) -> tuple[Object, PurePosixPath]:
        """With no workspace, each pod has its own emptyDir."""
        if not self.job.workspace:
            return {"name": "mpiflow-scratch", "emptyDir": {}}, PurePosixPath()
        claim, root = common.split_claim(self.job.workspace)
        return common.claim_volume(claim_volume_name(0), claim), root

    def _mount_inputs(self, pod: Object, main: Object) -> None:
        volume, root = self._workspace_volume()
        for name, source in self.job.sources.items():
            staged = self.record.inputs.get(name)  # A dry run stages nothing.
            digest = staged.digest if staged else source.digest or f"DIGEST-OF-THE-{name.upper()}"
            sub_path = str(root / layout.staged_input(digest))
            common.mount(pod, main, volume, _in_pod(layout.INPUTS / name), sub_path, read_only=True)
        if self.job.requirements:
            installed = self.record.packages.path if self.record.packages else f"{layout.PACKAGES}/DIGEST"
            common.mount(pod, main, volume, _in_pod(layout.PACKAGES), str(root / installed), read_only=True)

    def _rank_variables(self) -> dict[str, str]:
        run, name = self.record.id, self.record.attempt_name
        inputs = input_names.variables({each: _in_pod(layout.INPUTS / each) for each in self.job.sources})
        if self.job.requirements:
            inputs["MPIFLOW_PACKAGES"] = _in_pod(layout.PACKAGES)
        return inputs | {
            "MPIFLOW_CHECKPOINTS": _in_pod(layout.checkpoints(run)),
            "MPIFLOW_OUTPUT": _in_pod(layout.output(run)),
            "MASTER_ADDR": f"{name}-{common.WORKERS}-0-0.{name}",
            "MASTER_PORT": _MASTER_PORT,
        }

    def _outcome_file(self) -> PurePosixPath:
        return layout.outcome_file(self.record.id, self.record.attempt.number, self.record.incarnation)

    def _settings(self, pod: Object, main: Object) -> str:
        job, launcher_timeout = self.job, self.site.launcher_timeout.total_seconds()
        return replace(
            agent_settings(
                self.record,
                common.RANKS_WORKSPACE,
                saves_log=bool(job.workspace),
                idle_gpus_after=self.site.idle_gpus_after,
            ),
            rdma="none" if not job.rdma else "optional" if job.rdma.allow_tcp else "required",
            cores=_cores(main),
            own_shm=_has_own_shm(apply_patch({"spec": pod}, job.pod_patch.worker))
            and all(each.mount != "/dev/shm" for each in job.volumes),
            launcher_timeout=launcher_timeout,
            connect_timeout=launcher_timeout if self.start_together else _CONNECT_SECONDS,
        ).to_json()


def _in_pod(path: PurePosixPath) -> str:
    return str(common.RANKS_WORKSPACE / path)


def _cores(container: Object) -> int | None:
    """The whole cores that a container is guaranteed, and at least one. None if it requests no CPU."""
    cpu = dig(container, "resources", "requests", "cpu") or dig(container, "resources", "limits", "cpu")
    if not cpu:
        return None
    from kubernetes.utils import parse_quantity  # Slow to import.

    return max(int(parse_quantity(cpu)), 1)


def _has_own_shm(template: Object) -> bool:
    """False if it is a claim or the node's folder, which other jobs use too."""
    mounts = main_container(template).get("volumeMounts", ())
    names = [mount["name"] for mount in mounts if mount["mountPath"].rstrip("/") == "/dev/shm"]
    return all("emptyDir" in each for each in template["spec"].get("volumes", ()) if each["name"] in names)


def _set_size(container: Object, cpu: str | None, memory: str | None) -> None:
    """Memory is also the limit. CPU is limited only if the base limits it: a throttled rank holds up all others."""
    if cpu:
        section(container, "resources", "requests")["cpu"] = cpu
        if "cpu" in container["resources"].get("limits", ()):
            container["resources"]["limits"]["cpu"] = cpu
    if memory:
        for kind in ("requests", "limits"):
            section(container, "resources", kind)["memory"] = memory


def _same_size(main: Object) -> Object:
    """`main`'s CPU and memory for another container, which so passes any LimitRange that `main` does."""
    resources = {}
    for kind in ("requests", "limits"):
        given = main.get("resources", {}).get(kind, {})
        if size := {name: amount for name, amount in given.items() if name in _CPU_AND_MEMORY}:
            resources[kind] = size
    return {"resources": resources} if resources else {}


def _drop_resources(container: Object, word: str) -> None:
    resources = container.get("resources", {})
    for kind in ("requests", "limits"):
        if kept := {name: amount for name, amount in resources.pop(kind, {}).items() if word not in name}:
            resources[kind] = kept


def _set_devices(container: Object, family: str, resource: str, count: int) -> None:
    """Replace whatever the base requests of the same family."""
    _drop_resources(container, family)
    for kind in ("requests", "limits"):
        section(container, "resources", kind)[resource] = str(count)


def _add_other_resources(template: Object, resources: Resources) -> None:
    main = main_container(template)
    for kind in ("requests", "limits") if resources.extended else ():
        section(main, "resources", kind).update(resources.extended)
    claims = {f"mpiflow-claim-{index}": name for index, name in enumerate(resources.claims)}
    if claims:
        templates = ({"name": claim, "resourceClaimTemplateName": name} for claim, name in claims.items())
        put(template["spec"], "resourceClaims", templates)
        put(section(main, "resources"), "claims", ({"name": claim} for claim in claims))


def _fabric_variables(rdma: Rdma) -> dict[str, str]:
    """With several interfaces, start-up traffic keeps to the pod network, which the launcher is on too."""
    pinned = ("NCCL_SOCKET_IFNAME", "OMPI_MCA_oob_tcp_if_include", "PRTE_MCA_oob_tcp_if_include")
    return dict.fromkeys(pinned if rdma.networks else (), "eth0") | rdma.env


def _add_rdma(template: Object, rdma: Rdma) -> None:
    main = main_container(template)
    if rdma.resource:
        _set_devices(main, "rdma/", rdma.resource, rdma.count)
    if rdma.networks:
        section(template, "metadata", "annotations")[common.NETWORKS_ANNOTATION] = ",".join(rdma.networks)
    if rdma.ipc_lock:
        capabilities = section(main, "securityContext", "capabilities")
        capabilities["add"] = sorted({*capabilities.get("add", ()), "IPC_LOCK"})
    kept = [item for item in main.get("env", ()) if not rdma.allow_tcp or item not in common.variables(NO_TCP_FALLBACK)]
    named = {item["name"] for item in kept} - set(rdma.env)  # The base's own settings outrank our defaults.
    main["env"] = kept
    wanted = (RDMA_IF_POSSIBLE if rdma.allow_tcp else NO_TCP_FALLBACK) | _fabric_variables(rdma)
    put(main, "env", (item for item in common.variables(wanted) if item["name"] not in named))


def _add_volume(pod: Object, main: Object, name: str, volume: Volume) -> None:
    path = PurePosixPath(volume.mount)
    for reserved in map(
        PurePosixPath, (str(common.RANKS_WORKSPACE), POD_FOLDER, SSH_FOLDER, str(BUNDLE), "/etc/passwd")
    ):
        if path.is_relative_to(reserved) or reserved.is_relative_to(path):
            raise InvalidJob(
                f"A volume at {path} would get in the way of {reserved}, which mpiflow uses. Mount it elsewhere."
            )
    source: Object
    if volume.pvc:
        # A pod that names one claim in two volumes never starts.
        for other in pod["volumes"]:
            if other.get("persistentVolumeClaim", {}).get("claimName") == volume.pvc:
                name = other["name"]
        source = common.claim_volume(name, volume.pvc)
    elif volume.config_map:
        source = {"name": name, "configMap": {"name": volume.config_map}}
    else:
        source = {"name": name, "secret": {"secretName": volume.secret}}
    common.mount(pod, main, source, str(path), volume.sub_path, read_only=volume.read_only)
