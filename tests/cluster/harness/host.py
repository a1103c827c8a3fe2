"""Where the harness keeps things, and how it runs programs."""

import fcntl
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ.get("MPIFLOW_TEST_CACHE", Path.home() / ".cache/mpiflow-cluster"))
CONDA = CACHE / "env"
UNPACKED = CACHE / "root"
NODE_IP = "10.244.0.1"
POD_NETWORK = "10.244.0.0/16"
GPU_NODES = int(os.environ.get("MPIFLOW_TEST_GPU_NODES") or 0)
"""How many nodes there are beside the first."""


def run(*command, input=None, **options):
    """The command's output. If it fails, the error holds the end of what it printed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=input, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} exited {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


def side_by_side(*steps):
    with ThreadPoolExecutor(len(steps)) as pool:
        return [future.result() for future in [pool.submit(step) for step in steps]]


@contextmanager
def locked(name):
    """Keeps other threads and processes out of one part of the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def announced(what):
    print(f"{what} ...", flush=True)
    started = time.monotonic()
    yield
    print(f"{what}: {time.monotonic() - started:.0f} s", flush=True)


def kubeconfig(server, token, namespace):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        "current-context": "test",
    }
