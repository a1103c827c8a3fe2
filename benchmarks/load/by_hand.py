"""The peer: a TrainJob written by hand, on a runtime in the shape of Trainer's own MPI runtimes.

After any fault, JobSet's failure policy makes all of its pods again.
"""

import copy

API = "trainer.kubeflow.org/v1alpha1"
RUNTIME = "by-hand"

# Trainer's images bring their SSH settings and their user. The test image does not, so these pods run as root.
_SSHD = "mkdir -p /run/sshd; /usr/sbin/sshd -De -p 2222 -h /tmp/key -o StrictModes=no & trap exit TERM; wait"
_KEY = "install -m 600 /root/.ssh/id_rsa /tmp/key"
_SSH = "ssh -p 2222 -i /tmp/key -o IdentitiesOnly=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"


def runtime(image, placement=None, gpus=0):
    def replicated(name, container, **more):
        pod = {"securityContext": {"runAsUser": 0}, "containers": [{"name": "node", "image": image, **container}]}
        pod |= (
            {"nodeSelector": placement["node_selector"], "tolerations": placement["tolerations"]} if placement else {}
        )
        job = {"backoffLimit": 0, "template": {"spec": copy.deepcopy(pod) | {"restartPolicy": "Never"}}}
        return {"name": name, "template": {"spec": job}, **more}

    probe = {"tcpSocket": {"port": 2222}, "initialDelaySeconds": 5}
    resources = {"resources": {"limits": {"nvidia.com/gpu": gpus}}} if gpus else {}
    workers = replicated("node", {"command": ["sh", "-c", f"{_KEY}; {_SSHD}"], "readinessProbe": probe, **resources})
    launcher = replicated("launcher", {}, dependsOn=[{"name": "node", "status": "Ready"}])
    launcher["template"]["metadata"] = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    job_set = {
        "network": {"publishNotReadyAddresses": True},
        "successPolicy": {"operator": "All", "targetReplicatedJobs": ["launcher"]},
        "failurePolicy": {"maxRestarts": 100},
        "replicatedJobs": [workers, launcher],
    }
    mpi = {"numProcPerNode": 1, "mpiImplementation": "OpenMPI", "sshAuthMountPath": "/root/.ssh"}
    return {
        "apiVersion": API,
        "kind": "TrainingRuntime",
        "metadata": {"name": RUNTIME, "labels": {"trainer.kubeflow.org/framework": "deepspeed"}},
        "spec": {"mlPolicy": {"numNodes": 1, "mpi": mpi}, "template": {"spec": job_set}},
    }


def train_job(name, workers, queue, script="true"):
    flags = f'--allow-run-as-root --bind-to none -mca plm_rsh_no_tree_spawn 1 -mca plm_rsh_agent "{_SSH}"'
    trainer = {
        "numNodes": workers,
        "numProcPerNode": 1,
        "command": ["sh", "-c", f'{_KEY}; exec mpirun {flags} sh -c "$0"', script],
    }
    return {
        "apiVersion": API,
        "kind": "TrainJob",
        "metadata": {"name": name, "labels": {"kueue.x-k8s.io/queue-name": queue}},
        "spec": {"runtimeRef": {"kind": "TrainingRuntime", "name": RUNTIME}, "trainer": trainer},
    }
