"""Starting, watching and ending the attempts of one run."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import timedelta

from mpiflow.backends.base import Observation
from mpiflow.backends.kubernetes import actions
from mpiflow.backends.kubernetes.api import Api
from mpiflow.backends.kubernetes.logs import AttemptLog, Position
from mpiflow.backends.kubernetes.objects import (
    POD,
    RUNTIME,
    TRAIN_JOB,
    Object,
    condition,
    containers,
    dig,
    has_ended,
    is_going,
    is_owned_by,
    label,
    moment,
    name_of,
)
from mpiflow.backends.kubernetes.observe import Snapshot, observe
from mpiflow.backends.kubernetes.pod_facts import is_running, role
from mpiflow.backends.kubernetes.render_parts import ATTEMPT_LABEL, LAUNCHER, RUN_LABEL
from mpiflow.backends.kubernetes.watcher import Watcher
from mpiflow.errors import Unavailable
from mpiflow.record import Record
from mpiflow.status import LogLine

WIND_DOWN = timedelta(seconds=30)
"""How long the controllers get to finish a TrainJob whose launcher has ended, before it is deleted instead."""


class Attempts:
    def __init__(self, api: Api, record: Record) -> None:
        self.uid = record.uid
        self.watcher = Watcher(api, RUN_LABEL, record.id)
        self._api = api
        self._lock = threading.Lock()
        self._logs: dict[int, AttemptLog] = {}

    def start(self, record: Record, render: Callable[[], Iterable[Object]]) -> None:
        pods = [pod for pod in self.watcher.pods.items(fresh=True) if role(pod)]
        if self._trainjob(record, fresh=True):
            return
        if _of_attempt(pods, record.attempt.number) or not all(map(has_ended, pods)):
            actions.fence(self._api, pods)
            raise Unavailable(f"The pods of an earlier run named {record.id} are still stopping.")
        for body in render():
            stored = actions.ensure(self._api, body)
            if body["kind"] == TRAIN_JOB.name:
                self.watcher.trainjobs.note(stored)

    def observe(self, record: Record) -> Observation:
        seen = self._snapshot(record, fresh=False)
        observation = observe(record.job, seen)
        if observation.state == "failed":  # Watches of different kinds lag by different amounts.
            seen = self._snapshot(record, fresh=True)
            observation = observe(record.job, seen)
        log = self._log(record, record.attempt.number)
        log.read(_launchers(seen.pods))
        log.save(now=log.complete)
        return replace(observation, last_output=log.last_output)

    def stop(self, record: Record) -> bool:
        if not (self._wind_down(record, fresh=False) and self._wind_down(record, fresh=True)):
            return False
        if not self._trainjob(record, fresh=False):  # The process that deleted it may have died before this line.
            self._api.delete(RUNTIME, record.attempt_name)
        if record.attempt.outcome == "cancelled":
            for trainjob in self.watcher.trainjobs.items():
                if int(label(trainjob, ATTEMPT_LABEL) or 0) < record.attempt.number:
                    remove_attempt(self._api, name_of(trainjob))
        return True

    def logs(self, record: Record, after: Position) -> Iterator[tuple[LogLine, str]]:
        for attempt in record.attempts:
            over = attempt is not record.attempt or attempt.step in ("collecting", "over")
            if attempt.number < after.attempt or (attempt.step == "staging" and not over):
                continue
            known = attempt.number in self._logs
            log = self._log(record, attempt.number)
            if not over:
                log.read(_launchers(_of_attempt(self.watcher.pods.items(), attempt.number)))
            elif not log.sealed:
                if known:
                    log.load()  # Another process may have seen an end that this one missed.
                log.read(_launchers(self._api.find(POD, f"{RUN_LABEL}={record.id},{ATTEMPT_LABEL}={attempt.number}")))
                log.sealed = log.complete
            yield from log.lines(after)

    def close(self) -> None:
        self.watcher.close()
        for log in list(self._logs.values()):
            log.close()

    def _snapshot(self, record: Record, *, fresh: bool) -> Snapshot:
        """Effects are read before their causes, so that a pod never seems lost when it was preempted."""
        watcher, number = self.watcher, record.attempt.number
        pods = _of_attempt(watcher.pods.items(fresh=fresh), number)
        jobs = _of_attempt(watcher.jobs.items(fresh=fresh), number)
        trainjob = self._trainjob(record, fresh=fresh)
        queued = trainjob is not None and bool(dig(trainjob, "spec", "suspend") or condition(trainjob, "Suspended"))
        running = any(is_running(pod) or has_ended(pod) for pod in _launchers(pods) if not is_going(pod))
        workloads = watcher.workloads(trainjob, fresh=fresh) if trainjob and queued else ()
        events = watcher.events(fresh=fresh) if workloads is None or not (queued or running) else ()
        departed = (_of_attempt(mirror.departures(), number) for mirror in (watcher.jobs, watcher.pods))
        return Snapshot(self._api.now(), trainjob, workloads, jobs, pods, events, *departed)

    def _wind_down(self, record: Record, *, fresh: bool) -> bool:
        number = record.attempt.number
        trainjob = self._trainjob(record, fresh=fresh)
        jobs = _of_attempt(self.watcher.jobs.items(fresh=fresh), number)
        pods = _of_attempt(self.watcher.pods.items(fresh=fresh), number)
        launchers, log = _launchers(pods), self._log(record, number)
        log.read(launchers)
        log.save(now=log.complete)
        if trainjob and not is_going(trainjob) and not self._ends_by_itself(record, trainjob, launchers):
            if log.complete or not all(map(has_ended, launchers)):  # An ended pod and its log would go at once.
                log.save(now=True)
                remove_attempt(self._api, name_of(trainjob))
            return False
        actions.fence(self._api, pods)
        if trainjob and not condition(trainjob, "Complete", "Failed"):
            return False
        return log.complete and all(map(has_ended, pods)) and (trainjob is not None or not jobs)

    def _ends_by_itself(self, record: Record, trainjob: Object, launchers: list[Object]) -> bool:
        """A finished TrainJob holds no quota, and stays for people to look at until it is swept."""
        if record.attempt.outcome == "cancelled":
            return False
        if condition(trainjob, "Complete", "Failed"):
            return True
        ends = [dig(status, "state", "terminated", "finishedAt") for pod in launchers for status in containers(pod)]
        ended = max(filter(None, map(moment, ends)), default=None)
        idle = all(has_ended(pod) and not is_going(pod) for pod in launchers)
        return idle and ended is not None and self._api.now() - ended < WIND_DOWN

    def _trainjob(self, record: Record, *, fresh: bool) -> Object | None:
        named = (item for item in self.watcher.trainjobs.items(fresh=fresh) if name_of(item) == record.attempt_name)
        return next((item for item in named if is_owned_by(item, record.uid)), None)

    def _log(self, record: Record, attempt: int) -> AttemptLog:
        with self._lock:
            if attempt not in self._logs:
                self._logs[attempt] = AttemptLog(self._api, record, attempt)
            return self._logs[attempt]


def remove_attempt(api: Api, name: str) -> None:
    api.delete(TRAIN_JOB, name)
    api.delete(RUNTIME, name)


def _of_attempt(items: Iterable[Object], number: int) -> list[Object]:
    return [item for item in items if role(item) and label(item, ATTEMPT_LABEL) == str(number)]


def _launchers(pods: Iterable[Object]) -> list[Object]:
    return [pod for pod in pods if role(pod) == LAUNCHER]
