"""The ClusterTrainingRuntimes that we ship. runtimes/ holds the same objects as YAML, generated from here."""

from collections.abc import Mapping

from mpiflow.agent.pod import layout
from mpiflow.backends.kubernetes.api.objects import CLUSTER_RUNTIME, Object
from mpiflow.backends.kubernetes.render import common
from mpiflow.backends.kubernetes.render.common import LAUNCHER, MAIN, PREPARE, WORKERS
from mpiflow.job import MPIJob
from mpiflow.launch.command import mpirun_script

CPU, GPU, GPU_RDMA = "mpiflow-cpu", "mpiflow-gpu", "mpiflow-gpu-rdma"
PACKAGED = (CPU, GPU, GPU_RDMA, "mpiflow-mpich", "mpiflow-intel")
"""The last two differ from the first only in their image."""

POD_FOLDER = str(layout.FOLDER)
SSH_FOLDER = str(layout.SSH_FOLDER)

NO_TCP_FALLBACK = {"NCCL_NET": "IB", "OMPI_MCA_pml": "ucx", "UCX_TLS": "^tcp", "FI_PROVIDER": "^tcp,sockets,udp,net"}
"""With these, NCCL and the MPIs fail instead of silently falling back to TCP or UDP."""
RDMA_IF_POSSIBLE = {
    "OMPI_MCA_pml": "^v",
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_opal_common_ucx_devices": "any",
}
"""With these an Open MPI that has UCX uses it on every worker, and UCX picks RDMA or TCP for each pair of ranks.

Left alone, it uses UCX only with Mellanox's devices, and Debian's and Ubuntu's never does. `^v` replaces their `^ucx`:
it excludes only a message logger, and unlike a list it suits an Open MPI that has no UCX.
"""

ANCESTOR_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
AFTER_THE_WORKERS = {"name": WORKERS, "status": "Ready"}


def base_runtime_name(job: MPIJob) -> str:
    if job.runtime:
        return job.runtime
    if not job.resources.gpus:
        return CPU
    return GPU_RDMA if job.rdma else GPU


def packaged_runtime(name: str) -> Object:
    """Usable without mpiflow too: a plain TrainJob passes mpirun's arguments as `trainer.args`."""
    image = f"{GPU if name == GPU_RDMA else name}:0.2.0"
    worker = _template(image, ["/bin/sh", f"{POD_FOLDER}/sshd.sh"])
    launcher = _template(image, ["/bin/sh", f"{POD_FOLDER}/mpirun.sh", "mpirun", "/etc/mpi/hostfile"])
    add_ssh(worker, {})
    add_ssh(launcher, {"mpirun.sh": mpirun_script()})
    main_container(launcher)["resources"] = {"requests": {"cpu": "50m", "memory": "256Mi"}}
    main_container(launcher)["env"] = [pod_address()]
    main_container(worker)["startupProbe"] = startup_probe(f"{POD_FOLDER}/sshd.pid")
    if name in (GPU, GPU_RDMA):
        main_container(worker)["resources"] = {"limits": {"nvidia.com/gpu": "1"}}
        for template in (worker, launcher):  # Kueue may send the launcher to the workers' pool.
            common.tolerate(template["spec"], [common.gpu_toleration("nvidia.com/gpu")])
    if name == GPU_RDMA:
        main_container(worker)["resources"]["limits"]["rdma/ib"] = "1"
        main_container(worker)["env"] = common.variables(NO_TCP_FALLBACK)
    jobs: list[Object] = [
        {"name": WORKERS, "template": {"spec": {"backoffLimit": 0, "template": worker}}},
        {
            "name": LAUNCHER,
            "dependsOn": [dict(AFTER_THE_WORKERS)],
            "template": {
                "metadata": {"labels": {ANCESTOR_LABEL: "trainer"}},
                "spec": {"backoffLimit": 0, "template": launcher},
            },
        },
    ]
    return {
        **CLUSTER_RUNTIME.type_meta,
        "metadata": {"name": name, "labels": {"trainer.kubeflow.org/framework": "mpi"}},
        "spec": {"mlPolicy": mpi_policy(), "template": {"spec": job_set(jobs)}},
    }


def mpi_policy() -> Object:
    """In a runtime, `numNodes` counts launchers."""
    mpi = {"mpiImplementation": "OpenMPI", "numProcPerNode": 1, "runLauncherAsNode": False}
    return {"numNodes": 1, "mpi": mpi | {"sshAuthMountPath": SSH_FOLDER}}


def job_set(replicated_jobs: list[Object]) -> Object:
    """With no failure policy and no TTL: either would run a failed attempt again."""
    return {
        "network": {"publishNotReadyAddresses": True},
        "successPolicy": {"operator": "All", "targetReplicatedJobs": [LAUNCHER]},
        "replicatedJobs": replicated_jobs,
    }


def main_container(template: Object) -> Object:
    containers: list[Object] = template["spec"]["containers"]
    return next(container for container in containers if container["name"] == MAIN)


def pod_address() -> Object:
    """For mpirun.sh."""
    return {"name": "MPIFLOW_POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}


def startup_probe(file: str) -> Object:
    """A worker writes this file once it listens. A probe of the port would be blocked, or put an error in its log."""
    command = ["/bin/sh", "-c", f"test -e {file}"]
    return {"exec": {"command": command}, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 300}


def add_ssh(template: Object, files: Mapping[str, str], then: str = "") -> Object:
    """Add the init container that sets SSH up, writes `files` and runs `then`. Returns the container."""
    pod, main = template["spec"], main_container(template)
    files = {name: common.script(name) for name in ("env.sh", "sshd.sh")} | dict(files)
    prepare = {
        "name": PREPARE,
        "image": main["image"],
        "command": ["/bin/sh", "-c", common.literal(common.script("prepare.sh") + then), PREPARE],
        "args": [word for name, text in files.items() for piece in common.pieces(text) for word in (name, piece)],
        "volumeMounts": [{"name": "mpiflow", "mountPath": POD_FOLDER}],
    }
    common.put(pod, "initContainers", [common.lock_down(prepare)])
    common.mount(pod, main, common.AGENT_FILES, POD_FOLDER)
    common.mount(pod, main, common.AGENT_FILES, "/etc/passwd", "passwd")
    if all(mount["mountPath"] != "/dev/shm" for mount in main["volumeMounts"]):
        common.mount(pod, main, {"name": "mpiflow-shm", "emptyDir": {"medium": "Memory"}}, "/dev/shm")
    return prepare


def _template(image: str, command: list[str]) -> Object:
    container = common.lock_down({"name": MAIN, "image": image, "command": command})
    template = {
        "metadata": {},
        "spec": {"securityContext": {"runAsUser": 1000, "fsGroup": 1000}, "containers": [container]},
    }
    common.isolate(template)
    return template
