"""Removes what ended runs no longer need: their pods after `keep_pods`, and the TrainingRun after `keep_records`."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from mpiflow.backends.kubernetes.api import actions
from mpiflow.backends.kubernetes.api.client import Api, Refused
from mpiflow.backends.kubernetes.api.objects import (
    JOB,
    MPI_JOB,
    NETWORK_POLICY,
    RUN_LABEL,
    RUNTIME,
    TRAIN_JOB,
    TRAINING_RUN,
    Kind,
    Object,
    dig,
    is_terminating,
    name_of,
    parse_time,
    uid_of,
    version_of,
)
from mpiflow.backends.kubernetes.site import Site
from mpiflow.backends.kubernetes.training_runs.status import is_permanent, is_settled

ROUND_SECONDS = 10.0
"""A backlog is worked off in rounds of this length, so that a change of the settings stops it."""
RETRY_SECONDS = 60.0
_KINDS = (NETWORK_POLICY, JOB, TRAIN_JOB, MPI_JOB, RUNTIME)
_MAX_NAMES = 50
"""In a label selector. For more runs, one list of all runs' objects is cheaper."""

log = logging.getLogger("mpiflow")


@dataclass(slots=True)
class Ended:
    """What retention keeps of a settled run. Times are Unix times, by the API server's clock."""

    name: str
    version: int
    finished: float
    permanent: bool
    has_objects: bool = True
    retry_at: float = 0
    """Set once a deletion was refused."""

    @classmethod
    def of(cls, item: Object) -> Self | None:
        finished = parse_time(dig(item, "status", "finished"))
        if finished is None or not is_settled(item) or is_terminating(item):
            return None
        return cls(name_of(item), version_of(item), finished.timestamp(), is_permanent(item))

    def objects_due(self, site: Site) -> float:
        return self._due(self.has_objects, site.keep_pods.total_seconds())

    def record_due(self, site: Site) -> float:
        return self._due(not self.permanent, site.keep_records.total_seconds())

    def _due(self, ever: bool, seconds: float) -> float:
        return max(self.finished + seconds, self.retry_at) if ever else float("inf")


def remove_expired(api: Api, site: Site, runs: Mapping[str, Ended]) -> float:
    """`runs` are a namespace's, by UID. Returns the seconds until more is due."""
    now, deadline = api.now().timestamp(), time.monotonic() + ROUND_SECONDS
    for uid, run in runs.items():
        if run.record_due(site) <= now and time.monotonic() < deadline:
            with _postponing(api, run):
                _remove_record(api, uid, run)
    stale = {uid: run for uid, run in runs.items() if run.objects_due(site) <= now < run.record_due(site)}
    owned = _objects_by_owner(api, [run.name for run in stale.values()]) if stale else {}
    deadline = time.monotonic() + ROUND_SECONDS
    for uid, run in stale.items():
        if uid not in owned:
            run.has_objects = False
        elif time.monotonic() < deadline:
            with _postponing(api, run):
                _remove_objects(api, uid, run, owned[uid])
    due = min((min(run.objects_due(site), run.record_due(site)) for run in runs.values()), default=float("inf"))
    return due - api.now().timestamp()


def _objects_by_owner(api: Api, names: list[str]) -> dict[str, list[tuple[Kind, Object]]]:
    selector = f"{RUN_LABEL} in ({','.join(names)})" if len(names) <= _MAX_NAMES else RUN_LABEL
    owned = defaultdict(list)
    for kind in _KINDS:
        try:
            items = api.find(kind, selector, only_metadata=True)
        except Refused as error:
            if error.status != 404:  # A cluster may have only one of Trainer and the MPI Operator.
                raise
            continue
        for item in items:
            for owner in item["metadata"].get("ownerReferences", ()):
                owned[owner["uid"]].append((kind, item))
    return owned


def _remove_objects(api: Api, uid: str, run: Ended, objects: list[tuple[Kind, Object]]) -> None:
    """The run is read after its objects were listed, so they include nothing of a retry that comes meanwhile."""
    item = api.get(TRAINING_RUN, run.name)
    if item and (uid_of(item), version_of(item)) == (uid, run.version):
        for kind, each in objects:
            actions.delete_exactly(api, kind, each)
        log.info("%s/%s: keep_pods is over, and its pods are deleted.", api.namespace, run.name)
    run.has_objects = False  # If it has changed, the watch brings it anew.


def _remove_record(api: Api, uid: str, run: Ended) -> None:
    try:
        if api.delete(TRAINING_RUN, run.name, preconditions={"uid": uid, "resourceVersion": str(run.version)}):
            log.info("%s/%s: keep_records is over, and it is deleted.", api.namespace, run.name)
    except Refused as error:
        if error.status != 409:
            raise
    run.permanent, run.has_objects = True, False  # It is gone or has changed, and the watch will say which.


@contextmanager
def _postponing(api: Api, run: Ended) -> Iterator[None]:
    """One run that cannot be removed does not hold up the others."""
    try:
        yield
    except Refused as error:
        if not run.retry_at:
            log.warning("%s/%s has expired, and cannot be removed. %s", api.namespace, run.name, error)
        run.retry_at = api.now().timestamp() + RETRY_SECONDS
