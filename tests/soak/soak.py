"""The soak: faults strike real runs and transfers at random moments, and what mpiflow promises must hold after each.

Every kind strikes at least once, and MPIFLOW_SOAK_FAULTS in all. MPIFLOW_SOAK_SEED fixes the faults and their moments,
though not the machine's timing. It restarts the API server, so no other test may use the cluster meanwhile.
"""

import os
import random
import threading
import time
from collections import Counter
from functools import partial

import pytest

from cluster.conftest import cluster, space  # noqa: F401
from cluster.harness.host import side_by_side
from soak.runs import RunTrial
from soak.transfers import TransferTrial
from support.needs import missing

FAULTS = int(os.environ.get("MPIFLOW_SOAK_FAULTS") or 0)
SEED = os.environ.get("MPIFLOW_SOAK_SEED") or "1"
LANES = (RunTrial, RunTrial, TransferTrial)
"""These go on side by side. Each plays hands of faults, one trial for each hand."""
MISSES = 6
"""A fault whose moment never comes is dealt again, this often."""


def deal(chance):
    """Each lane's faults."""
    weights = {kind: weight for trial in LANES for kind, weight in trial.WEIGHTS.items()}
    kinds = [*weights, *chance.choices(list(weights), list(weights.values()), k=max(FAULTS - len(weights), 0))]
    chance.shuffle(kinds)
    piles = [[] for _ in LANES]
    for kind in kinds:
        min((pile for pile, trial in zip(piles, LANES, strict=True) if kind in trial.WEIGHTS), key=len).append(kind)
    return piles


class Soak:
    def __init__(self, space, folder):  # noqa: F811
        self.space, self.folder = space, folder
        self.struck = []
        self._began, self._failed = time.monotonic(), threading.Event()

    def play(self, lane, pile):
        misses, number = 0, 0
        while pile and not self._failed.is_set():
            name, trial = f"soak-{lane}-{(number := number + 1)}", LANES[lane]
            hand = trial.hand(pile)
            (folder := self.folder / name).mkdir()
            try:
                struck = trial(self.space, name, folder, random.Random(f"{SEED}/{name}")).play(hand)
            except BaseException as error:
                self._failed.set()
                error.add_note(f"Seed {SEED}, {FAULTS} faults, trial {name} with {hand}. Its files are in {folder}.")
                raise
            for kind in struck:
                pile.remove(kind)
            self.struck += struck
            print(f"{time.monotonic() - self._began:5.0f} s  {name:<10} {', '.join(struck) or '-'}\n", end="")
            misses = 0 if struck else misses + 1
            assert misses < MISSES, f"These never strike: {hand}"


@pytest.mark.timeout(900 + 30 * FAULTS)
def test_every_promise_holds_after_every_fault(space, tmp_path, capsys):  # noqa: F811
    if not os.environ.get("MPIFLOW_TEST_DAEMONS"):
        missing("The soak restarts daemons and mounts a disk, so it needs the test cluster.")
    piles, soak = deal(random.Random(SEED)), Soak(space, tmp_path)
    with capsys.disabled():
        print(f"\nSoak: {sum(map(len, piles))} faults, seed {SEED}")
        side_by_side(*(partial(soak.play, lane, pile) for lane, pile in enumerate(piles)))
        for kind, count in sorted(Counter(soak.struck).items()):
            print(f"{count:5}  {kind}")
        print(f"{len(soak.struck):5}  faults struck, seed {SEED}")
