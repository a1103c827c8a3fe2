"""An MPIJob and a TrainJob as their users write them."""

import shlex

SSHD = "ssh-keygen -A && mkdir -p /run/sshd && { /usr/sbin/sshd -De -o StrictModes=no & trap exit TERM; wait; }"
SSH_OPTIONS = "-o StrictHostKeyChecking=no -o ConnectionAttempts=60"
UNTIL_NAMES_RESOLVE = (
    "for host in $(cut -d ' ' -f 1 /etc/mpi/hostfile); do until getent hosts $host > /dev/null; do sleep 1; done; done"
)
ALL_REDUCE = """
import socket
from mpi4py import MPI
print(f"{MPI.COMM_WORLD.allreduce(1)} ranks, one on {socket.gethostname()}\\n", end="", flush=True)
MPI.COMM_WORLD.barrier()
if MPI.COMM_WORLD.rank == 0:
    print('{"loss": 0.25}')
"""


def mpi_job(image, program, *flags, name="pi", workers=2, **spec):
    """It runs as root, as most do."""

    def replicas(count, container, command):
        pod = {
            "securityContext": {"runAsUser": 0},
            "containers": [{"name": container, "image": image, "command": command}],
        }
        return {"replicas": count, "template": {"spec": pod}}

    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-mca", "plm_rsh_args", SSH_OPTIONS, *flags]
    launch = shlex.join([*mpirun, "/opt/venv/bin/python", "-m", "mpi4py", "-c", program])
    roles = {
        "Launcher": replicas(1, "start", ["sh", "-c", f"{UNTIL_NAMES_RESOLVE}; exec {launch}"]),
        "Worker": replicas(workers, "serve", ["sh", "-c", SSHD]),
    }
    kind = {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob"}
    return kind | {"metadata": {"name": name}, "spec": {"slotsPerWorker": 1, "mpiReplicaSpecs": roles, **spec}}


def train_job(program, name="hello", queue=None, workers=2):
    metadata = {"generateName": f"{name}-", "labels": {"kueue.x-k8s.io/queue-name": queue} if queue else {}}
    trainer = {"numNodes": workers, "args": ["python", "-m", "mpi4py", "-c", program]}
    kind = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob"}
    return kind | {"metadata": metadata, "spec": {"runtimeRef": {"name": "mpiflow-cpu"}, "trainer": trainer}}
