"""Load on the test cluster's API server and controllers. Prints Markdown. See docs/benchmarks.md."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent), str(HERE.parents[1] / "tests")]

import by_hand  # noqa: E402
import psutil  # noqa: E402
from kubernetes import client as kube  # noqa: E402
from kubernetes import config  # noqa: E402
from stand_in import LAUNCHER_TOO, PLACEMENT, pod_status, stand_in_node  # noqa: E402
from tables import machine, percentile, row, table, verdict  # noqa: E402

from cluster.harness.ranks import once_trainer_sees_the_runtime  # noqa: E402
from cluster.harness.spaces import Cluster  # noqa: E402
from mpiflow import Phase  # noqa: E402
from support.api_proxy import ApiProxy  # noqa: E402
from support.cluster_runs import NO_WORKSPACE, drive_until, shell_job  # noqa: E402
from support.waiting import until  # noqa: E402

SDK = HERE.parents[1] / ".venvs/sdk/bin/python"
TRAIN_JOBS = ("trainer.kubeflow.org", "v1alpha1")


@contextmanager
def fresh_space(cluster, placement=None):
    """A namespace with the hand-written runtime. The next case starts only when it is gone and the machine is idle."""
    space = cluster.new_space(config=NO_WORKSPACE)
    space.enforce("baseline")
    space.apply(by_hand.runtime(space.image, placement))
    trial = json.dumps(by_hand.train_job("trial", 1, space.queue))
    once_trainer_sees_the_runtime(lambda: space.kubectl("create", "--dry-run=server", "-f", "-", input=trial))
    settle()
    try:
        yield space
    finally:
        space.kubectl("delete", "trainjobs", "--all", "--wait=false")
        until(lambda: time.sleep(2) or not space.get("pods"), "the pods to go", 900)


def settle():
    deadline = time.monotonic() + 180
    while psutil.cpu_percent(2) > 30 and time.monotonic() < deadline:
        pass


def api_of(kubeconfig):
    settings = kube.Configuration()
    settings.connection_pool_maxsize = 100
    config.load_kube_config(str(kubeconfig), client_configuration=settings)
    return kube.ApiClient(settings)


def standing_in(space, name, workers=1):
    return shell_job(space, name, "true", workers=workers, scheduling=PLACEMENT, pod_patch=LAUNCHER_TOO)


def all_at_once(count, action):
    """Each call's result, and its seconds from the common start."""
    start = threading.Barrier(count)

    def timed(number):
        start.wait()
        return action(number), time.perf_counter() - began

    with ThreadPoolExecutor(count) as pool:
        began = time.perf_counter()
        return zip(*pool.map(timed, range(count)), strict=True)


def submit(cluster, options):
    table(f"{options.jobs} jobs submitted at once, seconds each:", "Client", "Median", "p99", "Target")
    with fresh_space(cluster, PLACEMENT) as space:
        api = kube.CustomObjectsApi(api_of(space.kubeconfig))
        bodies = [by_hand.train_job(f"bare-{number}", 1, space.queue) for number in range(options.jobs)]
        _, times = all_at_once(
            options.jobs,
            lambda n: api.create_namespaced_custom_object(*TRAIN_JOBS, space.namespace, "trainjobs", bodies[n]),
        )
        row("A bare `create`", f"{statistics.median(times):.2f}", f"{percentile(times, 0.99):.2f}", "")
    with fresh_space(cluster) as space:
        client, job = space.client(), standing_in(space, "many")
        runs, times = all_at_once(options.jobs, lambda number: client.submit(job, key=str(number)))
        made, p99 = len(space.get("trainjobs")), percentile(times, 0.99)
        for run in runs:
            client.backend.release(run.id)
        met = p99 < 5 and made == options.jobs
        row(f"mpiflow ({made} TrainJobs made)", f"{statistics.median(times):.2f}", f"{p99:.2f}", verdict(met, "5"))


def follow(cluster, options):
    with fresh_space(cluster) as space:
        client, job, names = space.client(), standing_in(space, "many"), []
        for number in range(options.jobs):
            names.append(client.submit(job, key=str(number)).id)
            client.backend.release(names[-1])
        command = [sys.executable, HERE / "one_loop.py", space.kubeconfig, space.namespace, *names]
        follower, seen = subprocess.Popen(command, stdout=subprocess.PIPE, text=True), []
        reader = threading.Thread(target=lambda: seen.extend(map(json.loads, follower.stdout)))
        reader.start()
        until(lambda: len({e["run"] for e in seen if e["phase"] == Phase.RUNNING}) == len(names), "all to run", 900)
        settle()
        usage = psutil.Process(follower.pid)
        quiet = usage.cpu_percent(30)
        api, ended = kube.CoreV1Api(api_of(cluster.admin_kubeconfig)), {}
        for pod in space.get("pods", selector="jobset.sigs.k8s.io/replicatedjob-name=launcher"):
            ended[pod["metadata"]["labels"]["mpiflow.dev/run"]] = time.time()
            api.patch_namespaced_pod_status(pod["metadata"]["name"], space.namespace, pod_status(pod, ended=True))
            time.sleep(1)
        reader.join()
    *changes, totals = seen
    later = [(e["run"], e["time"] - ended[e["run"]]) for e in changes if e["time"] > ended[e["run"]]]
    assert sum(e["phase"] == Phase.SUCCEEDED for e in changes) == len(names)
    noticed, over = (percentile(list(dict(pairs).values()), 0.95) for pairs in (reversed(later), later))
    block, memory = totals["longest_block"] * 1000, totals["peak_mib"]
    table(f"One event loop follows {len(names)} jobs:", "Figure", "Measured", "Target")
    row("From a launcher's end until the client shows it, p95", f"{noticed:.2f} s", verdict(noticed <= 2, "2 s"))
    row("From then until the workers are gone and the run has its result, p95", f"{over:.2f} s", "")
    row("Peak memory", f"{memory:.0f} MiB", verdict(memory < 500, "500 MiB"))
    row("Longest block of the loop", f"{block:.0f} ms", verdict(block < 100, "100 ms"))
    row("CPU while all are quiet", f"{quiet:.0f}% of a core", "")


def quiet(cluster, options):
    """All four clients are counted over the same minutes, each through a proxy of its own."""
    with fresh_space(cluster, PLACEMENT) as space, ExitStack() as stack:
        proxies = {}
        for workers in (2, 100):
            run = space.client().submit(standing_in(space, f"quiet-{workers}", workers))
            space.apply(by_hand.train_job(f"sdk-{workers}", workers, space.queue))
            drive_until(run, lambda status: status.phase == Phase.RUNNING, "Running")
            for client in ("mpiflow", "sdk"):
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                proxy = proxies[client, workers] = stack.enter_context(ApiProxy(cluster.admin_kubeconfig, folder))
                place = [proxy.kubeconfig, space.namespace]
                ours = [sys.executable, HERE / "one_loop.py", *place, run.id]
                theirs = [SDK, HERE / "sdk_client.py", *place, f"sdk-{workers}"]
                silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                proxy.process = subprocess.Popen(ours if client == "mpiflow" else theirs, **silent)
                stack.callback(proxy.process.kill)
        time.sleep(20)
        before = {key: len(proxy.requests) for key, proxy in proxies.items()}
        time.sleep(60 * options.minutes)
        rates = {key: (len(proxy.requests) - before[key]) / options.minutes for key, proxy in proxies.items()}
        assert all(proxy.process.poll() is None for proxy in proxies.values())
    table("API requests a minute for a quiet job:", "Workers", "mpiflow", "Kubeflow SDK", "Target")
    for workers in (2, 100):
        ours = rates["mpiflow", workers]
        row(workers, f"{ours:.1f}", f"{rates['sdk', workers]:.1f}", verdict(ours <= 20, "20"))


def start(cluster, options):
    """Real pods. Each rank prints the time, on the same machine's clock."""
    script, times = "echo started-at $(date +%s.%N)", {"mpiflow": [], "by hand": []}
    with fresh_space(cluster) as space:
        api, pods = kube.CustomObjectsApi(api_of(space.kubeconfig)), kube.CoreV1Api(api_of(space.kubeconfig))

        def last_start(name):
            time.sleep(1)
            selector = f"jobset.sigs.k8s.io/jobset-name={name},jobset.sigs.k8s.io/replicatedjob-name=launcher"
            with suppress(kube.ApiException):
                for pod in pods.list_namespaced_pod(space.namespace, label_selector=selector).items:
                    log = pods.read_namespaced_pod_log(pod.metadata.name, space.namespace, container="node")
                    found = re.findall(r"started-at (\d+\.\d+)", log)
                    return len(found) == 8 and max(map(float, found))
            return None

        for turn in range(options.repeat):
            for way in sorted(times, reverse=turn % 2 == 1):
                client, began, name = space.client(), time.time(), f"hand-{turn}"
                if way == "mpiflow":
                    run = client.submit(shell_job(space, "eight", script, workers=8))
                    run.wait()
                    name = f"{run.id}-1"
                else:
                    body = by_hand.train_job(name, 8, space.queue, script)
                    api.create_namespaced_custom_object(*TRAIN_JOBS, space.namespace, "trainjobs", body)
                times[way].append(until(lambda name=name: last_start(name), "the ranks", 300) - began)
                space.kubectl("delete", "trainjob", name)
                until(lambda: time.sleep(1) or not space.get("pods"), "the pods to go")
                settle()
    ours, theirs = (statistics.median(times[way]) for way in times)
    table(f"Seconds from submit until all 8 ranks run, median of {options.repeat}:", "mpiflow", "By hand", "Target")
    row(f"{ours:.1f}", f"{theirs:.1f}", verdict(ours < 30 and ours <= theirs, "Under 30, and no slower"))


CASES = {"submit": submit, "follow": follow, "quiet": quiet, "start": start}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--jobs", type=int, default=100, help="for submit and follow")
    parser.add_argument("--minutes", type=int, default=2, help="for quiet")
    parser.add_argument("--repeat", type=int, default=3, help="for start")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}; choose from {', '.join(CASES)}")
    cluster = Cluster(os.environ["MPIFLOW_TEST_KUBECONFIG"])
    cluster.install()
    machine()
    try:
        with stand_in_node():
            for name in options.cases or CASES:
                CASES[name](cluster, options)
    finally:
        cluster.close()
        cluster.kubectl("delete", "node", "stand-in", "--ignore-not-found")


main()
