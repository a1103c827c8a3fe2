"""What the agent needs in a pod and of its Job: its files, its recovery sidecar, and replacing a lost pod."""

import json
from dataclasses import asdict, replace

from mpiflow.agent.pod import layout
from mpiflow.backends.kubernetes.api.objects import Object
from mpiflow.backends.kubernetes.render import common
from mpiflow.backends.kubernetes.render.task_job import task_container
from mpiflow.backends.kubernetes.site import Site
from mpiflow.model.record import Record
from mpiflow_initializers.tasks.spec import Task

CONTROLLER_IMAGE = "mpiflow-kfp:0.2.0"
"""It has the agent too, for a namespace with no helper image. Only the controller knows its real name."""
_IN_OUR_IMAGES = "/opt/mpiflow-agent"


def command(role: str) -> list[str]:
    return ["/bin/sh", "-c", f". {layout.FOLDER}/env.sh && exec {layout.BUNDLE}/agent {role}"]


def copier(pod: Object, main: Object, image: str) -> Object:
    """The init container that copies the agent from our image to where `main` finds it."""
    too_old = "echo This image has no agent. Name the helper image of this release as helper_image.; exit 1"
    script = f"[ -d {_IN_OUR_IMAGES} ] || {{ {too_old}; }}; exec cp -R {_IN_OUR_IMAGES}/. {layout.BUNDLE}"
    container = {"name": common.AGENT, "image": image, "command": ["/bin/sh", "-c", script]}
    volume = {"name": "mpiflow-agent", "emptyDir": {}}
    common.mount(pod, container, volume, str(layout.BUNDLE))
    common.mount(pod, main, volume, str(layout.BUNDLE), read_only=True)
    return common.lock_down(container)


def recovery_sidecar(record: Record, site: Site, pod: Object, image: str) -> Object:
    """It alone gets the store's Secret, with which it repairs a save that a fault has torn."""

    def serve(task: Task | None) -> Object:
        text = common.literal(json.dumps(asdict(task))) if task else ""
        return {"command": ["python", "-m", "mpiflow.backends.recovery", text, str(layout.RECOVERY_SOCKET)]}

    job = record.job
    if job.workspace:
        task = Task("resume", record.id, record.attempt.number, record.incarnation, world_size=job.world_size)
        if (store := job.checkpoints).to and not store.to.startswith("pvc://"):
            task = replace(task, to=store.to, secret=job.store_secret)
        container = task_container(common.RECOVERY, task, job.workspace, site, pod, sub_paths=True, command=serve)
    else:
        container = common.lock_down({"name": common.RECOVERY, "image": image, **serve(None)})
    common.mount(pod, container, common.AGENT_FILES, str(layout.FOLDER))
    return container | {"restartPolicy": "Always"}


def replace_lost_pods(record: Record, workers: Object, launcher: Object) -> None:
    """Let the two Jobs replace a pod, so that the TrainJob lives on and keeps its quota and its other nodes.

    The workers have no pod failure policy: with one, a Job would wait for ever for a pod on a lost node to end.
    """
    if (left := record.job.max_restarts - record.restarts) <= 0:
        return
    left = min(left, 1_000_000)
    del workers["backoffLimit"]
    workers.update(completionMode="Indexed", backoffLimitPerIndex=left, maxFailedIndexes=0)
    disrupted = {"action": "Count", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    its_verdict = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [137, layout.REPLACE_ME]}}
    launcher.update(backoffLimit=left, podFailurePolicy={"rules": [disrupted, its_verdict]})
