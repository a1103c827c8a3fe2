"""The requests that quiet runs cost. All are counted over the same time, each process through a proxy of its own."""

import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import by_hand
from set_up import fresh_space, leading_controller, script, standing_in, until_running
from stand_in import PLACEMENT
from tables import row, table, verdict

from support.api_proxy import ApiProxy

SDK = Path(__file__).parents[3] / ".venvs/sdk/bin/python"


def measure(cluster, options):
    with fresh_space(cluster, PLACEMENT) as space, ExitStack() as stack:
        proxies, waiters, names = {}, [], {}

        def counted(key, kubeconfig):
            proxies[key] = stack.enter_context(ApiProxy(kubeconfig, stack.enter_context(tempfile.TemporaryDirectory())))
            return proxies[key].kubeconfig

        def start_waiter(key, file, name, **how):
            kubeconfig = counted(key, cluster.admin_kubeconfig)
            waiters.append(script(file, kubeconfig, space.namespace, name, stdout=subprocess.DEVNULL, **how))
            stack.callback(waiters[-1].kill)

        stack.enter_context(leading_controller(space, counted("controller", cluster.controller.kubeconfig)))
        for workers in options.workers:
            names[workers] = space.client().submit(standing_in(space, f"quiet-{workers}", workers)).id
            space.apply(by_hand.train_job(f"sdk-{workers}", workers, space.queue))
        until_running(space, names.values())
        for workers, name in names.items():
            start_waiter(("mpiflow", workers), "one_loop.py", name)
            start_waiter(("sdk", workers), "sdk_client.py", f"sdk-{workers}", python=SDK, stderr=subprocess.DEVNULL)
        time.sleep(10)
        before = {key: len(proxy.requests) for key, proxy in proxies.items()}
        time.sleep(options.seconds)
        requests = {key: proxy.requests[before[key] :] for key, proxy in proxies.items()}
        assert all(waiter.poll() is None for waiter in waiters)
    per_minute = 60 / options.seconds
    table("API requests a minute, while runs are quiet:", "Who", "mpiflow", "Kubeflow SDK", "Target")
    for workers in names:
        ours, theirs = (len(requests[client, workers]) * per_minute for client in ("mpiflow", "sdk"))
        row(f"A waiter on a job of {workers} workers", f"{ours:.0f}", f"{theirs:.0f}", verdict(ours <= 20, "20"))
    renewals = sum("/leases/" in request for request in requests["controller"])
    others = len(requests["controller"]) - renewals
    row("The controller, for these runs together", f"{others * per_minute:.0f}", "", "")
    row("The controller, to renew its Lease", f"{renewals * per_minute:.0f}", "", "")
