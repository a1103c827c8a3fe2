"""The objects of one attempt. The same record, site and base always give the same objects.

The TrainJob's field for patching pods differs between Trainer's releases. So each attempt has its own TrainingRuntime
with the complete pod templates, and its TrainJob only refers to that.
"""

import copy
import math
from collections.abc import Sequence

from mpiflow.backends.kubernetes.api.objects import RUNTIME, TRAIN_JOB, Object
from mpiflow.backends.kubernetes.render import agent, common, network_policies, placement, runtimes
from mpiflow.backends.kubernetes.render.common import LAUNCHER, MAIN, WORKERS, section
from mpiflow.backends.kubernetes.render.pods import Pods
from mpiflow.backends.kubernetes.site import Site, uses_kueue
from mpiflow.backends.kubernetes.user_manifests.render import render_user_manifest
from mpiflow.errors import InvalidJob
from mpiflow.job.patches import apply_patch
from mpiflow.job.sections import Scheduling
from mpiflow.job.user_manifest import PRIORITY_LABEL, QUEUE_LABEL
from mpiflow.model.record import Record

_KUEUE = "kueue.x-k8s.io"
_SCHEDULERS = {"coscheduling": "scheduler-plugins-scheduler", "volcano": "volcano"}


def render_attempt(
    record: Record,
    site: Site,
    base: Object | None,
    *,
    namespace: str,
    openshift: bool = False,
    policies: Sequence[Object] = (),
    controller_image: str | None = None,
) -> list[Object]:
    """The NetworkPolicies, TrainingRuntime and TrainJob, in the order to send.

    `base` defaults to a packaged one, and `policies` are the namespace's NetworkPolicies.
    """
    name, job = record.attempt_name, record.job
    if job.manifest:
        return [render_user_manifest(record, namespace)]
    labels = common.attempt_labels(record)
    base = base or runtimes.packaged_runtime(runtimes.base_runtime_name(job))
    agent_image = site.helper_image or controller_image or agent.CONTROLLER_IMAGE
    runtime_spec = _runtime_spec(record, site, base, labels, openshift, agent_image)
    runtime = common.new_object(RUNTIME, name, namespace, labels, record, spec=runtime_spec)
    spec = {
        "runtimeRef": {"apiGroup": "trainer.kubeflow.org", "kind": "TrainingRuntime", "name": name},
        "trainer": {"numNodes": job.workers, "numProcPerNode": job.slots_per_worker},
    }
    trainjob = common.new_object(TRAIN_JOB, name, namespace, labels | _kueue_labels(job.scheduling), record, spec=spec)
    pods = network_policies.pod_labels(record, runtime)
    return [*network_policies.render_policies(record, site, pods, policies, namespace=namespace), runtime, trainjob]


def _runtime_spec(
    record: Record, site: Site, base: Object, labels: dict[str, str], openshift: bool, agent_image: str
) -> Object:
    spec: Object = copy.deepcopy(base["spec"])
    workers, launcher = (_replicated_job(spec, role, base["metadata"]["name"]) for role in (WORKERS, LAUNCHER))
    spec["mlPolicy"] = runtimes.mpi_policy()
    section(spec, "template")["spec"] = runtimes.job_set([workers, launcher])
    section(spec, "template", "metadata", "labels").update(labels)
    _set_scheduling(spec, record.job.scheduling, _pod(workers), _pod(launcher))

    # A pod group waits for all its members, the launcher among them, so the launcher cannot wait for the workers.
    pods = Pods(record, site, openshift, agent_image, start_together="podGroupPolicy" in spec)
    if not pods.start_together:
        launcher["dependsOn"] = [dict(runtimes.AFTER_THE_WORKERS)]
    pods.fill_worker(_pod(workers))
    pods.fill_launcher(_pod(launcher))
    _patch(_pod(workers), record.job.pod_patch.worker, "worker")
    placement.place(record, _pod(workers), _pod(launcher), beside_workers=not pods.start_together)
    _patch(_pod(launcher), record.job.pod_patch.launcher, "launcher")
    agent.replace_lost_pods(record, workers["template"]["spec"], launcher["template"]["spec"])
    for replicated in (workers, launcher):
        section(replicated, "template", "metadata", "labels").update(labels)
        section(_pod(replicated), "metadata", "labels").update(labels)
        if record.attempt.timeout is not None:
            # The launcher enforces the timeout. This is a backstop in case it hangs, with slack for a slow start.
            slack = site.launcher_timeout + record.job.scheduling.start_timeout + record.job.grace_period
            deadline = math.ceil(record.attempt.timeout + slack.total_seconds())
            # A Job's deadline would count a pod group's time in its scheduler's queue, and a pod's does not.
            limited = _pod(replicated) if pods.start_together else replicated["template"]
            limited["spec"]["activeDeadlineSeconds"] = deadline
    launcher["template"]["metadata"]["labels"][runtimes.ANCESTOR_LABEL] = "trainer"
    return spec


def _replicated_job(spec: Object, role: str, base_name: str) -> Object:
    """The base's pod template for a role, without its Job's policies: mpiflow decides on restarts."""
    jobs = section(spec, "template", "spec").get("replicatedJobs", ())
    found: Object = next((job for job in jobs if job["name"] == role), {})
    pod = section(found, "template", "spec", "template")
    if all(container["name"] != MAIN for container in section(pod, "spec").get("containers", ())):
        raise InvalidJob(
            f"The runtime {base_name} is not an MPI runtime: it has no replicated job {role} with a container {MAIN}. "
            f"Set runtime to another one, or leave it out."
        )
    metadata = section(found, "template", "metadata")
    metadata.get("labels", {}).pop(runtimes.ANCESTOR_LABEL, None)
    return {"name": role, "template": {"metadata": metadata, "spec": {"backoffLimit": 0, "template": pod}}}


def _pod(replicated_job: Object) -> Object:
    return section(replicated_job, "template", "spec", "template")


def _patch(template: Object, patch: Object, role: str) -> None:
    template.update(apply_patch(template, patch))
    for container in (*template["spec"].get("initContainers", ()), *template["spec"]["containers"]):
        if not container.get("image"):
            raise InvalidJob(
                f"pod_patch.{role}: The pod has no container named {container['name']}. Name the main one {MAIN}, or "
                "give the new one an image."
            )


def _kueue_labels(scheduling: Scheduling) -> dict[str, str]:
    if not uses_kueue(scheduling):
        return {}
    labels = {QUEUE_LABEL: scheduling.queue, PRIORITY_LABEL: scheduling.priority}
    return {key: value for key, value in labels.items() if value}


def _set_scheduling(spec: Object, scheduling: Scheduling, worker: Object, launcher: Object) -> None:
    if topology := scheduling.topology:
        annotations = section(worker, "metadata", "annotations")
        for kind in ("required", "preferred", "unconstrained"):
            annotations.pop(f"{_KUEUE}/podset-{kind}-topology", None)
        kind = "required" if topology.required else "preferred"
        annotations[f"{_KUEUE}/podset-{kind}-topology"] = topology.required or topology.preferred
    if uses_kueue(scheduling):
        return
    if scheduling.gang == "coscheduling":
        seconds = math.ceil(scheduling.start_timeout.total_seconds())
        spec["podGroupPolicy"] = {"coscheduling": {"scheduleTimeoutSeconds": seconds}}
    elif scheduling.gang == "volcano":
        spec["podGroupPolicy"] = {"volcano": section(spec, "podGroupPolicy").get("volcano", {})}
        if scheduling.queue:
            section(spec, "template", "metadata", "annotations")["scheduling.volcano.sh/queue-name"] = scheduling.queue
    for pod in (worker["spec"], launcher["spec"]):
        if scheduling.gang:
            pod.setdefault("schedulerName", _SCHEDULERS[scheduling.gang])
        if scheduling.priority:
            pod["priorityClassName"] = scheduling.priority
