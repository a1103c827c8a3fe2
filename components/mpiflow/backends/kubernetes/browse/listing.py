"""Live lists of the jobs in one namespace, or in all. Reading one costs no request."""

import threading
from collections import defaultdict
from collections.abc import Sequence

from mpiflow.backends.kubernetes.api.client import Api, ApiError
from mpiflow.backends.kubernetes.api.informer import Informer
from mpiflow.backends.kubernetes.api.objects import (
    RUN_LABEL,
    TRAINING_RUN,
    Kind,
    Object,
    is_terminating,
    label,
    name_of,
    uid_of,
    version_of,
)
from mpiflow.backends.kubernetes.browse.other_jobs import summary_of_other
from mpiflow.backends.kubernetes.heartbeat import INSTALL
from mpiflow.backends.kubernetes.training_runs import intake
from mpiflow.errors import BadInput, MpiflowError, NoController, RunNotFound
from mpiflow.model.listing import RunSummary
from mpiflow.report.summary import summary_of

_JOB_UID = "kueue.x-k8s.io/job-uid"


class RunListing:
    def __init__(self, api: Api) -> None:
        self._api, self._informer = api, Informer(api, TRAINING_RUN)
        self._lock = threading.Lock()
        self._settled: dict[tuple[str, int], RunSummary | str] = {}

    def rows(self) -> tuple[list[RunSummary], list[str]]:
        """The runs, and why any other could not be read. An ended run is parsed once."""
        with self._lock:
            try:
                items = {(uid_of(item), version_of(item)): item for item in self._informer.items()}
            except ApiError as error:
                if error.status != 404:
                    raise
                raise NoController(f"mpiflow's controller is not installed on this cluster. {INSTALL}") from None
            found = {key: self._settled.get(key) or self._row(item) for key, item in items.items()}
            self._settled = {key: row for key, row in found.items() if isinstance(row, str) or row.phase.final}
        rows = [row for row in found.values() if not isinstance(row, str)]
        return rows, [row for row in found.values() if isinstance(row, str)]

    def close(self) -> None:
        self._informer.close()

    def _row(self, item: Object) -> RunSummary | str:
        try:
            return summary_of(intake.preview(item, self._api.now()), item["metadata"]["namespace"])
        except MpiflowError as error:
            return str(error)


def other_jobs(api: Api, kind: Kind) -> Informer:
    return Informer(api, kind, labelSelector=f"!{RUN_LABEL}")


def other_rows(api: Api, jobs: Sequence[Object], workloads: Sequence[Object]) -> list[RunSummary]:
    by_job = defaultdict(list)
    for workload in workloads:
        by_job[label(workload, _JOB_UID)].append(workload)
    return [summary_of_other(job, by_job[uid_of(job)], api.now()) for job in jobs]


def delete_other_job(api: Api, kind: Kind, name: str) -> None:
    job = api.get(kind, name) if name.strip(".") else None
    if job is None:
        raise RunNotFound(f"There is no {kind.name} named {name} in the namespace {api.namespace}.")
    if run := label(job, RUN_LABEL):
        raise BadInput(f"The {kind.name} {name_of(job)} is an attempt of the run {run}. Cancel or delete that run.")
    if not is_terminating(job):
        api.delete(kind, name, preconditions={"uid": uid_of(job)})
