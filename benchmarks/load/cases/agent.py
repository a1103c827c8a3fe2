"""What a pod's processes cost beside its rank: the agent's, and all of them, with mpirun's and SSH's."""

import os
import shlex
import signal
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import by_hand
import psutil
from bare_api import TRAIN_JOBS, BareApi
from ranks import Ranks
from set_up import fresh_space, leading_controller
from tables import row, table, verdict

from support.cluster_runs import shell_job

RANKS = 8
RATES = 0, 10, 1000
PRINTING_SECONDS = 15
PROGRAM = f"""
import signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
for rate in {RATES}:
    while not signal.sigtimedwait([signal.SIGUSR1], 0.1):
        for _ in range(rate // 10):
            print("x" * 79)
"""
"""Each SIGUSR1 takes it to the next rate of lines a second."""


class Use(NamedTuple):
    pod: str
    ours: bool
    cpu: float
    rss: float
    pss: float


def measure(cluster, options):
    ours, theirs = (Ranks(RANKS, shlex.join(["python3", "-uc", PROGRAM])) for _ in range(2))
    with fresh_space(cluster, config={}) as space, leading_controller(space):
        run = space.client().submit(shell_job(space, "agent", ours.script, workers=RANKS))
        job = by_hand.train_job("by-hand", RANKS, space.queue, theirs.script)
        BareApi(space.kubeconfig, space.namespace).call("POST", TRAIN_JOBS, job)
        ours.wait(), theirs.wait()
        ranks = [rank.pid for each in (ours, theirs) for rank in each.running().values()]
        time.sleep(5)
        caption = "MiB and percent of a core for each pod; of the workers, the one that takes the most:"
        table(caption, "Lines a second from each rank", "Pod", "The agent", "Target", "All but the rank", "By hand")
        for rate in RATES:
            seconds = PRINTING_SECONDS if rate else options.seconds
            before = _uses(space, ranks)
            time.sleep(seconds)
            uses = [
                use._replace(cpu=(use.cpu - (before[pid].cpu if pid in before else 0)) / seconds * 100)
                for pid, use in _uses(space, ranks).items()
            ]
            for role, name in (("node", "Worker"), ("launcher", "Launcher, with its sidecar")):
                pods = f"{run.id}-1-{role}-"
                agent = _most([use for use in uses if use.ours], pods, "rss")
                target = verdict(agent[0] < 40 and agent[1] < 1, "40 / 1") if rate < RATES[-1] else ""
                whole, peer = _most(uses, pods, "pss"), _most(uses, f"by-hand-{role}-", "pss")
                row(rate, name, _cell(*agent), target, _cell(*whole), _cell(*peer))
            for pid in ranks if rate < RATES[-1] else ():
                os.kill(pid, signal.SIGUSR1)
        assert run.status().restarts == 0
        run.cancel()


def _uses(space, ranks):
    """Of the processes in the namespace's pods. CPU seconds include those of children that have ended."""
    pods = {pod["spec"].get("hostname") for pod in space.get("pods")}
    found = {}
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            pod = Path(f"/proc/{process.pid}/root/etc/hostname").read_text().strip()
            if pod in pods and process.pid not in ranks:
                memory, words = process.memory_full_info(), process.cmdline()
                ours = any(word.endswith(("mpiflow.agent", "mpiflow.backends.recovery")) for word in words)
                found[process.pid] = Use(
                    pod, ours, sum(process.cpu_times()[:4]), memory.rss / 2**20, memory.pss / 2**20
                )
    return found


def _most(uses, prefix, memory):
    pods = defaultdict(list)
    for use in uses:
        if use.pod.startswith(prefix):
            pods[use.pod].append(use)
    return [max(sum(getattr(use, name) for use in pod) for pod in pods.values()) for name in (memory, "cpu")]


def _cell(memory, cpu):
    return f"{memory:.0f} / {cpu:.2f}"
