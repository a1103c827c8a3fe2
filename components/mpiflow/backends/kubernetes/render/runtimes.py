"""The ClusterTrainingRuntimes that we ship. runtimes/ holds the same objects as YAML, generated from here."""

from collections.abc import Mapping

from mpiflow.backends.kubernetes.render import common as parts
from mpiflow.backends.kubernetes.render.common import LAUNCHER, MAIN, PREPARE, WORKERS, Manifest
from mpiflow.job import MPIJob
from mpiflow.launch.command import mpirun_script

CPU, GPU, GPU_RDMA = "mpiflow-cpu", "mpiflow-gpu", "mpiflow-gpu-rdma"
PACKAGED = (CPU, GPU, GPU_RDMA, "mpiflow-mpich", "mpiflow-intel")
"""The last two differ from the first only in their image."""

# The scripts in launch/pod/ use the same two paths.
POD_FOLDER = "/run/mpiflow"
SSH_FOLDER = "/run/mpiflow-ssh"

NO_TCP_FALLBACK = {"NCCL_NET": "IB", "OMPI_MCA_pml": "ucx", "UCX_TLS": "^tcp", "FI_PROVIDER": "^tcp,sockets"}
"""With these, NCCL and the MPIs fail where they would otherwise turn to TCP in silence."""

ANCESTOR_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
AFTER_THE_WORKERS = {"name": WORKERS, "status": "Ready"}


def base_runtime_name(job: MPIJob) -> str:
    if job.runtime:
        return job.runtime
    if not job.resources.gpus:
        return CPU
    return GPU_RDMA if job.rdma else GPU


def packaged_runtime(name: str) -> Manifest:
    """A runtime that works alone too: a plain TrainJob gives mpirun's arguments as `trainer.args`."""
    image = f"{GPU if name == GPU_RDMA else name}:0.1.0"
    worker = _template(image, ["/bin/sh", f"{POD_FOLDER}/sshd.sh"])
    launcher = _template(image, ["/bin/sh", f"{POD_FOLDER}/mpirun.sh", "mpirun", "/etc/mpi/hostfile"])
    add_ssh(worker, {})
    add_ssh(launcher, {"mpirun.sh": mpirun_script()})
    main_container(launcher)["resources"] = {"requests": {"cpu": "50m", "memory": "256Mi"}}
    main_container(launcher)["env"] = [pod_address()]
    main_container(worker)["startupProbe"] = sshd_probe()
    if name in (GPU, GPU_RDMA):
        main_container(worker)["resources"] = {"limits": {"nvidia.com/gpu": "1"}}
        for template in (worker, launcher):  # Kueue may send the launcher to the workers' pool.
            parts.tolerate(template["spec"], [parts.gpu_toleration("nvidia.com/gpu")])
    if name == GPU_RDMA:
        main_container(worker)["resources"]["limits"]["rdma/ib"] = "1"
        main_container(worker)["env"] = parts.variables(NO_TCP_FALLBACK)
    jobs: list[Manifest] = [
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
        "apiVersion": parts.TRAINER_API,
        "kind": "ClusterTrainingRuntime",
        "metadata": {"name": name, "labels": {"trainer.kubeflow.org/framework": "mpi"}},
        "spec": {"mlPolicy": mpi_policy(), "template": {"spec": job_set(jobs)}},
    }


def mpi_policy() -> Manifest:
    """In a runtime, `numNodes` counts launchers."""
    mpi = {"mpiImplementation": "OpenMPI", "numProcPerNode": 1, "runLauncherAsNode": False}
    return {"numNodes": 1, "mpi": mpi | {"sshAuthMountPath": SSH_FOLDER}}


def job_set(replicated_jobs: list[Manifest]) -> Manifest:
    """With no failure policy and no TTL: either would run a failed attempt again."""
    return {
        "network": {"publishNotReadyAddresses": True},
        "successPolicy": {"operator": "All", "targetReplicatedJobs": [LAUNCHER]},
        "replicatedJobs": replicated_jobs,
    }


def main_container(template: Manifest) -> Manifest:
    containers: list[Manifest] = template["spec"]["containers"]
    return next(container for container in containers if container["name"] == MAIN)


def pod_address() -> Manifest:
    """For mpirun.sh."""
    return {"name": "MPIFLOW_POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}


def sshd_probe() -> Manifest:
    """sshd writes this file once it listens. A probe of the port would put an error in its log."""
    command = ["/bin/sh", "-c", f"test -s {POD_FOLDER}/sshd.pid"]
    return {"exec": {"command": command}, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 300}


def add_ssh(template: Manifest, files: Mapping[str, str], then: str = "") -> Manifest:
    """Adds the init container that sets SSH up, writes `files` and runs `then`, and returns it."""
    pod, main = template["spec"], main_container(template)
    files = {"sshd.sh": parts.script("sshd.sh"), **files}
    prepare = {
        "name": PREPARE,
        "image": main["image"],
        "command": ["/bin/sh", "-c", parts.literal(parts.script("prepare.sh") + then), PREPARE],
        "args": [word for name, text in files.items() for piece in parts.pieces(text) for word in (name, piece)],
        "volumeMounts": [{"name": "mpiflow", "mountPath": POD_FOLDER}],
    }
    parts.put(pod, "initContainers", [parts.lock_down(prepare)])
    # In memory, since the saved environment holds the job's secrets.
    parts.put(pod, "volumes", [{"name": "mpiflow", "emptyDir": {"medium": "Memory"}}])
    mounts = [
        {"name": "mpiflow", "mountPath": POD_FOLDER},
        {"name": "mpiflow", "mountPath": "/etc/passwd", "subPath": "passwd"},
    ]
    if all(mount["mountPath"] != "/dev/shm" for mount in main.get("volumeMounts", ())):
        parts.put(pod, "volumes", [{"name": "mpiflow-shm", "emptyDir": {"medium": "Memory"}}])
        mounts.append({"name": "mpiflow-shm", "mountPath": "/dev/shm"})
    parts.put(main, "volumeMounts", mounts, by="mountPath")
    return prepare


def _template(image: str, command: list[str]) -> Manifest:
    container = parts.lock_down({"name": MAIN, "image": image, "command": command})
    template = {
        "metadata": {},
        "spec": {"securityContext": {"runAsUser": 1000, "fsGroup": 1000}, "containers": [container]},
    }
    parts.isolate(template)
    return template
