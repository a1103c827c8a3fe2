"""Jobs for the test cluster, and ways to look at what became of them."""

import functools
import os
import subprocess
import sys

import pytest

from cluster.harness.spaces import SPACES
from mpiflow import JobFailed, MPIJob
from mpiflow.demo import write_demo
from support.waiting import until

PATIENCE = 420
FOR_EVER = "echo ready; while :; do sleep 1; done"
NO_WORKSPACE = {"workspace": ""}
"""Site settings for a space whose jobs need no staging or collecting, which makes them much cheaper."""
NO_HELPERS = NO_WORKSPACE | {"helper_image": ""}
"""The same with no helper image either, which the clusters of older releases do not load."""
NO_NODE = {"node_selector": {"pool": "none"}}
"""Scheduling for a job whose pods need never start."""

_KINDS = (
    "trainingruns,trainingrunlogs,trainjobs,mpijobs,trainingruntimes,jobsets,workloads,jobs,pods,services,secrets,"
    "networkpolicies,configmaps,podgroups"
)


def shell_job(space, name, script, **fields):
    fields = {"image": space.image, "command": ["sh", "-c", script], "grace_period": "5s", **fields}
    return MPIJob.from_dict({"name": name, **fields})


def demo_job(space, folder, prefix):
    """The demo's training, with its inputs in the space's bucket under `prefix`, and its checkpoints going there."""
    job = MPIJob.from_file(write_demo(folder))
    places = {"checkpoints": {"to": f"s3://{space.bucket}/{prefix}/results", "secret": space.secret}}
    for name in ("code", "dataset", "model"):
        for file in filter(lambda path: path.is_file(), (folder / name).rglob("*")):
            space.s3.upload_file(str(file), space.bucket, f"{prefix}/{file.relative_to(folder)}")
        places[name] = {"uri": f"s3://{space.bucket}/{prefix}/{name}/", "secret": space.secret}
    return job.merged({**places, "image": space.image, "workers": 2, "slots_per_worker": 1})


def start_mpiflow(space, *arguments, kubeconfig=None, **options):
    command = [sys.executable, "-m", "mpiflow", *map(str, arguments), "-n", space.namespace]
    return subprocess.Popen(
        command, env={**os.environ, "KUBECONFIG": str(kubeconfig or space.kubeconfig)}, text=True, **options
    )


def mpiflow(space, *arguments, code=0, kubeconfig=None):
    process = start_mpiflow(space, *arguments, kubeconfig=kubeconfig, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        stdout, stderr = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert process.returncode == code, stdout + stderr
    return subprocess.CompletedProcess(process.args, code, stdout, stderr)


def as_viewer(run):
    """The same run through an account that may only read, and so cannot help it along."""
    return SPACES[run.record().context["namespace"]].viewer().get(run.id)


def watch_until(run, condition, what):
    """Watches a live run, as a viewer, until its status meets the condition."""
    watched = as_viewer(run)

    def met():
        status = watched.status()
        assert condition(status) or not status.phase.final, f"Ended before {what}: {status.diagnosis}"
        return condition(status) and status

    with watched._backend.hold(run.id):
        return until(met, what, PATIENCE)


def watch_until_printed(run, text, times=1):
    watched = as_viewer(run)
    return watch_until(
        run, lambda _: sum(text in line.text for line in watched.logs()) >= times, f"{text!r} in the log"
    )


def success_of(run):
    return as_viewer(run).wait(timeout=PATIENCE)


def failure_of(run):
    with pytest.raises(JobFailed) as raised:
        as_viewer(run).wait(timeout=PATIENCE)
    return raised.value.diagnosis


def pods_of(space, run, role=None):
    selector = f"mpiflow.dev/run={run.id}" + (f",jobset.sigs.k8s.io/replicatedjob-name={role}" if role else "")
    return space.get("pods", selector=selector)


def live_pods(space, run):
    """A pod's phase trails the end of its containers."""

    def ended(status):
        states = [container["state"] for container in status.get("containerStatuses", ())]
        return status["phase"] in ("Succeeded", "Failed") or (states and all("terminated" in state for state in states))

    return [pod for pod in pods_of(space, run) if not ended(pod["status"])]


def assert_pods_have_ended_and_go(space, run):
    """A run may end a moment before the kubelet has removed the objects of its dead pods."""
    assert live_pods(space, run) == []
    until(lambda: not pods_of(space, run), "the pods to go")


@functools.cache
def _served_kinds(cluster):
    served = {name.partition(".")[0] for name in cluster.kubectl("api-resources", "--output=name").split()}
    return ",".join(kind for kind in _KINDS.split(",") if kind in served)


def objects_of(space, run_id):
    """Everything in the namespace that bears the run's name, as KIND/NAME."""
    names = (f"{item['kind']}/{item['metadata']['name']}" for item in space.get(_served_kinds(space.cluster)))
    return sorted(name for name in names if run_id in name)
