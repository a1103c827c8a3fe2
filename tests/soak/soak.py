"""The soak: faults strike real runs and transfers at random moments, and what mpiflow promises must hold after each.

Every kind strikes at least once, and MPIFLOW_SOAK_FAULTS in all; without that there is no crash loop.
MPIFLOW_SOAK_KINDS is a pattern that leaves only the kinds that match it. MPIFLOW_SOAK_SEED fixes the faults and their
moments, though not the machine's timing. It stops the installed controller and restarts the API server, so no other
test may use the cluster meanwhile.
"""

import os
import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial

import pytest

from cluster.conftest import cluster, space  # noqa: F401
from cluster.harness.gpu_nodes import GpuNodes
from cluster.harness.host import GPU_NODES
from soak import faults, transfers
from soak.admin import Admin
from soak.replicas import Replicas
from soak.runs import Abandoned, RunTrial, Setting
from support.cluster_runs import PATIENCE
from support.needs import missing
from support.waiting import until

FAULTS = int(os.environ.get("MPIFLOW_SOAK_FAULTS") or 0)
SEED = os.environ.get("MPIFLOW_SOAK_SEED") or "1"
KINDS = os.environ.get("MPIFLOW_SOAK_KINDS") or ""
RUNS_AT_ONCE = 6
MISSES = 4
"""A fault whose moment never comes is dealt again, this often."""
WEIGHTS = {kind: weight for kind, (weight, _) in faults.KINDS.items()} | transfers.WEIGHTS


class Soak:
    def __init__(self, folder, failed):
        self.struck, self.trials = [], Counter()
        self._folder, self._failed = folder, failed
        self._began, self._lock, self._misses = time.monotonic(), threading.Lock(), Counter()

    def play(self, sort, new_trial, choose_hand, pile):
        """One lane: it plays hands of faults from a pile that it may share, one trial for each hand."""
        while not self._failed.is_set():
            with self._lock:
                if not (hand := choose_hand(pile)):
                    return
                for fault in hand:
                    with suppress(ValueError):  # It was added to bring about another's moment.
                        pile.remove(fault)
                self.trials[sort] += 1
                name = f"{sort}-{self.trials[sort]}"
            (folder := self._folder / name).mkdir()
            try:
                struck = new_trial(name, folder, random.Random(f"{SEED}/{name}")).play(hand)
                self._account(name, struck, list((Counter(hand) - Counter(struck)).elements()), pile)
            except Abandoned:
                return
            except BaseException as error:
                self._failed.set()
                dealt = ", ".join(map(str, hand))
                error.add_note(f"Seed {SEED}, {FAULTS} faults, {name} with {dealt}. The logs are in {self._folder}.")
                raise

    def _account(self, name, struck, missed, pile):
        with self._lock:
            self.struck += struck
            pile += missed
            self._misses.update(missed)
            told = ", ".join([*map(str, struck), *(f"(missed: {fault})" for fault in missed)])
            print(f"{time.monotonic() - self._began:5.0f} s {len(self.struck):4}  {name:<12} {told}", flush=True)
            for fault in struck:
                del self._misses[fault]
            assert all(self._misses[fault] < MISSES for fault in missed), f"Some of these never strike: {missed}"

    def report(self):
        for kind, count in sorted(Counter(fault.kind for fault in self.struck).items()):
            print(f"{count:5}  {kind}")
        for when in ("before", "after"):
            hit = {fault.moment for fault in self.struck if fault.kind == f"kill-leader-{when}-write"}
            print(f"The leader was killed just {when} {len(hit)} of a run's {len(faults.WRITES)} kinds of write.")
        seconds = time.monotonic() - self._began
        print(f"{len(self.struck):5}  faults struck in {seconds:.0f} s, with {self.trials['run']} runs and seed {SEED}")


@pytest.mark.timeout(900 + 15 * FAULTS)
def test_every_promise_holds_after_every_fault(space, tmp_path, capsys):  # noqa: F811
    if not os.environ.get("MPIFLOW_TEST_DAEMONS"):
        missing("The soak restarts daemons and mounts a disk, so it needs the test cluster.")
    weights = {kind: weight for kind, weight in WEIGHTS.items() if re.search(KINDS, kind)}
    if not (FAULTS or KINDS):
        del weights["crash-loop"]  # The ladder's waits would double the short soak's time.
    if not GPU_NODES:
        weights = {kind: weight for kind, weight in weights.items() if kind not in faults.OF_NODES}
    assert weights, f"MPIFLOW_SOAK_KINDS matches none of {', '.join(WEIGHTS)}."
    dealt, failed = faults.deal(weights, FAULTS, random.Random(SEED)), threading.Event()
    of_runs, of_transfers = (
        [fault for fault in dealt if fault.kind in kinds] for kinds in (faults.KINDS, transfers.WEIGHTS)
    )
    nodes = GpuNodes(space.cluster, needed=6) if GPU_NODES else None
    with (
        nodes.pool("aaa", gpus=RUNS_AT_ONCE) if nodes else nullcontext() as pool,
        space.cluster.controller.stopped(),
        Admin(space) as admin,
        Replicas(space, tmp_path / "controller") as replicas,
        capsys.disabled(),
    ):
        until(lambda: replicas.check() or replicas.having("leader"), "a leader", PATIENCE)
        print(f"\nSoak: {len(dealt)} faults, seed {SEED}")
        soak, run_trial = (
            Soak(tmp_path, failed),
            partial(RunTrial, Setting(space, admin, replicas, failed, nodes, pool)),
        )
        runs = partial(soak.play, "run", run_trial, partial(faults.choose_hand, lanes=RUNS_AT_ONCE), of_runs)
        transfer_trial = partial(transfers.TransferTrial, space)
        lanes = [runs] * RUNS_AT_ONCE
        lanes.append(partial(soak.play, "transfer", transfer_trial, transfers.choose_hand, of_transfers))
        with ThreadPoolExecutor(len(lanes)) as threads:
            try:
                for lane in [threads.submit(lane) for lane in lanes]:
                    lane.result()
            finally:
                failed.set()  # After Ctrl-C or a timeout, the lanes must end before the controller is put back.
        replicas.check()
        soak.report()
        print(f"{admin.spread_runs():5}  runs had their workers on several nodes")
    assert len(soak.struck) >= len(dealt)
