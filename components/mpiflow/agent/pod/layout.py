"""Where things are in a training pod. The scripts in launch/pod/ use the same paths."""

from pathlib import Path

FOLDER = Path("/run/mpiflow")
SSH_FOLDER = Path("/run/mpiflow-ssh")
BUNDLE = Path("/run/mpiflow-agent")
HOSTFILE = Path("/etc/mpi/hostfile")
KEY = SSH_FOLDER / "id_rsa"
"""Trainer makes it for each TrainJob. The agents know each other by it, as SSH does."""
READY = FOLDER / "ready"
RECOVERY_SOCKET = FOLDER / "recovery"
PORT = 2223
REPLACE_ME = 143
"""The exit code of a pod that was told to stop. Its Job replaces it."""

GUARD_SECONDS = 2
"""How often an agent looks in the workspace whether the run has gone on without it."""
FENCE_SECONDS = 2 * GUARD_SECONDS + 1
