"""The attempts of a run whose job is a manifest."""

from collections.abc import Iterable

from mpiflow.backends.base import Observation
from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.informer import Informer
from mpiflow.backends.kubernetes.api.objects import (
    JOB,
    MPI_JOB,
    POD,
    Object,
    condition,
    created,
    has_ended,
    is_terminating,
    moment,
)
from mpiflow.backends.kubernetes.attempts import WIND_DOWN, Attempts
from mpiflow.backends.kubernetes.observe.attempt import Snapshot
from mpiflow.backends.kubernetes.observe.pod_facts import OPERATOR_JOB_LABEL
from mpiflow.backends.kubernetes.render.common import JOB_SET_LABEL
from mpiflow.backends.kubernetes.user_manifests.observe import log_pods, observe_user_manifest
from mpiflow.model.record import Record


class UserManifestAttempts(Attempts):
    """Finds an attempt's Jobs and pods by the labels that their controller gives them."""

    def __init__(self, api: Api, record: Record) -> None:
        super().__init__(api, record)
        self._members: dict[int, tuple[Informer, Informer]] = {}

    def close(self) -> None:
        super().close()
        for mirrors in list(self._members.values()):
            for mirror in mirrors:
                mirror.close()

    def _mirrors(self, number: int) -> tuple[Informer, Informer]:
        if known := self._members.get(number):
            return known
        jobs = f"{'app' if self._kind == MPI_JOB else JOB_SET_LABEL}={self._run}-{number}"
        made = (
            Informer(self._api, JOB, labelSelector=jobs),
            Informer(self._api, POD, labelSelector=self._selector(number)),
        )
        return self._members.setdefault(number, made)

    def _selector(self, number: int) -> str:
        return f"{OPERATOR_JOB_LABEL if self._kind == MPI_JOB else JOB_SET_LABEL}={self._run}-{number}"

    def _of_attempt(self, items: Iterable[Object], number: int) -> list[Object]:
        return list(items)

    def _log_pods(self, pods: Iterable[Object]) -> list[Object]:
        return log_pods(pods)

    def _observe(self, record: Record, seen: Snapshot) -> Observation:
        return observe_user_manifest(record, seen)

    def _is_starting(self, record: Record, pods: list[Object]) -> bool:
        return record.attempt.started is None

    def _ends_by_itself(self, record: Record, owner: Object, launchers: list[Object]) -> bool:
        """Its controller may leave pods running after the end, as a runtime with no success policy does."""
        end = condition(owner, "Complete", "Succeeded", "Failed")
        if end is None or record.attempt.outcome == "cancelled":
            return False
        pods = self._mirrors(record.attempt.number)[1].items()
        recent = self._api.now() - (moment(end.get("lastTransitionTime")) or created(owner)) < WIND_DOWN
        return recent or all(has_ended(pod) or is_terminating(pod) for pod in pods)
