"""Gives a worker's pod SageMaker's /opt/ml and its names for the hosts."""

import copy
from pathlib import PurePosixPath

from mpiflow.backends.kubernetes.api.objects import Object
from mpiflow.backends.kubernetes.render import common
from mpiflow.backends.kubernetes.render.runtimes import POD_FOLDER
from mpiflow.job.sagemaker import BASE, SageMaker
from mpiflow.model.record import Record
from mpiflow_initializers import workspace as layout

_VOLUME = {"name": "mpiflow-sagemaker", "emptyDir": {}}
_WHILE_COPYING = "/mpiflow-sagemaker"
_ALIASES = f"{POD_FOLDER}/host-aliases"


def add_folder(pod: Object, main: Object, record: Record, settings: SageMaker) -> None:
    """`main` must have its workspace, its inputs and its init containers by now."""
    earlier = {container["name"]: container for container in pod["initContainers"]}
    # The volume hides the image's own /opt/ml, which may hold its code. `$domain` is from prepare.sh.
    prepare, workers = earlier[common.PREPARE], f"{record.attempt_name}-{common.WORKERS}-0"
    common.mount(pod, prepare, _VOLUME, _WHILE_COPYING)
    prepare["command"][2] += common.literal(
        f"if [ -d {BASE} ]; then\n"
        f"  cp -RP {BASE}/. {_WHILE_COPYING} || echo Some of {BASE} cannot be read by this user.\n"
        f"  chmod -R u+w {_WHILE_COPYING}/* 2>/dev/null || :\n"
        "fi\n"
        f'i=0; while [ $i -lt {record.job.workers} ]; do echo "algo-$((i + 1)) {workers}-$i.$domain"; i=$((i + 1)); '
        f"done > {_ALIASES}\n"
    )
    common.put(main, "env", common.variables({"HOSTALIASES": _ALIASES}))
    common.mount(pod, main, _VOLUME, BASE)

    mounts = [
        item
        for item in main["volumeMounts"]
        if item["mountPath"] in (BASE, POD_FOLDER) or _is_in(item["mountPath"], common.RANKS_WORKSPACE)
    ]
    container = {
        "name": common.SAGEMAKER,
        "image": earlier[common.AGENT]["image"],
        "command": ["python", "-m", "mpiflow.launch.sagemaker", POD_FOLDER],
        "env": [item for item in main["env"] if item["name"].startswith("MPIFLOW_")],
        "volumeMounts": mounts,
        **({"resources": prepare["resources"]} if "resources" in prepare else {}),
    }
    common.put(pod, "initContainers", [common.lock_down(copy.deepcopy(container))])

    if not _is_in(settings.checkpoint_path, BASE):
        run = str(common.RANKS_WORKSPACE / layout.RUNS / record.id)
        mount = next(item for item in main["volumeMounts"] if item["mountPath"] == run)
        sub_path = f"{mount['subPath']}/{layout.checkpoints(record.id).name}"
        moved = mount | {"mountPath": settings.checkpoint_path, "subPath": sub_path}
        common.put(main, "volumeMounts", [moved], by="mountPath")


def _is_in(path: str, folder: str | PurePosixPath) -> bool:
    return PurePosixPath(path).is_relative_to(folder)
