"""The informers for one run, or for one standalone task."""

from collections.abc import Sequence

from mpiflow.backends.kubernetes.api.client import Api, ApiError, Forbidden
from mpiflow.backends.kubernetes.api.informer import Informer
from mpiflow.backends.kubernetes.api.objects import (
    CONFIG_MAP,
    EVENT,
    JOB,
    POD,
    TRAIN_JOB,
    WORKLOAD,
    WORKLOAD_V1BETA1,
    Kind,
    Object,
    uid_of,
)
from mpiflow.backends.kubernetes.observe import scheduling
from mpiflow.backends.kubernetes.observe.pod_facts import unschedulable


class Informers:
    """An informer costs nothing until it is read, and stops watching once it is no longer read."""

    def __init__(self, api: Api, label: str, name: str, kind: Kind = TRAIN_JOB) -> None:
        def is_about_run(event: Object) -> bool:
            return name in event["involvedObject"].get("name", "")

        def from_an_autoscaler(event: Object) -> bool:
            return is_about_run(event) and event.get("reason") in (*scheduling.SCALING_UP, *scheduling.NOT_SCALING_UP)

        stopped = f"involvedObject.kind={kind.name},reason=Stopped"
        self._api = api
        self.record = Informer(api, CONFIG_MAP, fieldSelector=f"metadata.name={name}")
        self.owners = Informer(api, kind, labelSelector=f"{label}={name}")
        self.jobs = Informer(api, JOB, labelSelector=f"{label}={name}")
        self.pods = Informer(api, POD, labelSelector=f"{label}={name}")
        self._warnings = Informer(api, EVENT, is_about_run, fieldSelector="type=Warning")
        self._evictions = Informer(api, EVENT, is_about_run, fieldSelector=stopped)
        self._scaling = Informer(api, EVENT, from_an_autoscaler, fieldSelector="involvedObject.kind=Pod,type=Normal")
        self._terminating = Informer(api, POD, scheduling.is_in_grace_period)
        self._by_selector: dict[tuple[Kind, str], Informer] = {}
        self._workload_kinds = [WORKLOAD, WORKLOAD_V1BETA1]
        self._may_read_events = True

    def matching(self, kind: Kind, selector: str) -> Informer:
        """The informer for another label selector."""
        return self._by_selector.setdefault((kind, selector), Informer(self._api, kind, labelSelector=selector))

    def events(self, pods: Sequence[Object] = (), *, fresh: bool = False) -> list[Object]:
        """Warnings, Kueue's evictions if its Workloads cannot be read, and an autoscaler's if a pod fits no node."""
        informers = [self._warnings] if self._workload_kinds else [self._warnings, self._evictions]
        informers += [self._scaling] if any(map(unschedulable, pods)) else []
        try:
            return [event for informer in informers if self._may_read_events for event in informer.items(fresh=fresh)]
        except Forbidden:
            self._may_read_events = False
            return []

    def terminating(self, pods: Sequence[Object], events: Sequence[Object]) -> list[Object]:
        """The namespace's terminating and recently deleted pods. Watched only while ours lack room or quota."""
        over_quota = any("exceeded quota" in event.get("message", "") for event in events)
        if not over_quota and not scheduling.lacks_room(pods):
            return []
        self._terminating.items()
        return self._terminating.deletions()

    def workloads(self, owner: Object, *, fresh: bool = False) -> list[Object] | None:
        """None if they cannot be read: Kubeflow's own user roles do not allow it."""
        while self._workload_kinds:
            informer = self.matching(self._workload_kinds[0], f"kueue.x-k8s.io/job-uid={uid_of(owner)}")
            try:
                return informer.items(fresh=fresh)
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                informer.close()
                self._workload_kinds = self._workload_kinds[1:]
        return None

    def close(self) -> None:
        others = (self._warnings, self._evictions, self._scaling, self._terminating)
        for informer in (self.record, self.owners, self.jobs, self.pods, *others, *self._by_selector.values()):
            informer.close()
