"""The informers for one run, or for one standalone task."""

from collections.abc import Callable, Sequence

from mpiflow.backends.kubernetes.api.client import Api, ApiError, Forbidden
from mpiflow.backends.kubernetes.api.informer import Informer
from mpiflow.backends.kubernetes.api.objects import (
    EVENT,
    JOB,
    POD,
    TRAIN_JOB,
    WORKLOAD,
    WORKLOAD_V1BETA1,
    Kind,
    Object,
    label,
    uid_of,
)
from mpiflow.backends.kubernetes.api.watch import Watch
from mpiflow.backends.kubernetes.observe import scheduling
from mpiflow.backends.kubernetes.observe.pod_facts import unschedulable


class SharedWatches:
    """The watches that all of a namespace's runs share, so that their number does not grow with the runs."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._watches: dict[object, Watch] = {}

    def get(self, kind: Kind, **selectors: str) -> Watch:
        return self._watches.setdefault((kind, *selectors.items()), Watch(self._api, kind, **selectors))


class Informers:
    """An informer costs nothing until it is read, and stops watching once it is no longer read."""

    def __init__(
        self,
        api: Api,
        key: str,
        name: str,
        kind: Kind = TRAIN_JOB,
        shared: SharedWatches | None = None,
        on_change: Callable[[], None] | None = None,
    ) -> None:
        """For the objects whose label `key` is `name`."""

        def is_about_run(event: Object) -> bool:
            return name in event["involvedObject"].get("name", "")

        def from_an_autoscaler(event: Object) -> bool:
            return is_about_run(event) and event.get("reason") in (*scheduling.SCALING_UP, *scheduling.NOT_SCALING_UP)

        stopped = f"involvedObject.kind={kind.name},reason=Stopped"
        self._api, self._shared, self._on_change = api, shared, on_change
        self._by_label: dict[tuple[Kind, str, str], Informer] = {}
        self.owners, self.jobs, self.pods = (self.matching(each, key, name) for each in (kind, JOB, POD))
        self._warnings = self._events(is_about_run, "type=Warning")
        self._evictions = self._events(is_about_run, stopped)
        self._scaling = self._events(from_an_autoscaler, "involvedObject.kind=Pod,type=Normal")
        self._pod_groups = self._events(is_about_run, "involvedObject.kind=PodGroup,type=Normal")
        self._terminating = Informer(api, POD, scheduling.is_in_grace_period, shared.get(POD) if shared else None)
        self._workload_kinds = [WORKLOAD, WORKLOAD_V1BETA1]
        self._may_read_events = True

    def matching(self, kind: Kind, key: str, value: str) -> Informer:
        """The informer for the objects with a label."""
        if (kind, key, value) not in self._by_label:
            watch = self._shared.get(kind, labelSelector=key) if self._shared else None
            informer = Informer(
                self._api,
                kind,
                lambda item: label(item, key) == value,
                watch,
                self._on_change,
                labelSelector=f"{key}={value}",
            )
            self._by_label.setdefault((kind, key, value), informer)
        return self._by_label[kind, key, value]

    def _events(self, predicate: Callable[[Object], bool], fields: str) -> Informer:
        watch = self._shared.get(EVENT, fieldSelector=fields) if self._shared else None
        return Informer(self._api, EVENT, predicate, watch, self._on_change, fieldSelector=fields)

    def events(self, pods: Sequence[Object] = (), *, fresh: bool = False) -> list[Object]:
        """Warnings; Kueue's evictions if Workloads cannot be read; an autoscaler's and Volcano's if a pod waits."""
        informers = [self._warnings] if self._workload_kinds else [self._warnings, self._evictions]
        unplaced = list(filter(unschedulable, pods))
        informers += [self._scaling] if unplaced else []
        informers += [self._pod_groups] if any(map(scheduling.in_volcano_group, unplaced)) else []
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
            informer = self.matching(self._workload_kinds[0], "kueue.x-k8s.io/job-uid", uid_of(owner))
            try:
                return informer.items(fresh=fresh)
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                informer.close()
                self._workload_kinds = self._workload_kinds[1:]
        return None

    def close(self) -> None:
        others = (self._warnings, self._evictions, self._scaling, self._pod_groups, self._terminating)
        for informer in (*others, *self._by_label.values()):
            informer.close()
