"""A user of a cluster.

The server has no credentials. What several users read, they read through one watch or stream, which borrows the
credentials of whoever used it last. So each of them must first pass a review of their own for all that it reads.
"""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Generic, TypeVar

from mpiflow.backends.kubernetes import namespaces
from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.connection import Borrowed, Connection
from mpiflow.backends.kubernetes.api.informer import Informer
from mpiflow.backends.kubernetes.api.objects import MPI_JOB, POD, RUN_LOG, TRAIN_JOB, TRAINING_RUN, Kind, Object
from mpiflow.backends.kubernetes.api.read_cache import Reader
from mpiflow.backends.kubernetes.backend import KubernetesBackend
from mpiflow.backends.kubernetes.browse import listing, quotas
from mpiflow.backends.kubernetes.heartbeat import Heartbeat
from mpiflow.backends.kubernetes.preflight import preflight
from mpiflow.backends.kubernetes.preflight.rbac import Right, allows, rights_to
from mpiflow.backends.kubernetes.renderer import read_site
from mpiflow.client import Client
from mpiflow.errors import BadInput, NoController
from mpiflow.job import MPIJob
from mpiflow.job.sections import Resources
from mpiflow.lifecycle import local_code
from mpiflow.model.listing import RunSummary
from mpiflow.model.quota import Advice, Queue, advise
from mpiflow.model.requests import warnings_of
from mpiflow.model.status import Phase
from mpiflow.web.accounts import Action, OtherKind
from mpiflow.web.errors import Denied
from mpiflow.web.models import Namespaces, Permissions, RunList
from mpiflow.web.pool import Closable, Pool
from mpiflow.web.watched_run import WatchedRun

T = TypeVar("T", bound=Closable)

REVIEW_SECONDS = 10
"""How long a login and a right are taken to hold, once the cluster has confirmed them."""
QUOTA_SECONDS = 3
DISCOVERY_SECONDS = 60
EVERYWHERE = ""

_READ = rights_to(TRAINING_RUN, "get list")
_CHANGE = rights_to(TRAINING_RUN, "get update")
_RIGHTS: dict[Action, list[Right]] = {
    "read": _READ,
    "logs": [*_READ, *rights_to(RUN_LOG, "get"), *rights_to(POD, "list"), Right("get", "", "pods/log")],
    "create": rights_to(TRAINING_RUN, "get create"),
    "cancel": _CHANGE,
    "retry": _CHANGE,
    "delete": [*_CHANGE, *rights_to(TRAINING_RUN, "delete")],
    "stacks": [*_READ, *rights_to(POD, "list"), Right("get", "", "pods/exec"), Right("create", "", "pods/exec")],
}
_ROLES = {"read": "mpiflow-viewer", "logs": "mpiflow-viewer", "stacks": "mpiflow-debugger"}
_OTHER_KINDS = {kind.name: kind for kind in (TRAIN_JOB, MPI_JOB)}


class _Shared(Generic[T]):
    def __init__(self, connection: Borrowed, make: Callable[[Borrowed], T]) -> None:
        self.connection, self.value = connection, make(connection)

    def close(self) -> None:
        self.value.close()


class ClusterAccount:
    local = False

    def __init__(self, connection: Connection, pool: Pool, known: Sequence[str] = ()) -> None:
        """`known` are namespaces to offer, if the user has rights there."""
        self._connection, self._pool, self._known = connection, pool, known
        self._api = Api(connection)
        self._answers = Reader(self._api)
        self.user()

    def user(self) -> str:
        """Raises if the cluster does not accept the credentials."""
        return preflight.user(self._answers.recent(REVIEW_SECONDS)) or "unknown"

    def first_namespace(self) -> str | None:
        return self._connection.namespace or next(iter(self.namespaces().items), None)

    def namespaces(self) -> Namespaces:
        def find() -> Namespaces:
            found = {*namespaces.candidates(self._api, self.user()), *self._known, self._connection.namespace} - {""}
            if self._may(EVERYWHERE, _READ):
                with suppress(NoController):
                    found |= {row.namespace for row in self._own_runs(EVERYWHERE)[0]}
                return Namespaces(items=tuple(sorted(found)), all=True)
            with ThreadPoolExecutor(16) as threads:
                verdicts = threads.map(lambda name: self._may(name, _READ[1:]), names := sorted(found))
                return Namespaces(
                    items=tuple(name for name, may in zip(names, verdicts, strict=True) if may), all=False
                )

        return self._answers.recent(REVIEW_SECONDS).once("namespaces", find)

    def permissions(self, namespace: str) -> Permissions:
        others = any(self._may(_valid(namespace), rights_to(kind, "get delete")) for kind in _OTHER_KINDS.values())
        allowed: dict[str, bool] = {action: self._may(namespace, rights) for action, rights in _RIGHTS.items()}
        return Permissions(**allowed, delete_other_jobs=others)

    def runs(self, namespace: str | None) -> RunList:
        namespace = EVERYWHERE if namespace is None else _valid(namespace)
        self._require(namespace, "read")
        rows, warnings = self._own_runs(namespace)
        if namespace and (problem := self._controller_problem(namespace)):
            warnings.append(problem)
        for kind in _OTHER_KINDS.values():
            rows += self._other_jobs(namespace, kind)
        return RunList(items=tuple(rows), warnings=tuple(warnings))

    def client(self, namespace: str, action: Action) -> Client:
        self._require(_valid(namespace), action)
        return Client(KubernetesBackend(api_client=Borrowed(self._connection, namespace)))

    def client_for_usage(self, namespace: str | None) -> Client:
        if namespace is not None:
            return self.client(namespace, "read")
        return Client(KubernetesBackend(api_client=Borrowed(self._connection, self.first_namespace() or EVERYWHERE)))

    def watch(self, namespace: str, run: str, action: Action) -> AbstractContextManager[WatchedRun]:
        self._require(_valid(namespace), action)
        return self._shared(namespace, (action, run), lambda lent: WatchedRun(KubernetesBackend(api_client=lent), run))

    def check(self, namespace: str, job: MPIJob) -> tuple[str, ...]:
        return warnings_of(local_code.prepare(self.client(namespace, "create").backend, job)[0])

    def advice(self, namespace: str, job: MPIJob) -> list[Advice]:
        self._require(_valid(namespace), "create")
        reader, resource = self._reader(namespace), job.resources.gpu_resource
        cost: list[Advice] = []
        with suppress(BadInput):  # The checks of a submit report that.
            job = (site := read_site(reader)).fill_in(job)[0]
            cost += site.prices.preview(job)
        return [*advise(job, quotas.queues(reader, resource), quotas.resource_quotas(reader, resource)), *cost]

    def queues(self, namespace: str) -> list[Queue]:
        self._require(_valid(namespace), "read")
        return quotas.queues(self._reader(namespace), Resources().gpu_resource)

    def delete_other_job(self, namespace: str, kind: OtherKind, name: str) -> None:
        if not self._may(_valid(namespace), rights_to(_OTHER_KINDS[kind], "get delete")):
            raise Denied(f"{self.user()} may not delete a {kind} in the namespace {namespace}. Ask an admin.")
        listing.delete_other_job(self._api.in_namespace(namespace), _OTHER_KINDS[kind], name)

    def close(self) -> None:
        """A shared stream may still use the connection, which closes once nothing does."""

    def _own_runs(self, namespace: str) -> tuple[list[RunSummary], list[str]]:
        with self._shared(namespace, TRAINING_RUN, lambda lent: listing.RunListing(Api(lent))) as runs:
            return runs.rows()

    def _other_jobs(self, namespace: str, kind: Kind) -> list[RunSummary]:
        """None of a kind that the user may not list."""
        jobs = self._objects(namespace, kind, lambda api: listing.other_jobs(api, kind))
        rows = listing.other_rows(self._api, jobs, ())
        if any(row.phase == Phase.QUEUED for row in rows):
            workload = self._answers.recent(DISCOVERY_SECONDS).kueue("Workload", namespaced=True)
            found = self._objects(namespace, workload, lambda api: Informer(api, workload)) if workload else ()
            return listing.other_rows(self._api, jobs, found)
        return rows

    def _objects(self, namespace: str, kind: Kind, make: Callable[[Api], Informer]) -> list[Object]:
        if not (self._answers.recent(DISCOVERY_SECONDS).serves(kind) and self._may(namespace, rights_to(kind, "list"))):
            return []
        with self._shared(namespace, kind, lambda lent: make(Api(lent))) as informer:
            return informer.items()

    def _controller_problem(self, namespace: str) -> str | None:
        try:
            self._answers.once((namespace, Heartbeat), lambda: Heartbeat(self._api.in_namespace(namespace))).check()
        except NoController as error:
            return f"Live runs are as they were last seen. {error}"
        return None

    @contextmanager
    def _shared(self, namespace: str, key: Hashable, make: Callable[[Borrowed], T]) -> Iterator[T]:
        """All who use one key must have passed the same review."""
        with self._pool.use((namespace, key), lambda: _Shared(Borrowed(self._connection, namespace), make)) as shared:
            shared.connection.lender = self._connection
            yield shared.value

    def _reader(self, namespace: str) -> Reader:
        reader = self._answers.once((namespace, Reader), lambda: Reader(self._api.in_namespace(namespace)))
        return reader.recent(QUOTA_SECONDS)

    def _may(self, namespace: str, rights: Sequence[Right]) -> bool:
        def may(right: Right) -> bool:
            answers, api = self._answers.recent(REVIEW_SECONDS), self._api.in_namespace(namespace)
            return bool(answers.once((namespace, right), lambda: allows(api, right)))

        return all(map(may, rights))

    def _require(self, namespace: str, action: Action) -> None:
        """The message is the same whether or not the namespace exists."""
        if lacking := next((right for right in _RIGHTS[action] if not self._may(namespace, [right])), None):
            where = f"in the namespace {namespace}" if namespace else "in all namespaces"
            raise Denied(
                f"{self.user()} may not {lacking.verb} {lacking.resource} {where}. Choose another namespace, or ask an "
                f"admin for the role {_ROLES.get(action, 'mpiflow-user')} there."
            )


def _valid(namespace: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise BadInput("A namespace's name has at most 63 lower-case letters, digits and '-'. Check the address.")
    return namespace
