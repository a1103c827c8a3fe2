"""Listing many finished runs, in Python and as a whole command."""

import json
import statistics
import time

from bare_api import RUNS, BareApi
from finished_runs import copy_run, real_run
from set_up import leading_controller, settle
from tables import row, table, verdict

from support.cluster_runs import NO_WORKSPACE, mpiflow


def measure(cluster, options):
    original, space = real_run(cluster), cluster.new_space(config=NO_WORKSPACE)
    copy_run(original, space, range(options.runs))
    peers = {
        "A bare list, parsed as JSON": lambda: BareApi(space.kubeconfig, space.namespace).list(RUNS),
        "`kubectl get trainingruns`": lambda: space.kubectl("get", "trainingruns").splitlines()[1:],
    }
    ways = peers | {
        "`Client.list()`": lambda: space.client().list(),
        "`mpiflow list`": lambda: mpiflow(space, "list").stdout.splitlines()[1:],
    }
    times = {name: [] for name in ways}
    with leading_controller(space):
        settle()
        for _ in range(options.repeat):
            for name, list_runs in ways.items():
                began = time.perf_counter()
                assert len(list_runs()) == options.runs, name
                times[name].append(time.perf_counter() - began)
    size = len(json.dumps(original, separators=(",", ":"))) / 1024
    caption = f"Seconds to list {options.runs:,} runs of {size:.1f} KiB, median of {options.repeat}:"
    table(caption, "Client", "Seconds", "Target")
    for name, each in times.items():
        seconds = statistics.median(each)
        row(name, f"{seconds:.2f}", "" if name in peers else verdict(seconds < 2, "2"))
