"""Many finished runs, as copies of one that really ran."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from bare_api import RUNS, BareApi
from set_up import PATIENCE, leading_controller

from support.cluster_runs import demo_job
from support.waiting import until


@cache
def real_run(cluster):
    """The TrainingRun of the demo's training: two workers, three inputs from S3, metrics, checkpoints and a model."""
    space = cluster.new_space()
    with leading_controller(space), tempfile.TemporaryDirectory() as folder:
        run = space.client().submit(demo_job(space, Path(folder, "demo"), "demo"))
        run.wait(timeout=PATIENCE)
        until(lambda: space.get("trainingrun", run.id)["status"].get("settled"), "the run to settle")
    return space.get("trainingrun", run.id)


def copy_run(original, space, numbers):
    """Writes as the controller's account. No controller may serve the namespace, or it would start the copies."""
    api, about = BareApi(space.cluster.controller.kubeconfig, space.namespace), original["metadata"]
    template = json.dumps(original | {"metadata": {key: about[key] for key in ("name", "labels", "annotations")}})
    template = template.replace(about["namespace"], space.namespace)

    def write(number):
        name = f"{about['name'][:-8]}{number:08}"
        copy = json.loads(template.replace(about["name"], name))
        status = copy.pop("status")
        api.open("PUT", f"{RUNS}/{name}/status", api.call("POST", RUNS, copy) | {"status": status}).read()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, numbers))
