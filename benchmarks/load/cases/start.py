"""From submit until 8 real ranks run. Each rank prints the time, on the same machine's clock."""

import re
import statistics
import time
from contextlib import suppress

import by_hand
from bare_api import PODS, TRAIN_JOBS, BareApi
from set_up import fresh_space, leading_controller, remove_pods, settle
from tables import row, table, verdict

from support.cluster_runs import shell_job
from support.waiting import until

SCRIPT = "echo started-at $(date +%s.%N)"
RANKS = 8


def measure(cluster, options):
    times = {"mpiflow": [], "by hand": []}
    with fresh_space(cluster) as space, leading_controller(space):
        api = BareApi(space.kubeconfig, space.namespace)
        for turn in range(options.repeat):
            for way in sorted(times, reverse=turn % 2 == 1):
                client, began, run = space.client(), time.time(), None
                if way == "mpiflow":
                    run = client.submit(shell_job(space, "eight", SCRIPT, workers=RANKS))
                else:
                    api.call("POST", TRAIN_JOBS, by_hand.train_job(f"hand-{turn}", RANKS, space.queue, SCRIPT))
                times[way].append(until(lambda: _last_start(api), "the ranks", 300) - began)
                if run:
                    run.wait()
                remove_pods(space)
                settle()
    ours, theirs = (statistics.median(times[way]) for way in times)
    caption = f"Seconds from submit until all {RANKS} ranks run, median of {options.repeat}:"
    table(caption, "mpiflow", "By hand", "Target")
    row(f"{ours:.1f}", f"{theirs:.1f}", verdict(ours < 30 and ours <= theirs, "Under 30, and no slower"))


def _last_start(api):
    time.sleep(1)
    for pod in api.call("GET", PODS, labelSelector="jobset.sigs.k8s.io/replicatedjob-name=launcher")["items"]:
        with suppress(RuntimeError):  # Its container has not started.
            log = api.open("GET", f"{PODS}/{pod['metadata']['name']}/log", container="node").data.decode()
            found = re.findall(r"started-at (\d+\.\d+)", log)
            return len(found) == RANKS and max(map(float, found))
    return None
