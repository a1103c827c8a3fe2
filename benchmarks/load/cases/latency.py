"""How soon a launcher's end reaches a waiter, among many live runs, and what following them all costs it."""

import json
import statistics
import subprocess
import threading
import time
from contextlib import ExitStack

import psutil
from bare_api import PODS, TRAIN_JOBS, BareApi, run_of
from set_up import PATIENCE, fresh_space, leading_controller, script, settle, standing_in, start_runs
from stand_in import pod_status
from tables import percentile, row, table, verdict

from mpiflow import Phase
from support.waiting import until

LAUNCHERS = "jobset.sigs.k8s.io/replicatedjob-name=launcher"


def measure(cluster, options):
    with fresh_space(cluster) as space, leading_controller(space), ExitStack() as stack:
        names, changes = start_runs(space, standing_in(space, "many"), options.jobs), []
        waiter = script("one_loop.py", space.kubeconfig, space.namespace, *names, stdout=subprocess.PIPE)
        stack.callback(waiter.kill)
        reader = threading.Thread(target=lambda: changes.extend(map(json.loads, waiter.stdout)))
        reader.start()
        until(lambda: len({change["run"] for change in changes}) == len(names), "the waiter", PATIENCE)
        api = BareApi(cluster.admin_kubeconfig, space.namespace)
        pods = stack.enter_context(api.first_seen(PODS, _ended_pod, labelSelector=LAUNCHERS))
        train_jobs = stack.enter_context(api.first_seen(TRAIN_JOBS, _complete_train_job))
        launchers, ended = space.get("pods", selector=LAUNCHERS)[: options.ends], {}
        settle()
        quiet_cpu = psutil.Process(waiter.pid).cpu_percent(5)
        for pod in launchers:
            ended[run_of(pod)] = time.time()
            api.call("PATCH", f"{PODS}/{pod['metadata']['name']}/status", pod_status(pod, ended=True))
            time.sleep(1)
        until(lambda: ended.keys() <= _results(changes).keys() & train_jobs.keys(), "the results", PATIENCE)
        waiter.terminate()
        reader.join()
    *changes, totals = changes
    shown = {run: min(c["time"] for c in changes if c["run"] == run and c["time"] > at) for run, at in ended.items()}
    caption = f"Seconds from a launcher's end, for {len(ended)} of {len(names)} live runs:"
    table(caption, "Until", "Median", "p95", "Target")
    for what, times, target in (
        ("A bare watch shows the pod's end", pods, None),
        ("The waiter shows the change", shown, 0.8),
        ("A bare watch shows the TrainJob as complete", train_jobs, None),
        ("The waiter has the result, and the workers are gone", _results(changes), None),
    ):
        delays = [times[run] - at for run, at in ended.items()]
        p95 = percentile(delays, 0.95)
        row(what, f"{statistics.median(delays):.2f}", f"{p95:.2f}", verdict(p95 <= target, target) if target else "")
    block, memory = totals["longest_block"] * 1000, totals["peak_mib"]
    table(f"The waiter, one event loop that follows all {len(names)}:", "Figure", "Measured", "Target")
    row("Peak memory", f"{memory:.0f} MiB", verdict(memory < 500, "500 MiB"))
    row("Longest block of the loop", f"{block:.0f} ms", verdict(block < 100, "100 ms"))
    row("CPU while all are quiet", f"{quiet_cpu:.0f}% of a core", "")


def _results(changes):
    return {change["run"]: change["time"] for change in changes if change["phase"] == Phase.SUCCEEDED}


def _ended_pod(pod):
    return pod["status"]["phase"] == "Succeeded" and run_of(pod)


def _complete_train_job(item):
    conditions = item.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == ("Complete", "True") for each in conditions) and run_of(item)
