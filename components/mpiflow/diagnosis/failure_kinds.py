"""Every known cause of failure: its kind, its summary, its fix, and whether a restart may help.

To add a failure kind, define its `Cause` here. Then map its evidence to it: a line that a rank or mpirun prints in
error_patterns.py, or a pod's, event's or Workload's reason in cluster.py. A test checks that docs/troubleshooting.md
lists the kind.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Cause:
    """`summary` and the fixes are templates over `{who}`, `{run}`, the job's limits and a pattern's named groups."""

    kind: str
    summary: str
    fix: str
    local_fix: str = ""
    """Replaces `fix` on the local backend."""
    retry: bool = False
    blames_node: bool = False

    def with_summary(self, summary: str) -> "Cause":
        return replace(self, summary=summary)


@dataclass(frozen=True)
class Finding:
    """A cause, with its evidence and where and when it happened."""

    cause: Cause
    evidence: tuple[str, ...] = ()
    values: Mapping[str, str] = field(default_factory=dict)
    rank: int | None = None
    worker: int | None = None
    node: str | None = None
    time: float | None = None


Patterns = tuple[tuple[str, Cause], ...]


def recognise(patterns: Patterns, texts: Iterable[str]) -> Finding | None:
    """The cause of the first pattern that matches any of the texts, with that text as its evidence."""
    texts = list(texts)
    for pattern, cause in patterns:
        for text in texts:
            if match := re.search(pattern, text):
                return Finding(cause, (text,), match.groupdict(""))
    return None


# Before any rank runs

STAGING_FAILED = Cause(
    "staging-failed",
    "the job's inputs could not be staged",
    "Correct the URI, the credentials or the store, as the evidence says. What was already copied is kept.",
)
STORE_UNREADABLE = replace(
    STAGING_FAILED,
    summary="looking for checkpoints before the start failed",
    fix="Correct `checkpoints.to`, `checkpoints.secret` or `resume_from`, as the evidence says.",
)
STORE_UNREACHABLE = replace(
    STAGING_FAILED,
    summary="the store at {name} cannot be reached",
    fix="Check its address. If the namespace restricts egress, ask an admin to let the job's pods reach it, in a "
    "NetworkPolicy or under `egress` in the ConfigMap mpiflow-config. `mpiflow doctor` tries it from a pod.",
    local_fix="Check its address, the network and the proxy variables.",
)
STAGING_QUEUED = replace(
    STAGING_FAILED,
    summary="Kueue did not admit the Job that stages the inputs",
    fix="Ask an admin to give that queue CPU and memory for helpers, or to keep Kueue off this namespace's plain Jobs.",
)
HELPER_IMAGE_FAILED = replace(
    STAGING_FAILED,
    summary="the helper image could not be run",
    fix="Ask an admin to check `helper_image` and `pull_secrets` in the ConfigMap mpiflow-config.",
)
STAGING_KILLED = replace(
    STAGING_FAILED,
    summary="staging was killed before it ended",
    fix="Submit the same key again; what was already copied is kept. If this recurs, find out what kills it.",
    retry=True,
)
STAGING_OOM = replace(
    STAGING_FAILED,
    summary="staging ran out of memory",
    fix="Ask an admin to raise `helper_memory` in the ConfigMap mpiflow-config.",
)
CODE_LOST = replace(
    STAGING_FAILED,
    summary="the uploaded code is missing or damaged",
    fix="Submit the job again from its folder, which sends the code anew. With the same key, this run goes on.",
)
INSTALL_FAILED = replace(STAGING_FAILED, summary="the requirements could not be installed", fix="{advice}")
INSTALL_IMAGE_FAILED = replace(
    INSTALL_FAILED, fix="Check the image that the evidence names, the job's `image` or the site's, and `pull_secrets`."
)
INSTALL_OOM = replace(INSTALL_FAILED, fix="Ask an admin to raise `pip_memory` in the ConfigMap mpiflow-config.")
REFUSED = Cause(
    "refused", "the job was refused", "Change what the evidence names; `mpiflow run --dry-run` shows what is sent."
)
RUNTIME_MISSING = Cause(
    "runtime-missing",
    "Trainer cannot find or use the job's runtime",
    "Set `runtime` to an MPI runtime from `kubectl get clustertrainingruntimes`, or leave it out.",
)
QUEUE_INVALID = Cause(
    "queue-invalid",
    "the job's queue cannot admit it",
    "Set `scheduling.queue` to an active queue from `kubectl get localqueues`, and check that `scheduling.priority` "
    "exists and that Kueue manages TrainJobs in this namespace.",
)
NEVER_ADMITTED = Cause(
    "never-admitted",
    "the job asks for more than its queue can ever give",
    "Lower `workers` or `resources`, choose another `scheduling.queue`, or have an admin cover the resource in the "
    "ClusterQueue. Waiting will not help.",
)
NO_FLAVOR = Cause(
    "never-admitted",
    "no flavor of the job's queue fits its node selector, tolerations or topology",
    "Match `scheduling.node_selector`, `scheduling.tolerations` and `scheduling.topology` to one of the queue's "
    "flavors, or choose another queue. Waiting will not help.",
)
QUEUE_TIMEOUT = Cause(
    "queue-timeout",
    "the job was still queued when its queue_timeout{queue_timeout} ran out",
    "Raise `scheduling.queue_timeout` or `scheduling.priority`, or ask for fewer resources.",
)
DEACTIVATED = Cause(
    "deactivated",
    "Kueue deactivated the job's Workload",
    "Ask the queue's admin why; Kueue does not queue a deactivated Workload again.",
)
POLICY_REFUSED = Cause(
    "pods-refused",
    "the namespace's security policy refused the job's pods",
    "Change what the evidence names (such as `run_as_user`, IPC_LOCK or a host path), or have an admin allow it. For "
    "an MPIJob, `mpiflow convert` gives a job that needs no root.",
)
QUOTA_REFUSED = Cause(
    "pods-refused",
    "the namespace's resource limits refused the job's pods",
    "Fit `workers`, `resources` and `launcher` to `kubectl describe resourcequota,limitrange`, or have those raised.",
)
PODS_REFUSED = Cause("pods-refused", "the cluster refused the job's pods", "Create or change what the evidence names.")
START_TIMEOUT = Cause(
    "start-timeout",
    "the workers did not all start in time",
    "Ask for fewer or smaller workers, check `scheduling.node_selector` and `scheduling.tolerations`, or wait for "
    "other jobs to end by naming a `scheduling.queue` or raising `scheduling.start_timeout`.",
    "Check that this machine is not overloaded, or raise `scheduling.start_timeout`.",
)
NEVER_READY = replace(
    START_TIMEOUT,
    summary="the pods were not ready within the time that Kueue allows",
    fix="Use a smaller image or have it pulled ahead, or ask an admin to raise Kueue's waitForPodsReady.timeout.",
)
IMAGE_PULL = Cause(
    "image-pull",
    "{who} could not pull its image",
    "Check the image's name and tag, add the registry's Secret to `pull_secrets`, or copy the image to a registry "
    "that the nodes can reach.",
)
SECRET_MISSING = Cause(
    "secret-missing",
    "the Secret {name} does not exist",
    "Create it in the job's namespace (`kubectl create secret generic {name} ...`), or take it out of the job.",
)
SECRET_KEY_MISSING = Cause("secret-missing", "a Secret lacks the key {name}", "Add the key to the Secret.")
VOLUME_MISSING = Cause(
    "volume-unavailable",
    "the {what} {name} does not exist",
    "Create it in the job's namespace, or correct `workspace` or `volumes`.",
)
VOLUME_UNAVAILABLE = Cause(
    "volume-unavailable",
    "{who} could not get one of its volumes",
    "Check the claims in `workspace` and `volumes` with `kubectl describe pvc`. One that workers share must be "
    "bound and ReadWriteMany.",
)
FOLDER_NOT_MADE = Cause(
    "volume-unavailable",
    "the kubelet could not make a folder on one of the job's volumes",
    "If the claim is NFS with root_squash, ask an admin to set `root_squash: true` in the ConfigMap mpiflow-config. "
    "On a read-only claim, correct the path.",
)

SETUP_FAILED = Cause(
    "setup-failed",
    "{who} failed in its init container {name}",
    "Check that the image has sh and OpenSSH, and that the pods' user may write to the workspace.",
)

# Launch

SSH_FAILED = Cause(
    "ssh-failed",
    "the launcher could not log in to the workers",
    "Check that the image has OpenSSH's client and server, and that no NetworkPolicy separates the job's pods.",
)
NAME_UNRESOLVED = Cause(
    "ssh-failed",
    "the launcher could not resolve a worker's name",
    "Check the cluster's DNS, and that no NetworkPolicy keeps the job's pods from it.",
    retry=True,
)
SSHD_UNREACHABLE = replace(SSH_FAILED, summary="the launcher could not connect to a worker's sshd", retry=True)
SSHD_BROKEN = Cause(
    "ssh-failed",
    "sshd could not start on a worker",
    "Install openssh-server in the image, and leave the workers' command and port alone in a custom runtime.",
)
KEY_REFUSED = Cause(
    "ssh-failed",
    "the job's SSH key was refused",
    "Remove SSH settings and key mounts that the image or a custom runtime adds; mpiflow brings its own.",
)
NO_USER = Cause(
    "ssh-failed",
    "SSH cannot work as the pods' user",
    "Run as a non-root `run_as_user`, and mount nothing else over /etc/passwd.",
)
MESH_SIDECAR = Cause(
    "mesh-sidecar",
    "the launcher could not reach the workers, whose traffic goes through a service mesh's proxy",
    'Have an admin let these pods opt out of injection (`sidecar.istio.io/inject: "false"`), or use another namespace.',
)
ROOT_REFUSED = Cause(
    "root-refused",
    "mpirun refused to run as root",
    "Set `run_as_user` to a non-root UID, and take any mpirun out of your own scripts.",
    "Take any mpirun out of your own scripts: `command` is what one rank runs.",
)
PROGRAM_MISSING = Cause(
    "program-missing",
    "{who} could not find or run a program",
    "Correct `command`, or add the program to the image or to `code`. The image needs sh, and beside an MPI, OpenSSH.",
    "Correct `command`: the program must be executable, and on PATH or given relative to `code`.",
)
COMMAND_MISSING = PROGRAM_MISSING.with_summary("{who} could not find or run {name}")
SCRIPT_MISSING = Cause(
    "program-missing",
    "{who} could not find {name}",
    "Correct the path in `command`, or add the file to `code` or the image. With `code`, ranks start in that folder.",
    "Correct the path in `command`, or set `code` to the folder that holds the file: ranks start there.",
)
MODULE_MISSING = Cause(
    "module-missing",
    "{who} could not load {name}",
    "Install it in the job's image, or add it to `code`. For a Python package, list it under `requirements`.",
    "Install it in the environment that `command` runs in, or add it to `code` or `requirements`.",
)
TOO_FEW_SLOTS = Cause(
    "too-few-slots",
    "mpirun was asked for more ranks than there are slots",
    "Set the number of ranks with `workers` and `slots_per_worker` alone; take any mpirun out of your own scripts.",
)
NESTED_LAUNCHER = Cause(
    "nested-launcher",
    "the command starts a launcher on every rank, so the training would run several times over",
    "mpiflow cannot translate a launch line inside a script file or a program. Put that line itself in `command`, or "
    "have the script run the program with no launcher. On one worker, `slots_per_worker: 1` leaves it to the script.",
)
WRONG_WORLD_SIZE = Cause(
    "wrong-world-size",
    "the ranks did not run as the {world_size} that the job asks for",
    "Build the program against the MPI whose mpirun is in the image, and remove MPI settings that place ranks from "
    "`env` and the image.",
    "Build the program against the MPI whose mpirun is on PATH, and remove MPI settings that place ranks from `env`.",
)
RDMA_MISSING = Cause(
    "rdma-missing",
    "{who} has no usable RDMA device",
    "Check `rdma.resource`, `rdma.networks` and NCCL_IB_HCA, and that the image has the verbs libraries.",
    "Check NCCL_NET and NCCL_IB_HCA against `ibv_devices`, or take `rdma` out of the job.",
)
PORT_DOWN = Cause(
    "rdma-missing",
    "{who} has an RDMA device whose link is down",
    "Have an admin check that node's cable, switch port and, for InfiniBand, the subnet manager.",
)
NO_TRANSPORT = Cause(
    "rdma-missing",
    "the MPI of {who} found no transport to the other ranks",
    "`rdma` forbids TCP. Check UCX_TLS, UCX_NET_DEVICES and FI_PROVIDER in `rdma.env`, that the image has the device's "
    "verbs provider, and that `rdma.networks` gives the pod an address on the fabric.",
    "Correct or unset UCX_TLS, UCX_NET_DEVICES and FI_PROVIDER.",
)
NO_VERBS = Cause(
    "rdma-missing",
    "the image lacks the RDMA libraries",
    "Install libibverbs and its providers in it (ibverbs-providers and librdmacm1 on Debian, rdma-core on RHEL).",
    "Install libibverbs and its providers, or take `rdma` out of the job.",
)
NO_UCX = Cause(
    "rdma-missing",
    "Open MPI could not start the transport that it was told to use",
    "`rdma` asks for UCX, which needs an Open MPI built with it, libibverbs and a working device. Use such an image, "
    "or keep MPI itself on TCP with `mpirun_flags: --mca pml ob1`.",
    "Correct or unset `--mca pml` and OMPI_MCA_pml; `ompi_info` lists what this Open MPI has.",
)
LOCKED_MEMORY = Cause(
    "locked-memory",
    "{who} may not lock enough memory for RDMA",
    "Have an admin make memlock unlimited in the nodes' container runtime, or ask for IPC_LOCK under `rdma`.",
    "Raise `ulimit -l` in the shell that submits the job.",
)

# While running

_SEE_LOGS = "`mpiflow logs {run}` has the whole output."
EXCEPTION = Cause("application-error", "{who} raised {error}", f"Fix the error in your code or data; {_SEE_LOGS}")
EXITED = EXCEPTION.with_summary("{who} exited with code {code}{error}")
ABORTED = EXCEPTION.with_summary("{who} called MPI_Abort with code {code}{error}")
MPI_ERROR = EXCEPTION.with_summary("{who} failed in {call} with {error}")
VARIABLE_MISSING = Cause(
    "application-error",
    "{who} needs the environment variable {name}, which is not set",
    "Add {name} to `env`, or to a Secret in `secrets`.",
)
CRASHED = Cause(
    "crashed",
    "{who} crashed with {signal}",
    f"Look for a bug in native code, or for libraries built for another MPI, CUDA or CPU; {_SEE_LOGS}",
)
EARLY_EXIT = Cause(
    "early-exit",
    "{who} exited with code 0 but left MPI unfinished",
    "Make every rank call MPI_Init and MPI_Finalize. In Python, leave with sys.exit, not os._exit.",
)
EXITED_BEFORE_PEERS = Cause(
    "early-exit",
    "{who} exited with code 0 while other ranks still needed it",
    "Give every rank the same number of steps, and end the program with a barrier.",
)
KILLED = Cause(
    "killed",
    "{who} was killed by {signal}, with no sign that memory ran out",
    "If it happens again at the same point, memory is the likely cause: raise `resources.memory`.",
    "If it happens again at the same point, memory is the likely cause: look for oom-kill in `dmesg`.",
    retry=True,
)
TERMINATED = Cause(
    "killed",
    "{who} was ended by a {signal} that mpiflow did not send",
    "Find out what sent the signal: a person, a script, or the machine shutting down.",
    retry=True,
)
HOST_OOM = Cause(
    "host-oom",
    "{who} ran out of memory",
    "Raise `resources.memory`{memory}, or use fewer data loader processes. Files in /dev/shm count towards it.",
    "Use fewer ranks, smaller batches or fewer data loader processes, or a machine with more memory.",
)
LAUNCHER_OOM = Cause("host-oom", "the launcher ran out of memory", "Raise `launcher.memory`.")
GPU_OOM = Cause(
    "gpu-oom",
    "{who} ran out of GPU memory",
    "Lower the batch size, turn on activation checkpointing, or shard the model over more GPUs.",
)
SHM_FULL = Cause(
    "shm-full",
    "{who} ran out of shared memory in /dev/shm",
    "Raise `resources.memory`, or use fewer data loader processes. A custom runtime needs a memory-backed /dev/shm.",
    "Enlarge /dev/shm (in Docker, with --shm-size), or use fewer data loader processes.",
)
DISK_FULL = Cause(
    "disk-full",
    "{who} ran out of disk space",
    "Enlarge the volume, free space with `mpiflow prune`, or save fewer checkpoints.",
    "Free space with `mpiflow prune`, save fewer checkpoints, or put `workspace` on a larger disk.",
)
SCRATCH_FULL = Cause(
    "disk-full",
    "{who} was evicted for writing more to its own disk than its limit allows",
    "Write large files, caches included, to $MPIFLOW_OUTPUT or to one of `volumes`.",
)
READ_ONLY = Cause(
    "read-only",
    "{who} tried to write where it may not",
    "Write to $MPIFLOW_OUTPUT, $MPIFLOW_CHECKPOINTS or a temporary folder. Staged code, data and models are read-only.",
)
BAD_CHECKPOINT = Cause(
    "bad-checkpoint",
    "{who} could not load a checkpoint",
    "Load the one in $MPIFLOW_RESUME_FROM rather than the newest folder. If that is the one that failed, set "
    "`resume_from` to the URI of an older one, from `mpiflow checkpoints list`.",
)
FABRIC_FAULT = Cause(
    "fabric-fault",
    "{who} met a fault in the RDMA fabric",
    "If it happens again, have the links between these machines tested, and check NCCL_IB_GID_INDEX and "
    "UCX_IB_GID_INDEX, which are mostly best left unset.",
    retry=True,
    blames_node=True,
)
WRONG_INTERFACE = Cause(
    "wrong-interface",
    "{who} was told to use a network device that it does not have",
    "Set NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME and UCX_NET_DEVICES to names in the pod (eth0, net1), or unset them.",
    "Set NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME and UCX_NET_DEVICES to names from `ip link`, or unset them.",
)
NO_INTERFACE = Cause(
    "wrong-interface",
    "mpirun found no network interface that it may use",
    "Correct or unset the MPI settings that end in _if_include or _if_exclude.",
)
GPU_SHARED = Cause(
    "gpu-shared",
    "{who} has no GPU of its own",
    "Choose each rank's GPU by LOCAL_RANK, and keep `slots_per_worker` at or below the GPUs of one worker.",
)
GPU_DRIVER = Cause(
    "gpu-driver",
    "{who} runs a CUDA build that does not suit its machine's driver or GPU",
    "Use an image whose framework is built for this GPU, and for a CUDA no newer than `nvidia-smi` shows on the node, "
    "or have an admin upgrade the driver.",
    "Install a build of the framework for this GPU, and for a CUDA no newer than `nvidia-smi` shows.",
)
NO_GPU_DRIVER = Cause(
    "gpu-driver",
    "{who} found no GPU driver",
    "Set `resources.gpus`. If it is set, ask an admin whether the runtime needs a runtimeClassName.",
    "Run on a machine where `nvidia-smi` works, or train on the CPU.",
)
NO_COMPILER = Cause(
    "program-missing",
    "{who} needs a compiler and Python's headers, as torch.compile and Triton do",
    "Install g++ and python3-dev in the job's image.",
    "Install g++ and python3-dev.",
)
BAD_GPU = Cause(
    "bad-gpu",
    "{who} has a faulty GPU",
    "Report the node to the cluster's admin, who can check it with `nvidia-smi -q`.",
    "Check the GPU with `nvidia-smi -q`, and leave it out with CUDA_VISIBLE_DEVICES.",
    retry=True,
    blames_node=True,
)
EVICTED = Cause(
    "evicted",
    "{who} was evicted from its node",
    "If the node was short of a resource, raise `resources` to what the job really uses. A drain needs no change.",
    retry=True,
    blames_node=True,
)
PREEMPTED = Cause(
    "preempted",
    "the job was preempted by one of higher priority",
    "Nothing needs to change; raise `scheduling.priority` if it happens too often.",
    retry=True,
)
WORKER_LOST = Cause(
    "worker-lost",
    "{who} was lost",
    "If it happens again, look in `kubectl get events` for what removes the pod or fails its node.",
    "If it happens again, find out what ends the job's processes.",
    retry=True,
    blames_node=True,
)
LAUNCHER_LOST = replace(WORKER_LOST, kind="launcher-lost", summary="the launcher was lost", blames_node=False)
NODE_UNREACHABLE = Cause(
    "node-unreachable",
    "the node of {who} stopped answering",
    "Report the node to the cluster's admin.",
    retry=True,
    blames_node=True,
)
STALL = Cause(
    "stall",
    "no rank printed anything for the stall_timeout{stall_timeout}",
    "Check that every rank makes the same collective calls. If the job is only quiet, raise `stall_timeout`.",
    retry=True,
)
HANG = Cause(
    "hang",
    "{who} hung{place}",
    "Look at that place, and check that every rank makes the same collective calls; `mpiflow logs {run}` has the "
    "stacks. If the job is meant to wait so long, raise `hang_timeout`{hang_timeout} or set it to `off`.",
    retry=True,
)
COLLECTIVE_TIMEOUT = Cause(
    "stall",
    "a collective timed out waiting for {who}",
    "Check that every rank makes the same collective calls, and raise the collective's timeout if one rank has slow "
    "work of its own, such as saving.",
    retry=True,
)
PEER_LOST = Cause(
    "worker-lost",
    "{who} lost its connection to a peer that left no error",
    "If it happens again, check the network between the workers, and that no rank ends before the others.",
    "If it happens again, check that no rank ends before the others.",
    retry=True,
)
TIMEOUT = Cause(
    "timeout", "the job ran past its time limit{timeout}", "Raise `timeout`. A job with none has the site's."
)

# Ended from outside, failed after training, or unknown

CANCELLED = Cause("cancelled", "{message}", "")
ABANDONED = Cause(
    "abandoned",
    "the pipeline step that was waiting for the job went away, and its lease ran out",
    "Find out why the step was stopped, and run it again.",
)
DELETED = Cause(
    "deleted",
    "the job was deleted from outside mpiflow",
    "Find out who or what deleted it. To stop a run on purpose, use `mpiflow cancel`.",
)
COLLECT_FAILED = Cause(
    "collect-failed",
    "training ended, but its results could not be collected",
    "Correct `checkpoints.to`, its credentials or the store, as the evidence says.",
)
UNKNOWN = Cause("unknown", "the cause is unknown", "Read `mpiflow logs {run}`; nothing in it matches a known failure.")

REPORTED = {
    cause.kind: cause
    for cause in (
        *(CANCELLED, ABANDONED, TIMEOUT, STALL, START_TIMEOUT, QUEUE_TIMEOUT, STAGING_FAILED, COLLECT_FAILED),
        *(REFUSED, RUNTIME_MISSING, QUEUE_INVALID, NEVER_ADMITTED, PODS_REFUSED, IMAGE_PULL, VOLUME_UNAVAILABLE),
        *(WORKER_LOST, LAUNCHER_LOST, NODE_UNREACHABLE, EVICTED, PREEMPTED, HOST_OOM, DISK_FULL),
        *(WRONG_WORLD_SIZE, RDMA_MISSING, LOCKED_MEMORY, SSH_FAILED, PROGRAM_MISSING, BAD_CHECKPOINT, UNKNOWN),
        *(HANG, EXITED_BEFORE_PEERS, NESTED_LAUNCHER),
    )
}
"""The kinds that a backend or a wrapper may report by name."""
