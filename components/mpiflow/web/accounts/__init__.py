"""Whom the routes act as: the user of this machine, or a user of a cluster."""

from contextlib import AbstractContextManager
from typing import Literal, Protocol

from mpiflow.client import Client
from mpiflow.job import MPIJob
from mpiflow.model.quota import Advice, Queue
from mpiflow.web.models import Namespaces, Permissions, RunList
from mpiflow.web.watched_run import WatchedRun

Action = Literal["read", "logs", "create", "cancel", "retry", "delete", "stacks"]
OtherKind = Literal["TrainJob", "MPIJob"]


class Account(Protocol):
    """Every method that takes a namespace raises `Denied` unless the user has the right to what it gives."""

    local: bool

    def user(self) -> str: ...

    def first_namespace(self) -> str | None: ...

    def namespaces(self) -> Namespaces: ...

    def permissions(self, namespace: str) -> Permissions: ...

    def runs(self, namespace: str | None) -> RunList:
        """Of all namespaces if there is none. In no order."""

    def client(self, namespace: str, action: Action) -> Client:
        """It has the user's own credentials."""

    def client_for_usage(self, namespace: str | None) -> Client:
        """With no namespace it is for all that the user may read, which the cluster decides."""

    def watch(self, namespace: str, run: str, action: Literal["read", "logs"]) -> AbstractContextManager[WatchedRun]:
        """Only for reading: it may have the credentials of another user with the same rights."""

    def check(self, namespace: str, job: MPIJob) -> tuple[str, ...]:
        """The warnings of a submit. Raises `InvalidJob` if it would fail."""

    def advice(self, namespace: str, job: MPIJob) -> list[Advice]:
        """About the quota for the job's GPUs, and their cost."""

    def queues(self, namespace: str) -> list[Queue]: ...

    def delete_other_job(self, namespace: str, kind: OtherKind, name: str) -> None: ...
