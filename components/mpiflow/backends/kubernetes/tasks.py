"""Staging, collecting and other work next to the data, each as a small Job."""

import json
import time
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta

from mpiflow.backends.base import TaskState
from mpiflow.backends.kubernetes import actions, pod_facts
from mpiflow.backends.kubernetes.api import Api, ApiError
from mpiflow.backends.kubernetes.objects import (
    JOB,
    POD,
    Object,
    condition,
    containers,
    dig,
    has_ended,
    is_going,
    is_owned_by,
    label,
    name_of,
    uid_of,
)
from mpiflow.backends.kubernetes.render_parts import TASK_LABEL
from mpiflow.backends.kubernetes.render_task import restore_uris
from mpiflow.backends.kubernetes.watcher import Watcher
from mpiflow.errors import BadInput
from mpiflow.status import Fact
from mpiflow_initializers.tasks import TaskResult

PROGRESS_SECONDS = 20
START_TIMEOUT = timedelta(minutes=5)
"""For a task with no job to say otherwise."""


class Tasks:
    """The tasks that one watcher sees. With an `owner` (a record's UID), Jobs of any other are not ours."""

    def __init__(self, api: Api, watcher: Watcher, owner: str | None) -> None:
        self._api, self.watcher, self._owner = api, watcher, owner
        self._progress: dict[str, tuple[float, str]] = {}

    def state(
        self, name: str, render: Callable[[], Iterable[Object]], start_timeout: timedelta, *, with_progress: bool
    ) -> TaskState:
        job = self._job(name, fresh=False)
        if job is None:
            return self._start(name, render)
        pods = self._pods(job, fresh=False)
        if is_going(job) or (self._owner and not is_owned_by(job, self._owner)):
            return TaskState(detail="waiting for an earlier task to stop")
        if condition(job, "Complete", "Failed", "FailureTarget"):
            return self._ended(job, pods if any(map(has_ended, pods)) else self._pods(job, fresh=True))
        if result := _reported(pods):
            return TaskState(result)
        if running := next((pod for pod in pods if dig(pod, "status", "phase") == "Running"), None):
            if silent := pod_facts.unreachable(running, self._api.now()):
                return _failure(name, [silent])
            return TaskState(detail=self._last_line(running) if with_progress else "")
        return _waiting(job, pods, self.watcher.events(), self._api.now(), start_timeout)

    def drop(self, name: str) -> bool:
        for fresh in (False, True):
            job = self._job(name, fresh=fresh)
            if job and not is_going(job):
                self._api.delete(JOB, name)
                job = self._job(name, fresh=True)
            pods = [pod for pod in self.watcher.pods.items(fresh=fresh) if label(pod, TASK_LABEL) == name]
            actions.fence(self._api, pods)
            if job or not all(map(has_ended, pods)):
                return False
        return True

    def _start(self, name: str, render: Callable[[], Iterable[Object]]) -> TaskState:
        try:
            for body in render():
                stored = actions.ensure(self._api, body)
                if body["kind"] == JOB.name:
                    self.watcher.jobs.note(stored)
        except BadInput as error:
            return TaskState(TaskResult(error=str(error), bad_input=True))
        return TaskState()

    def _ended(self, job: Object, pods: list[Object]) -> TaskState:
        if result := _reported(pods):
            return TaskState(result)
        if not pods and condition(job, "Complete"):  # The result went with its pod, and any task may be repeated.
            self._api.delete(JOB, name_of(job))
            return TaskState()
        gone = [pod for pod in self.watcher.pods.departures() if is_owned_by(pod, uid_of(job))]
        return _failure(name_of(job), [fact for pod in pods or gone for fact in pod_facts.endings(pod)])

    def _last_line(self, pod: Object) -> str:
        asked, line = self._progress.get(uid_of(pod), (time.monotonic() - PROGRESS_SECONDS + 2, ""))
        if time.monotonic() - asked >= PROGRESS_SECONDS:
            asked = time.monotonic()
            try:
                stream = self._api.open(f"{self._api.path(POD, name_of(pod))}/log", {"tailLines": "1"})
                line = pod_facts.short(b"".join(stream.lines()).decode(errors="replace"))
            except ApiError:
                line = ""
        self._progress[uid_of(pod)] = (asked, line)
        return line

    def _job(self, name: str, *, fresh: bool) -> Object | None:
        return next((job for job in self.watcher.jobs.items(fresh=fresh) if name_of(job) == name), None)

    def _pods(self, job: Object, *, fresh: bool) -> list[Object]:
        return [pod for pod in self.watcher.pods.items(fresh=fresh) if is_owned_by(pod, uid_of(job))]


def _reported(pods: list[Object]) -> TaskResult | None:
    """What a task wrote as its termination message. After a crash the message is the end of its log instead."""
    for status in (status for pod in pods for status in containers(pod)):
        try:
            document = json.loads(dig(status, "state", "terminated", "message") or "")
            return TaskResult(restore_uris(document["value"]), document["error"], document["bad_input"])
        except (ValueError, KeyError, TypeError):
            continue
    return None


def _waiting(job: Object, pods: list[Object], events: list[Object], now: datetime, limit: timedelta) -> TaskState:
    if job["spec"].get("suspend"):
        return TaskState(detail="waiting in the namespace's default queue")
    facts = [fact for pod in pods for fact in pod_facts.obstacles(pod, events)]
    facts += pod_facts.refusals(job, pods, events)
    fatal = [fact for fact in facts if pod_facts.is_fatal(fact, now, limit) or (fact.time and now - fact.time > limit)]
    if fatal:
        error = f"The task {name_of(job)} cannot start: {fatal[0].message}"
        return TaskState(TaskResult(error=error, bad_input=fatal[0].reason != "Unschedulable"))
    return TaskState(detail=facts[0].message if facts else "")


def _failure(name: str, facts: list[Fact]) -> TaskState:
    cause = " ".join(fact.message for fact in facts) or "Its pod was deleted."
    return TaskState(TaskResult(error=f"The task {name} ended with no result. {cause}"))
