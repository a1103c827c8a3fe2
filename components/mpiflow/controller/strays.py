"""Removes a TrainJob or MPIJob that runs although its attempt is over.

A deposed leader can start an attempt that its successor has already ended. It undoes that itself, unless it dies first.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.objects import (
    MPI_JOB,
    RUN_LABEL,
    TRAIN_JOB,
    TRAINING_RUN,
    Kind,
    Object,
    is_owned_by,
    is_terminating,
    label,
    name_of,
    uid_of,
)
from mpiflow.backends.kubernetes.observe.attempt import is_over
from mpiflow.backends.kubernetes.training_runs.status import stored_record
from mpiflow.errors import MpiflowError

SWEEP_SECONDS = 120

log = logging.getLogger("mpiflow")


def sweep(api: Api, scopes: Sequence[str]) -> None:
    """Never returns."""
    while True:
        for scope in scopes:
            for kind in (TRAIN_JOB, MPI_JOB):
                with suppress(MpiflowError):  # The cluster may lack the kind. Else the next sweep tries again.
                    _sweep_kind(api.in_namespace(scope), kind)
        time.sleep(SWEEP_SECONDS)


def _sweep_kind(api: Api, kind: Kind) -> None:
    for page in api.pages(kind, labelSelector=RUN_LABEL):
        for attempt in page["items"]:
            if not is_over(attempt) and not is_terminating(attempt):
                with suppress(MpiflowError):
                    _remove_if_stray(api.in_namespace(attempt["metadata"]["namespace"]), kind, attempt)


def _remove_if_stray(api: Api, kind: Kind, attempt: Object) -> None:
    run = api.get(TRAINING_RUN, label(attempt, RUN_LABEL) or name_of(attempt))
    if not run or not is_owned_by(attempt, uid_of(run)) or not (record := stored_record(run)):
        return
    if name_of(attempt) == record.attempt_name and record.attempt.step not in ("collecting", "over"):
        return
    # If it has changed since it was listed, it may have ended in the usual way.
    api.delete(kind, name_of(attempt), preconditions={"resourceVersion": attempt["metadata"]["resourceVersion"]})
    log.warning("%s/%s was removed: it ran although its attempt was over.", api.namespace, name_of(attempt))
