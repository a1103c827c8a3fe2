"""What the cases share: a namespace, a controller to measure, and runs on the stand-in node."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import bare_api
import by_hand
import psutil
import urllib3
from stand_in import LAUNCHER_TOO, PLACEMENT

from cluster.harness.ranks import once_trainer_sees_the_runtime
from mpiflow import Phase
from support.cluster_runs import NO_WORKSPACE, shell_job
from support.waiting import until

PATIENCE = 900


@contextmanager
def fresh_space(cluster, placement=None, config=NO_WORKSPACE, gpus=0):
    """A namespace with the hand-written runtime, and 16 GPUs. The next case starts only when its pods are gone."""
    space = cluster.new_space(config=config)
    space.enforce("baseline")
    space.apply(by_hand.runtime(space.image, placement, gpus))
    trial = json.dumps(by_hand.train_job("trial", 1, space.queue))
    once_trainer_sees_the_runtime(lambda: space.kubectl("create", "--dry-run=server", "-f", "-", input=trial))
    settle()
    try:
        yield space
    finally:
        remove_pods(space)


def remove_pods(space):
    for kind in (bare_api.TRAIN_JOBS, bare_api.JOBS):
        space.kubectl("delete", "--raw", f"{kind.format(space.namespace)}?propagationPolicy=Background")
    until(lambda: time.sleep(1) or not space.kubectl("get", "pods", "--output=name"), "the pods to go", PATIENCE)


def settle():
    """Until the machine is idle. One that has other work is given up on."""
    deadline = time.monotonic() + 30
    while psutil.cpu_percent(1) > 30 and time.monotonic() < deadline:
        pass


class Controller:
    """`mpiflow controller` for one namespace, as a process with the Deployment's account and environment."""

    def __init__(self, space, kubeconfig=None):
        self._space, self._kubeconfig = space, kubeconfig or space.cluster.controller.kubeconfig

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        command = ["controller", "-n", self._space.namespace, "--host=127.0.0.1", f"--port={self._port}"]
        env = os.environ | {"KUBECONFIG": str(self._kubeconfig), "POD_NAME": "benchmark", "MALLOC_ARENA_MAX": "2"}
        self._log = tempfile.TemporaryFile("w+")
        self.started = time.time()
        self._process = psutil.Popen([sys.executable, "-m", "mpiflow", *command], env=env, stderr=self._log)
        return self

    def __exit__(self, error, *_):
        self._process.terminate()
        self._process.wait()
        with self._log as log:
            log.seek(0)
            if error:
                print(log.read()[-4000:], file=sys.stderr)

    def wait_until_leading(self):
        """The one before it gave up the Lease as it ended."""
        until(lambda: time.sleep(0.5) or self._space.cluster.controller.leader(), "the controller to lead")

    def scrape(self):
        assert urllib3.request("GET", f"http://127.0.0.1:{self._port}/metrics", timeout=60).status == 200

    def cpu_seconds(self):
        return sum(self._process.cpu_times()[:2])

    def threads(self):
        return self._process.num_threads()

    def memory(self):
        """Resident now, and at the peak, in MiB."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return [int(re.search(rf"{name}:\s+(\d+)", status)[1]) / 1024 for name in ("VmRSS", "VmHWM")]


@contextmanager
def leading_controller(space, kubeconfig=None):
    with Controller(space, kubeconfig) as controller:
        controller.wait_until_leading()
        yield controller


def standing_in(space, name, workers=1, **fields):
    return shell_job(space, name, "true", workers=workers, scheduling=PLACEMENT, pod_patch=LAUNCHER_TOO, **fields)


def all_at_once(count, action):
    """The common start, each call's result, and the seconds until each returned."""
    start = threading.Barrier(count)

    def timed(number):
        start.wait()
        return action(number), time.time() - began

    with ThreadPoolExecutor(count) as pool:
        began = time.time()
        return began, *zip(*pool.map(timed, range(count)), strict=True)


def until_running(space, names):
    client = space.client()

    def all_run():
        time.sleep(3)
        runs = [status for status in client.list() if status.run in names]
        assert not (ended := [status for status in runs if status.phase.final]), ended[0]
        return sum(status.phase == Phase.RUNNING for status in runs) == len(names)

    until(all_run, "all to run", PATIENCE)


def start_runs(space, job, count):
    """Their names, once all of them are running."""
    client = space.client()
    names = [client.submit(job, key=str(number)).id for number in range(count)]
    until_running(space, names)
    return names


def script(name, *arguments, python=sys.executable, **options):
    return subprocess.Popen([python, Path(__file__).with_name(name), *arguments], text=True, **options)
