"""Starting, watching and ending the attempts of one run."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta

from mpiflow.backends.base import Observation
from mpiflow.backends.kubernetes.api import actions
from mpiflow.backends.kubernetes.api.client import Api
from mpiflow.backends.kubernetes.api.informer import Informer
from mpiflow.backends.kubernetes.api.objects import (
    JOB,
    POD,
    RUNTIME,
    TRAIN_JOB,
    Kind,
    Object,
    containers,
    dig,
    has_ended,
    is_owned_by,
    is_terminating,
    label,
    name_of,
    parse_time,
    uid_of,
)
from mpiflow.backends.kubernetes.logs import saved_log
from mpiflow.backends.kubernetes.logs.attempt_log import CLIENT_MEMORY, AttemptLog, Position
from mpiflow.backends.kubernetes.observe.attempt import Snapshot, is_over, is_suspended, observe
from mpiflow.backends.kubernetes.observe.informers import Informers
from mpiflow.backends.kubernetes.observe.pod_facts import (
    KILLED_EXIT_CODES,
    exit_code,
    is_running,
    node_of,
    role,
    unreachable,
)
from mpiflow.backends.kubernetes.observe.scheduling import in_volcano_group
from mpiflow.backends.kubernetes.render.common import ATTEMPT_LABEL, LAUNCHER, RUN_LABEL
from mpiflow.backends.kubernetes.renderer import Renderer
from mpiflow.backends.kubernetes.user_manifests.render import kind_of
from mpiflow.diagnosis.metric_history import MetricHistory, join_series
from mpiflow.errors import Unavailable
from mpiflow.model.record import Record
from mpiflow.model.series import Series
from mpiflow.model.status import LogLine

FINISH_TIMEOUT = timedelta(seconds=30)
"""How long the controllers have to finish a TrainJob whose launcher has exited, before it is deleted."""


class Attempts:
    def __init__(
        self, api: Api, informers: Informers, renderer: Renderer, record: Record, *, memory: int = CLIENT_MEMORY
    ) -> None:
        self._memory = memory
        self._run = record.id
        self._kind = kind_of(record.job)
        self._informers = informers
        self._renderer = renderer
        self._api = api
        self._lock = threading.Lock()
        self._logs: dict[int, AttemptLog] = {}

    def start(self, record: Record) -> None:
        pods = [pod for pod in self._members_of(record.attempt.number)[1].items(fresh=True) if role(pod)]
        if self._owner(record, fresh=True):
            return
        if self._of_attempt(pods, record.attempt.number) or not all(map(has_ended, pods)):
            actions.fence(self._api, pods)
            raise Unavailable(f"The pods of an earlier run named {record.id} are still stopping.")
        for body in self._renderer.attempt(record):
            stored = actions.ensure(self._api, body)
            if body["kind"] == self._kind.name:
                self._informers.owners.update(stored)

    def observe(self, record: Record) -> Observation:
        seen = self._snapshot(record, fresh=False)
        observation = self._observe(record, seen)
        if observation.state == "failed":  # Watches of different kinds lag by different amounts.
            seen = self._snapshot(record, fresh=True)
            observation = self._observe(record, seen)
        if observation.state in ("running", "starting") and not record.job.manifest:
            observation = replace(observation, warnings=tuple(self._replace_unreachable(seen)))
        return replace(observation, last_output=self._save_log(record, seen.pods).last_output)

    def stop(self, record: Record) -> bool:
        if not (self._shut_down(record, fresh=False) and self._shut_down(record, fresh=True)):
            return False
        if not self._owner(record, fresh=False):  # The process that deleted it may have died halfway.
            _remove_runtime(self._api, self._kind, record.attempt_name, record.uid)
        if record.attempt.outcome == "cancelled":
            for owner in self._informers.owners.items():
                if is_owned_by(owner, record.uid) and int(label(owner, ATTEMPT_LABEL) or 0) < record.attempt.number:
                    remove_attempt(self._api, self._kind, owner, record.uid)
        return True

    def logs(self, record: Record, after: Position) -> Iterator[tuple[LogLine, str]]:
        for attempt in _launched(record):
            if attempt >= after.attempt:
                yield from self._log_so_far(record, attempt).lines(after)

    def series(self, record: Record) -> list[Series]:
        def history(attempt: int) -> MetricHistory:
            if _is_over(record, attempt):
                return saved_log.fetch(self._api, record, attempt).history
            return self._log_so_far(record, attempt).history()

        return join_series(map(history, _launched(record)), record.created.timestamp())

    def pods(self, record: Record) -> list[Object]:
        """The newest attempt's, read now."""
        return self._of_attempt(self._api.find(POD, self._selector(record.attempt.number)), record.attempt.number)

    def close(self) -> None:
        for log in list(self._logs.values()):
            log.close()

    def _replace_unreachable(self, seen: Snapshot) -> Iterator[str]:
        """Kubernetes would wait five minutes more. The launcher's Job would wait for ever, so it goes too.

        Gives a warning for each pod.
        """
        for pod in (pod for pod in seen.pods if unreachable(pod, seen.now)):
            for job in (job for job in seen.jobs if role(job) == LAUNCHER and is_owned_by(pod, uid_of(job))):
                actions.delete_exactly(self._api, JOB, job)
            actions.delete_exactly(self._api, POD, pod, gracePeriodSeconds=0)
            yield f"The node {node_of(pod)} stopped answering, so its pods were replaced. Tell the cluster's admin."

    def _members_of(self, number: int) -> tuple[Informer, Informer]:
        """The informers for an attempt's Jobs and pods. They may hold other objects too."""
        return self._informers.jobs, self._informers.pods

    def _selector(self, number: int) -> str:
        return f"{RUN_LABEL}={self._run},{ATTEMPT_LABEL}={number}"

    def _of_attempt(self, items: Iterable[Object], number: int) -> list[Object]:
        return [item for item in items if role(item) and label(item, ATTEMPT_LABEL) == str(number)]

    def _log_pods(self, pods: Iterable[Object]) -> list[Object]:
        """The pods whose log is the attempt's."""
        return [pod for pod in pods if role(pod) == LAUNCHER]

    def _observe(self, record: Record, seen: Snapshot) -> Observation:
        return observe(record.job, seen)

    def _is_starting(self, record: Record, pods: list[Object]) -> bool:
        """Also while a lost pod is being replaced."""
        present = [pod for pod in pods if not is_terminating(pod)]
        if any(exit_code(pod) not in (None, *KILLED_EXIT_CODES) for pod in self._log_pods(present)):
            return False
        return sum(map(is_running, present)) <= record.job.workers

    def _snapshot(self, record: Record, *, fresh: bool) -> Snapshot:
        """Pods are read before their owner, so that a preempted pod never looks lost."""
        informers, number = self._informers, record.attempt.number
        members = self._members_of(number)
        pods, jobs = (self._of_attempt(informer.items(fresh=fresh), number) for informer in reversed(members))
        owner = self._owner(record, fresh=fresh)
        queued = owner is not None and is_suspended(owner)
        starting = not queued and self._is_starting(record, pods)
        workloads = informers.workloads(owner, fresh=fresh) if owner and queued else ()
        events = informers.events(pods, fresh=fresh) if workloads is None or starting else ()
        gone_jobs, gone_pods = (self._of_attempt(informer.deletions(), number) for informer in members)
        terminating = informers.terminating(pods, events) if starting else ()
        now, has_run = self._api.now(), record.attempt.started is not None
        return Snapshot(now, owner, workloads, jobs, pods, events, gone_jobs, gone_pods, terminating, has_run)

    def _shut_down(self, record: Record, *, fresh: bool) -> bool:
        number = record.attempt.number
        owner = self._owner(record, fresh=fresh)
        jobs, pods = (self._of_attempt(informer.items(fresh=fresh), number) for informer in self._members_of(number))
        launchers, log = self._log_pods(pods), self._save_log(record, pods)
        may_stay = owner and not self._holds_a_volcano_queue(jobs) and self._ends_by_itself(record, owner, launchers)
        if owner and not is_terminating(owner) and not may_stay:
            if log.complete or not all(map(has_ended, launchers)):  # Deleting an ended pod loses its log at once.
                log.save_before_deletion()
                remove_attempt(self._api, self._kind, owner, record.uid)
            return False
        actions.fence(self._api, pods)
        for pod in (pod for pod in pods if is_terminating(pod) and unreachable(pod, self._api.now())):
            actions.delete_exactly(self._api, POD, pod, gracePeriodSeconds=0)  # Its grace period has not even begun.
        if owner and not is_over(owner):
            return False
        return log.complete and all(map(has_ended, pods)) and (owner is not None or not jobs)

    def _holds_a_volcano_queue(self, jobs: list[Object]) -> bool:
        """Before 2.4, Trainer keeps a finished TrainJob's PodGroup, for which Volcano goes on reserving resources."""
        return self._kind == TRAIN_JOB and any(in_volcano_group(job["spec"]["template"]) for job in jobs)

    def _ends_by_itself(self, record: Record, owner: Object, launchers: list[Object]) -> bool:
        """A finished TrainJob holds no quota, so it stays for inspection until it is garbage collected."""
        if record.attempt.outcome == "cancelled":
            return False
        if is_over(owner):
            return True
        ends = [dig(status, "state", "terminated", "finishedAt") for pod in launchers for status in containers(pod)]
        ended = max(filter(None, map(parse_time, ends)), default=None)
        idle = all(has_ended(pod) and not is_terminating(pod) for pod in launchers)
        return idle and ended is not None and self._api.now() - ended < FINISH_TIMEOUT

    def _owner(self, record: Record, *, fresh: bool) -> Object | None:
        named = (item for item in self._informers.owners.items(fresh=fresh) if name_of(item) == record.attempt_name)
        return next((item for item in named if is_owned_by(item, record.uid)), None)

    def _log(self, record: Record, attempt: int) -> AttemptLog:
        """The controller holds one attempt's log at a time."""
        with self._lock:
            if attempt not in self._logs:
                log = AttemptLog(self._api, record, attempt, self._memory)
                if log.frugal:
                    self.close()
                    self._logs.clear()
                self._logs[attempt] = log
            return self._logs[attempt]

    def _save_log(self, record: Record, pods: Iterable[Object]) -> AttemptLog:
        """Reads the newest attempt's new lines, and saves them when that is due."""
        log = self._log(record, record.attempt.number)
        log.read(self._log_pods(pods), lambda: self._log_pods(self.pods(record)))
        log.save(now=log.complete)
        return log

    def _log_so_far(self, record: Record, attempt: int) -> AttemptLog:
        log = self._log(record, attempt)
        if not log.sealed and _is_over(record, attempt):
            log.seal(self._log_pods(self._api.find(POD, self._selector(attempt))))
        elif not log.sealed:
            log.follow(self._log_pods(self._of_attempt(self._members_of(attempt)[1].items(), attempt)))
        return log


def _launched(record: Record) -> range:
    """The attempts that may have a log, also those that the record no longer lists."""
    return range(1, record.attempt.number + (record.attempt.step != "staging"))


def _is_over(record: Record, attempt: int) -> bool:
    """The controller saves an attempt's last lines before it records this."""
    return attempt < record.attempt.number or record.attempt.step in ("collecting", "over")


def remove_attempt(api: Api, kind: Kind, attempt: Object, run_uid: str) -> None:
    """`attempt` is a TrainJob or MPIJob of the run."""
    actions.delete_exactly(api, kind, attempt)
    _remove_runtime(api, kind, name_of(attempt), run_uid)


def _remove_runtime(api: Api, kind: Kind, name: str, run_uid: str) -> None:
    if kind == TRAIN_JOB:
        actions.delete_owned(api, RUNTIME, name, run_uid)
