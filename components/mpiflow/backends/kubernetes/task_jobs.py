"""Tasks (staging, uploading, collecting and the like) as Kubernetes Jobs."""

import json
import re
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import NamedTuple

from mpiflow.backends.base import TaskState
from mpiflow.backends.kubernetes.api import actions
from mpiflow.backends.kubernetes.api.client import Api, ApiError, Forbidden
from mpiflow.backends.kubernetes.api.objects import (
    JOB,
    POD,
    Object,
    condition,
    containers,
    created,
    dig,
    has_ended,
    is_owned_by,
    is_terminating,
    label,
    name_of,
    uid_of,
)
from mpiflow.backends.kubernetes.observe import pod_facts, scheduling
from mpiflow.backends.kubernetes.observe.informers import Informers
from mpiflow.backends.kubernetes.observe.queue import observe_queue, suspended_since
from mpiflow.backends.kubernetes.render.common import TASK_LABEL
from mpiflow.backends.kubernetes.render.task_job import restore_uris
from mpiflow.backends.kubernetes.site import SITE_CONFIG, uses_kueue
from mpiflow.errors import BadInput
from mpiflow.job.sections import Scheduling
from mpiflow.job.units import format_duration
from mpiflow.job.user_manifest import QUEUE_LABEL
from mpiflow.model.status import Fact
from mpiflow_initializers.tasks.spec import TaskResult

PROGRESS_SECONDS = 20
START_TIMEOUT = timedelta(minutes=5)
"""The minimum time that a task may go without progress, whatever its job's `start_timeout`."""
QUEUE_TIMEOUT = timedelta(hours=1)
"""For a task that Kueue holds, unless its job has a `queue_timeout`."""
NEW_HELPER_INTERVAL = timedelta(seconds=30)
_HELPER_TOO_OLD = "Cannot read the task (version "
_OUTSIDE_ITS_MOUNTS = re.compile(r"pvc://\S+ is not mounted here|/pvc/.* is a broken link")
_WHOLE_CLAIMS = "mpiflow.dev/whole-claims"


class TaskNeeds(NamedTuple):
    """What a task's Job turned out to lack, and gets when it is recreated."""

    queue: bool = False
    """Kueue holds every Job in the namespace, and admits none that names no queue."""
    whole_claims: bool = False
    """A model pointer or a link leads out of the folders that were mounted."""


Render = Callable[[TaskNeeds], Iterable[Object]]


class TaskJobs:
    """The tasks of one run, or one standalone task. `owner` is the run's UID."""

    def __init__(self, api: Api, informers: Informers, owner: str | None) -> None:
        self._api, self._informers, self._owner = api, informers, owner
        self._progress: dict[str, tuple[float, str]] = {}
        self._needs: dict[str, TaskNeeds] = {}

    def state(
        self, name: str, render: Render, scheduling: Scheduling, *, with_progress: bool = True, patient: bool = False
    ) -> TaskState:
        """A `patient` task outlasts a helper image that is too old for it, as in the middle of an upgrade."""
        job = self._job(name, fresh=False)
        if job is None:
            return self._start(name, render)
        pods = self._pods(job, fresh=False)
        if is_terminating(job) or (self._owner and not is_owned_by(job, self._owner)):
            return TaskState(detail="waiting for an earlier task to stop")
        over = condition(job, "Complete", "Failed", "FailureTarget")
        if over and not any(map(has_ended, pods)):
            pods = self._pods(job, fresh=True)
        if result := _reported_result(pods):
            if _OUTSIDE_ITS_MOUNTS.search(result.error or "") and not _needs_of(job).whole_claims:
                return self._recreate(job, render, _needs_of(job)._replace(whole_claims=True))
            if patient and (result.error or "").startswith(_HELPER_TOO_OLD):
                return self._await_new_helper(job)
            return TaskState(result)
        if over:
            return self._ended(job, pods)
        if job["spec"].get("suspend"):
            return self._queued(job, render, scheduling)
        if running := next((pod for pod in pods if dig(pod, "status", "phase") == "Running"), None):
            if unreachable := pod_facts.unreachable(running, self._api.now()):
                return _failure(name, [unreachable])
            return TaskState.running(self._last_line(running) if with_progress else "")
        return self._waiting(job, pods, max(scheduling.start_timeout, START_TIMEOUT))

    def close(self) -> None:
        self._informers.close()

    def drop(self, name: str) -> bool:
        for fresh in (False, True):
            job = self._job(name, fresh=fresh)
            if job and not is_terminating(job) and (not self._owner or is_owned_by(job, self._owner)):
                actions.delete_exactly(self._api, JOB, job)
                job = self._job(name, fresh=True)
            pods = [pod for pod in self._informers.pods.items(fresh=fresh) if label(pod, TASK_LABEL) == name]
            actions.fence(self._api, pods)
            if job or not all(map(has_ended, pods)):
                return False
        return True

    def _start(self, name: str, render: Render) -> TaskState:
        needs = self._needs.get(name, TaskNeeds())
        try:
            for body in render(needs):
                if needs.whole_claims and body["kind"] == JOB.name:
                    body["metadata"]["labels"][_WHOLE_CLAIMS] = "true"
                stored = actions.ensure(self._api, body)
                if body["kind"] == JOB.name:
                    self._informers.jobs.update(stored)
        except Forbidden:
            raise
        except BadInput as error:
            return TaskState(TaskResult(error=str(error), bad_input=True))
        return TaskState()

    def _recreate(self, job: Object, render: Render, needs: TaskNeeds) -> TaskState:
        self._needs[name_of(job)] = needs
        actions.delete_exactly(self._api, JOB, job)
        return self._start(name_of(job), render)

    def _await_new_helper(self, job: Object) -> TaskState:
        if self._api.now() - created(job) > NEW_HELPER_INTERVAL:
            actions.delete_exactly(self._api, JOB, job)
        return TaskState(detail=f"waiting for a helper_image in {SITE_CONFIG} that is as new as the controller")

    def _queued(self, job: Object, render: Render, scheduling: Scheduling) -> TaskState:
        """Kueue suspends a Job that names no queue if there is a LocalQueue `default`, or if it manages all Jobs."""
        queue = label(job, QUEUE_LABEL)
        if not queue and uses_kueue(scheduling):
            return self._recreate(job, render, _needs_of(job)._replace(queue=True))
        now, limit = self._api.now(), scheduling.queue_timeout or QUEUE_TIMEOUT
        workloads = self._informers.workloads(job)
        seen = observe_queue(job, workloads, self._informers.events() if workloads is None else (), now)
        if not queue:
            why = "Kueue holds every Job here, and neither the job nor mpiflow-config names a queue."
        elif seen.state == "failed":
            why = f"Kueue holds it in the queue {queue}: {seen.detail}"
        elif now - suspended_since(job) > limit:
            why = f"Kueue has held it in the queue {queue} for {format_duration(limit)}; {seen.detail}"
        else:
            return TaskState(detail=seen.detail)
        return _cannot_start(job, why, bad_input=True)

    def _waiting(self, job: Object, pods: list[Object], limit: timedelta) -> TaskState:
        events, now = self._informers.events(pods), self._api.now()
        terminating = self._informers.terminating(pods, events)
        facts = [fact for pod in pods for fact in pod_facts.obstacles(pod, events)]
        facts += pod_facts.pod_rejections(job, pods, events)
        progress, room = scheduling.latest_progress(pods, events), scheduling.making_room(pods, terminating)
        for fact in facts:
            if fact.reason == "Unschedulable":
                since = max(filter(None, (fact.time, progress.time if progress else None, room.time if room else None)))
                if now - since > limit:
                    return _cannot_start(job, fact.message, bad_input=False)
            elif pod_facts.is_fatal(fact, now, limit) and not scheduling.quota_may_clear(fact, terminating, now):
                return _cannot_start(job, fact.message, bad_input=True)
        words = (scheduling.awaited(progress, room, now), facts[0].message if facts else "")
        return TaskState(detail=": ".join(filter(None, words)))

    def _ended(self, job: Object, pods: list[Object]) -> TaskState:
        if not pods and condition(job, "Complete"):  # The result was lost with the pod. Tasks are idempotent.
            actions.delete_exactly(self._api, JOB, job)
            return TaskState()
        gone = [pod for pod in self._informers.pods.deletions() if is_owned_by(pod, uid_of(job))]
        return _failure(name_of(job), [fact for pod in pods or gone for fact in pod_facts.terminations(pod)])

    def _last_line(self, pod: Object) -> str:
        asked, line = self._progress.get(uid_of(pod), (time.monotonic() - PROGRESS_SECONDS + 2, ""))
        if time.monotonic() - asked >= PROGRESS_SECONDS:
            asked = time.monotonic()
            try:
                stream = self._api.open(self._api.path(POD, name_of(pod), "log", tailLines="1"))
                line = b"".join(stream.lines()).decode(errors="replace")
            except ApiError:
                line = ""
        self._progress[uid_of(pod)] = (asked, line)
        return line

    def _job(self, name: str, *, fresh: bool) -> Object | None:
        return next((job for job in self._informers.jobs.items(fresh=fresh) if name_of(job) == name), None)

    def _pods(self, job: Object, *, fresh: bool) -> list[Object]:
        return [pod for pod in self._informers.pods.items(fresh=fresh) if is_owned_by(pod, uid_of(job))]


def _reported_result(pods: list[Object]) -> TaskResult | None:
    """The result in the termination message. After a crash that holds the tail of the log instead."""
    for status in (status for pod in pods for status in containers(pod)):
        try:
            document = json.loads(dig(status, "state", "terminated", "message") or "")
            return TaskResult(restore_uris(document["value"]), document["error"], document["bad_input"])
        except (ValueError, KeyError, TypeError):
            continue
    return None


def _needs_of(job: Object) -> TaskNeeds:
    return TaskNeeds(bool(label(job, QUEUE_LABEL)), bool(label(job, _WHOLE_CLAIMS)))


def _cannot_start(job: Object, why: str, *, bad_input: bool) -> TaskState:
    return TaskState(TaskResult(error=f"The task {name_of(job)} cannot start: {why}", bad_input=bad_input))


def _failure(name: str, facts: list[Fact]) -> TaskState:
    cause = " ".join(fact.message for fact in facts) or "Its pod was deleted."
    return TaskState(TaskResult(error=f"The task {name} ended with no result. {cause}"), lost=True)
