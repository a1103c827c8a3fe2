"""Running examples/ddp with and without faults. `make test-torch` runs the tests that use this; CI does not."""

import itertools
import os
import subprocess
import time
from pathlib import Path

from mpiflow import MPIJob
from mpiflow.launch.events import parse_event
from support.waiting import until

PYTHON = os.environ["MPIFLOW_TEST_TORCH_PYTHON"]
PATIENCE = 600
STEPS = 400
_SCRIPT = Path(__file__).parents[2] / "examples/ddp/train.py"
_STEPS_BETWEEN_FAULTS = 55
_WEIGHTS = "import sys, torch; print({name: each.tolist() for name, each in torch.load(sys.argv[1]).items()})"


def training(name, python, pause, **fields):
    """Two ranks: with more, DDP sums in another order in the first step of each start, which changes the last bit."""
    places = "$(MPIFLOW_CHECKPOINTS)", "$(MPIFLOW_OUTPUT)", "$(MPIFLOW_RESUME_FROM)"
    command = [python, "-c", _SCRIPT.read_text(), *places, str(STEPS), str(pause)]
    limits = {"max_restarts": 10, "hang_timeout": "10s"}
    return MPIJob.from_dict({"name": name, "command": command, "workers": 2, **limits, **fields})


def weights(file):
    """As text that has every bit."""
    return subprocess.run([PYTHON, "-c", _WEIGHTS, file], stdout=subprocess.PIPE, check=True).stdout


def steps_of_each_start(run):
    starts = []
    for line in run.logs():
        if (event := parse_event(line)) and event.name == "launch":
            starts.append([])
        elif line.rank == 0 and line.text.startswith("step "):
            starts[-1].append(int(line.text.split()[1]))
    return starts


def strike(run, faults):
    """Each fault comes once the ranks have run again for a few checkpoints."""
    for number, fault in enumerate(faults):

        def has_trained(number=number):
            time.sleep(0.5)
            assert not (status := run.status()).phase.final, status.diagnosis
            return any(len(steps) >= _STEPS_BETWEEN_FAULTS for steps in steps_of_each_start(run)[number:])

        until(has_trained, f"training before fault {number + 1}", PATIENCE)
        fault()


def assert_restarted_in_place(run, causes):
    """Each time from a recent checkpoint, since a start from the beginning would give the same weights too."""
    status, starts = run.status(), steps_of_each_start(run)
    events = [event for event in map(parse_event, run.logs()) if event]
    print(*(f"{line.time:.1f} {line.text}" for line in run.logs() if line.rank is None), status.time_split, sep="\n")
    restarts = [event for event in events if event.name == "restart"]
    assert [(event.fields["kind"], event.number("worker")) for event in restarts] == causes
    assert (status.attempt, status.restarts) == (1, len(causes))
    for before, after in itertools.pairwise(starts):
        assert before[-1] - 25 <= after[0] - 1 <= before[-1] + 1
    assert starts[-1][-1] == STEPS
