"""Where things are in a workspace. Every path is relative to the workspace's root."""

import re
from pathlib import PurePosixPath

INPUTS = PurePosixPath("inputs")
STAGING = INPUTS / ".staging"
"""Unfinished downloads, and a ledger for each source."""
INPUTS_LOCK = INPUTS / ".lock"
PACKAGES = PurePosixPath("packages")
"""Installed requirements. It is laid out as INPUTS is, with a lock and a folder for unfinished work."""
RUNS = PurePosixPath("runs")
HASHED_NAME = re.compile(r"[a-z][a-z0-9-]*-[a-z2-7]{8}\b")
"""How a client names a run. A hand-written TrainingRun may have any name."""


def staged_input(digest: str) -> PurePosixPath:
    return INPUTS / digest.replace(":", "-")


def checkpoints(run: str) -> PurePosixPath:
    return RUNS / run / "checkpoints"


def output(run: str) -> PurePosixPath:
    return RUNS / run / "output"


def logs(run: str) -> PurePosixPath:
    """Plain-text logs, one or more files for each attempt."""
    return RUNS / run / "logs"


def tracking(run: str) -> PurePosixPath:
    """The MLflow run's id, how far its points have been sent, and what the script has logged to it."""
    return RUNS / run / "tracking"


def resume_file(run: str, attempt: int, incarnation: str = "") -> PurePosixPath:
    """The name of the checkpoint that this start resumes from, or an empty line. Then a line on each one skipped."""
    return RUNS / run / "attempts" / incarnation / str(attempt) / "resume"


def outcome_file(run: str, attempt: int, incarnation: str = "") -> PurePosixPath:
    """One word, `succeeded` or `failed`, written when the attempt is over for good (a preemption writes none)."""
    return RUNS / run / "attempts" / incarnation / str(attempt) / "outcome"
