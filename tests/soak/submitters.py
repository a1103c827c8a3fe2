"""Faults of `mpiflow run --detach`. Each gives whether it struck; the run may or may not exist afterwards."""

import subprocess
import threading
from contextlib import suppress

from support.api_proxy import ApiProxy
from support.cluster_runs import PATIENCE, start_mpiflow

KEY = "the key"
_CREATE = r"^POST \S+/trainingruns(?!.*dryRun)"


def kill_submitter(space, job_file, chance):
    """Just before or just after the run is stored."""
    with ApiProxy(space.kubeconfig, job_file.parent) as proxy:
        started = []

        def kill():
            started[0].kill()

        when = chance.choice(({"before": kill, "hang": True}, {"after": kill, "lose_reply": True}))
        proxy.inject(_CREATE, **when)
        started.append(_start(space, job_file, proxy))
        return _exit_code(started[0]) < 0


def race_submitters(space, job_file, chance):
    """One's request is held until the other's has come, for less time than a client waits."""
    met = threading.Event()
    barrier = threading.Barrier(2, action=met.set, timeout=30)

    def meet():
        with suppress(threading.BrokenBarrierError):
            barrier.wait()

    with ApiProxy(space.kubeconfig, job_file.parent) as proxy:
        proxy.inject(_CREATE, times=2, before=meet)
        for process in [_start(space, job_file, proxy) for _ in range(2)]:
            _exit_code(process)
    return met.is_set()


def _start(space, job_file, proxy):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return start_mpiflow(space, "run", job_file, "--key", KEY, "--detach", kubeconfig=proxy.kubeconfig, **streams)


def _exit_code(process):
    """It may give up only on an API server or a controller that another fault has taken away."""
    try:
        said = process.communicate(timeout=PATIENCE)[0]
    finally:
        process.kill()
    outage = any(text in said for text in ("Kubernetes API", "Kubernetes answered", "controller is not running"))
    assert "Traceback" not in said, said
    assert process.returncode <= 0 or outage, said
    return process.returncode
