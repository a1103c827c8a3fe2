"""Times short commands, as whole processes, beside a bare interpreter."""

import statistics
import subprocess
import sys
import time

from tables import row, table, verdict

BARE = "A bare interpreter"
TARGET = 0.4
TURNS = 15


def importing(libraries):
    """With no garbage collection, as mpiflow imports them. pydantic loads its parts only when they are named."""
    imports = f"import {libraries}; from pydantic import BaseModel"
    return [sys.executable, "-c", f"import gc; gc.disable(); {imports}; gc.freeze()"]


def compare(commands, peers, env):
    """Each is a command by its title. The target applies to `commands`."""
    ways = {BARE: [sys.executable, "-c", "pass"]} | peers | commands
    env = {name: value for name, value in env.items() if name != "PYTHONDONTWRITEBYTECODE"}
    times = {name: [] for name in ways}
    for _ in range(TURNS):
        for name, command in ways.items():
            began = time.perf_counter()
            subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
            times[name].append(time.perf_counter() - began)
    medians = {name: statistics.median(each) for name, each in times.items()}
    table(f"Seconds, median of {TURNS}:", "Command", "In all", "Beyond a bare interpreter", "Target")
    for name, seconds in medians.items():
        beyond = seconds - medians[BARE]
        row(name, f"{seconds:.2f}", f"{beyond:.2f}", verdict(beyond < TARGET, TARGET) if name in commands else "")
