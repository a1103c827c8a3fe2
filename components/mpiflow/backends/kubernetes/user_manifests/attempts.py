"""The attempts of a run whose job is a user manifest."""

from collections.abc import Iterable

from mpiflow.backends.base import Observation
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
    transition_time,
)
from mpiflow.backends.kubernetes.attempts import FINISH_TIMEOUT, Attempts
from mpiflow.backends.kubernetes.observe.attempt import Snapshot
from mpiflow.backends.kubernetes.observe.pod_facts import OPERATOR_JOB_LABEL
from mpiflow.backends.kubernetes.render.common import JOB_SET_LABEL
from mpiflow.backends.kubernetes.user_manifests.observe import log_pods, observe_user_manifest
from mpiflow.model.record import Record


class UserManifestAttempts(Attempts):
    """Finds an attempt's Jobs and pods by the labels that their controller gives them."""

    def _members_of(self, number: int) -> tuple[Informer, Informer]:
        name, mpi_job = f"{self._run}-{number}", self._kind == MPI_JOB
        jobs, pods = ("app", OPERATOR_JOB_LABEL) if mpi_job else (JOB_SET_LABEL, JOB_SET_LABEL)
        return self._informers.matching(JOB, jobs, name), self._informers.matching(POD, pods, name)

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
        pods = self._members_of(record.attempt.number)[1].items()
        recent = self._api.now() - (transition_time(end) or created(owner)) < FINISH_TIMEOUT
        return recent or all(has_ended(pod) or is_terminating(pod) for pod in pods)
