"""The user of this machine, whose runs are in the namespace `local`."""

from contextlib import AbstractContextManager, suppress

from mpiflow.backends.local import preflight
from mpiflow.backends.local.backend import LocalBackend, user
from mpiflow.backends.local.site import read_site
from mpiflow.backends.local.usage import NAMESPACE
from mpiflow.client import Client
from mpiflow.errors import BadInput, InvalidJob, Problem, RunNotFound
from mpiflow.job import MPIJob
from mpiflow.model.listing import RunSummary
from mpiflow.model.quota import Advice, Queue
from mpiflow.model.record import Record
from mpiflow.model.requests import warnings_of
from mpiflow.report.summary import summary_of
from mpiflow.run import status_of
from mpiflow.web.accounts import Action, OtherKind
from mpiflow.web.models import Namespaces, Permissions, RunList
from mpiflow.web.pool import Pool
from mpiflow.web.watched_run import WatchedRun
from mpiflow_initializers.errors import NotFound


class LocalAccount:
    local = True

    def __init__(self, backend: LocalBackend, pool: Pool) -> None:
        self._backend, self._pool = backend, pool
        self._ended: dict[str, RunSummary] = {}

    def user(self) -> str:
        return user()

    def first_namespace(self) -> str:
        return NAMESPACE

    def namespaces(self) -> Namespaces:
        return Namespaces(items=(NAMESPACE,), all=False)

    def permissions(self, namespace: str) -> Permissions:
        _require_local(namespace)
        return Permissions(**dict.fromkeys(Permissions.model_fields, True) | {"delete_other_jobs": False})

    def runs(self, namespace: str | None) -> RunList:
        _require_local(namespace or NAMESPACE)
        rows = {each.revision: self._ended.get(each.revision) or self._row(each) for each in self._backend.records()}
        self._ended = {revision: row for revision, row in rows.items() if row.phase.final}
        return RunList(items=tuple(rows.values()))

    def client(self, namespace: str, action: Action) -> Client:
        _require_local(namespace)
        return Client(self._backend)

    def client_for_usage(self, namespace: str | None) -> Client:
        return self.client(namespace or NAMESPACE, "read")

    def watch(self, namespace: str, run: str, action: Action) -> AbstractContextManager[WatchedRun]:
        _require_local(namespace)
        return self._pool.use(run, lambda: WatchedRun(self._backend, run))

    def check(self, namespace: str, job: MPIJob) -> tuple[str, ...]:
        _require_local(namespace)
        if missing := [check for check in preflight.paths(job) if check.state == "failed"]:
            texts = {check.name: str(check).partition(": ")[2] for check in missing}
            problems = [Problem(f"{field}.uri", text[0].upper() + text[1:]) for field, text in texts.items()]
            raise InvalidJob("\n".join(map(str, missing)), problems=problems)
        return warnings_of(self._backend.prepare(job))

    def advice(self, namespace: str, job: MPIJob) -> list[Advice]:
        with suppress(BadInput):  # The checks of a submit report that.
            site = read_site(self._backend.home)
            return list(site.prices.preview(site.with_timeout(job)[0]))
        return []

    def queues(self, namespace: str) -> list[Queue]:
        _require_local(namespace)
        return []

    def delete_other_job(self, namespace: str, kind: OtherKind, name: str) -> None:
        raise RunNotFound(f"This machine has no {kind}. Only a cluster does.")

    def _row(self, record: Record) -> RunSummary:
        warnings = status_of(self._backend, record).warnings
        return summary_of(record, NAMESPACE).model_copy(update={"warnings": warnings})


def _require_local(namespace: str) -> None:
    if namespace != NAMESPACE:
        raise NotFound(f"This dashboard shows this machine's runs, whose namespace is `{NAMESPACE}`. Use that.")
