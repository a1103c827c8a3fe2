"""Lets a test see which steps a script takes, and hold it at one of them."""

import os
import time
from pathlib import Path


def at_step(step):
    print(f"\nstep {step} pid {os.getpid()}", flush=True)
    while Path(os.environ["HOLD"], str(step)).exists():
        time.sleep(0.1)
