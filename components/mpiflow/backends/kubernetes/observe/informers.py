"""The mirrors through which one process sees one run, or one task that belongs to no run."""

from collections.abc import Sequence

from mpiflow.backends.kubernetes.api.client import Api, ApiError, Forbidden
from mpiflow.backends.kubernetes.api.informer import Informer
from mpiflow.backends.kubernetes.api.objects import (
    CONFIG_MAP,
    EVENT,
    JOB,
    OLD_WORKLOAD,
    POD,
    TRAIN_JOB,
    WORKLOAD,
    Kind,
    Object,
    uid_of,
)
from mpiflow.backends.kubernetes.observe import scheduling


class Watcher:
    """A mirror costs nothing until it is read, and its watch ends once it is no longer read."""

    def __init__(self, api: Api, label: str, name: str, kind: Kind = TRAIN_JOB) -> None:
        def concerns_us(event: Object) -> bool:
            return name in event["involvedObject"].get("name", "")

        def from_an_autoscaler(event: Object) -> bool:
            return concerns_us(event) and event.get("reason") in (*scheduling.SCALING_UP, *scheduling.NOT_SCALING_UP)

        stopped = f"involvedObject.kind={kind.name},reason=Stopped"
        self._api = api
        self.record = Informer(api, CONFIG_MAP, fieldSelector=f"metadata.name={name}")
        self.owners = Informer(api, kind, labelSelector=f"{label}={name}")
        self.jobs = Informer(api, JOB, labelSelector=f"{label}={name}")
        self.pods = Informer(api, POD, labelSelector=f"{label}={name}")
        self._warnings = Informer(api, EVENT, concerns_us, fieldSelector="type=Warning")
        self._evictions = Informer(api, EVENT, concerns_us, fieldSelector=stopped)
        self._scaling = Informer(api, EVENT, from_an_autoscaler, fieldSelector="involvedObject.kind=Pod,type=Normal")
        self._leaving = Informer(api, POD, scheduling.is_leaving)
        self._workloads: dict[str, Informer] = {}
        self._workload_kinds = [WORKLOAD, OLD_WORKLOAD]
        self._may_read_events = True

    def events(self, pods: Sequence[Object] = (), *, fresh: bool = False) -> list[Object]:
        """Warnings, Kueue's evictions if its Workloads cannot be read, and an autoscaler's if a pod fits no node."""
        mirrors = [self._warnings] if self._workload_kinds else [self._warnings, self._evictions]
        mirrors += [self._scaling] if any(map(scheduling.unschedulable, pods)) else []
        try:
            return [event for mirror in mirrors if self._may_read_events for event in mirror.items(fresh=fresh)]
        except Forbidden:
            self._may_read_events = False
            return []

    def leaving(self, pods: Sequence[Object], events: Sequence[Object]) -> list[Object]:
        """The namespace's pods that are being deleted, or lately were. Watched only while ours lack room or quota."""
        if not scheduling.lacks_room(pods) and not any(
            "exceeded quota" in event.get("message", "") for event in events
        ):
            return []
        self._leaving.items()
        return self._leaving.departures()

    def workloads(self, owner: Object, *, fresh: bool = False) -> list[Object] | None:
        """None if they cannot be read: Kubeflow's own user roles do not allow it."""
        uid = uid_of(owner)
        while self._workload_kinds:
            selector = f"kueue.x-k8s.io/job-uid={uid}"
            mirror = self._workloads.setdefault(
                uid, Informer(self._api, self._workload_kinds[0], labelSelector=selector)
            )
            try:
                return mirror.items(fresh=fresh)
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                self._workloads.pop(uid, mirror).close()
                self._workload_kinds = self._workload_kinds[1:]
        return None

    def close(self) -> None:
        others = (self._warnings, self._evictions, self._scaling, self._leaving)
        for mirror in (self.record, self.owners, self.jobs, self.pods, *others, *self._workloads.values()):
            mirror.close()
