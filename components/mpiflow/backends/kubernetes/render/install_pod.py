"""The pod of an `install` task. It has the training image, since what must be installed depends on that."""

import json
import shlex
from dataclasses import asdict, replace

from mpiflow.backends.kubernetes.api.objects import Object, dig
from mpiflow.backends.kubernetes.render import common
from mpiflow.backends.kubernetes.site import Site
from mpiflow.job import MPIJob
from mpiflow.launch.command import plain_env
from mpiflow_initializers.mirrors.config import Mirrors
from mpiflow_initializers.tasks.spec import Task

_SCRIPTS = "/mpiflow/installer"
_COPY = (
    "import os, shutil, pip, mpiflow_initializers.packages as ours\n"
    f"for name in ('install.py', 'sitecustomize.py'): shutil.copy(os.path.join(ours.__path__[0], name), '{_SCRIPTS}')\n"
    f"shutil.copytree(pip.__path__[0], '{_SCRIPTS}/spare/pip', ignore=shutil.ignore_patterns('__pycache__'))"
)
_NO_PYTHON = {
    "value": {},
    "error": "The image has no Python 3.8 or later with venv on its PATH.\nUse an image that has one.",
    "bad_input": True,
}
_RUN = f"""for python in "$1" python python3; do
  if "$python" -c 'import venv, importlib.metadata' 2>/dev/null; then
    shift; exec "$python" -B {_SCRIPTS}/install.py "$(printf %s "$@")" /dev/termination-log
  fi
done
printf %s {shlex.quote(json.dumps(_NO_PYTHON))} >/dev/termination-log; exit 2"""


def with_site(task: Task, site: Site, job: MPIJob) -> Task:
    """The task, with where its packages come from."""
    has_index = site.pip_index or "PIP_INDEX_URL" in job.env
    offline = not has_index and site.mirrors and Mirrors.from_text(site.mirrors, "the mirrors file").offline
    settings = {"image": job.image, "index": site.pip_index, "proxy": site.pip_proxy, "offline": bool(offline)}
    return replace(task, arguments=task.arguments | settings, secret=site.pip_secret if site.pip_index else None)


def command(task: Task) -> Object:
    arguments = [common.literal(task.arguments["python"]), *common.pieces(json.dumps(asdict(task)))]
    return {"command": ["/bin/sh", "-c", common.literal(_RUN), "install"], "args": arguments}


def fill(pod: Object, container: Object, site: Site, job: MPIJob) -> None:
    """Turns a helper's pod into this one. It runs where a worker could, whose processor the wheels must suit."""
    size = {"requests": {"cpu": site.helper_cpu, "memory": site.pip_memory}, "limits": {"memory": site.pip_memory}}
    copier = {"name": "installer", "image": container["image"], "command": ["python", "-c", _COPY], "resources": size}
    for each in (copier, container):
        common.mount(pod, each, {"name": "mpiflow-installer", "emptyDir": {}}, _SCRIPTS)
    pod["initContainers"] = [common.lock_down(copier)]
    container.update(image=job.image, resources=size)
    for patch in dig(job.pod_patch.worker, "spec", "containers") or ():
        if patch["name"] == common.MAIN and patch.get("imagePullPolicy"):  # So that a tag means what the workers get.
            container["imagePullPolicy"] = patch["imagePullPolicy"]
    common.put(container, "env", common.variables(plain_env(job) | {"NVIDIA_VISIBLE_DEVICES": "void"}))
    if job.secrets:
        container["envFrom"] = [{"secretRef": {"name": name}} for name in job.secrets]
    if job.scheduling.node_selector:
        pod["nodeSelector"] = dict(job.scheduling.node_selector)
    if job.resources.gpus:
        common.tolerate(pod, [common.gpu_toleration(job.resources.gpu_resource)])
