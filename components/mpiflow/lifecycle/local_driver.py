"""The background process that reconciles a local run, so that the run outlives the process that submitted it."""

import json
import os
import sys
import time
import traceback
from contextlib import suppress

from mpiflow.backends.local.backend import LocalBackend
from mpiflow.backends.local.driver_process import DRIVING, TASK_ENV
from mpiflow.errors import MpiflowError, RunNotFound
from mpiflow.lifecycle.reconcile import Reconciler


def drive(home: str, run: str, submission: str, folder: str) -> None:
    """Reconcile the run until it is over. A later submit of its key starts a new driver, with its own environment."""
    with suppress(OSError):
        os.chdir(folder)
    os.environ["MPIFLOW_HOME"] = home
    backend = LocalBackend(home, json.loads(os.environ.pop(TASK_ENV)))
    reconciler = Reconciler(backend, run)
    with suppress(OSError):  # A full disk.
        os.write(1, f"{DRIVING}\n".encode())
    passed_on = False
    with suppress(RunNotFound):
        while backend.load(run).context["submission"] == submission:
            record = reconciler.reconcile()
            if record.trial and record.phase.final and not passed_on:
                passed_on = True
                with suppress(MpiflowError):  # The next trial's status says so.
                    backend.drive_sweep(record)
            if record.idle:
                reconciler.clean_up(record)
                return
            backing_off = record.phase.final and record.registration and record.registration.next_try
            time.sleep(1 if backing_off or record.tracking_due else backend.poll_interval)


if __name__ == "__main__":
    try:
        drive(*sys.argv[1:])
    except Exception as error:
        traceback.print_exc()
        sys.exit(f"failed: {' '.join(str(error).split()) or type(error).__name__}")
