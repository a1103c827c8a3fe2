"""Removing what finished runs no longer need: first their pods, and much later their records."""

import contextlib
from datetime import timedelta

from mpiflow.backends.kubernetes.api.client import Api, ApiError
from mpiflow.backends.kubernetes.api.objects import (
    CONFIG_MAP,
    JOB,
    MPI_JOB,
    NETWORK_POLICY,
    TRAIN_JOB,
    Kind,
    Object,
    created,
    dig,
    label,
    name_of,
    parse_time,
)
from mpiflow.backends.kubernetes.attempts import remove_attempt
from mpiflow.backends.kubernetes.records import FINISHED_ANNOTATION, RECORDS
from mpiflow.backends.kubernetes.render.common import RUN_LABEL, TASK_LABEL
from mpiflow.backends.kubernetes.render.network_policies import policy_names


def collect_garbage(api: Api, keep_pods: timedelta, keep_records: timedelta) -> None:
    now = api.now()
    # Listed before the records, so that they include nothing of a run that is restarted meanwhile.
    attempts = [(kind, item) for kind in (TRAIN_JOB, MPI_JOB) for item in _attempts(api, kind)]
    tasks = api.find(JOB, f"{RUN_LABEL},{TASK_LABEL}", only_metadata=True)
    stale = set()
    for record in api.find(CONFIG_MAP, RECORDS, only_metadata=True):
        finished = parse_time(dig(record, "metadata", "annotations", FINISHED_ANNOTATION))
        if finished and now - finished > keep_records:
            with contextlib.suppress(ApiError):  # The precondition fails if the run was restarted.
                unchanged = {"resourceVersion": record["metadata"]["resourceVersion"]}
                api.delete(CONFIG_MAP, name_of(record), preconditions=unchanged)
        elif finished and now - finished > keep_pods:
            stale.add(name_of(record))
    for kind, attempt in attempts:
        if label(attempt, RUN_LABEL) in stale:
            remove_attempt(api, kind, name_of(attempt))
    for task in tasks:  # A finished run can be collected again, so a task's own age counts too.
        if (run := label(task, RUN_LABEL)) in stale and now - created(task) > max(keep_pods, timedelta(days=1)):
            api.delete(JOB, name_of(task))
            for name in policy_names(run):
                api.delete(NETWORK_POLICY, name)


def _attempts(api: Api, kind: Kind) -> list[Object]:
    """A cluster may have only one of Trainer and the MPI Operator."""
    try:
        return api.find(kind, RUN_LABEL, only_metadata=True)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return []
