"""The reconcile loop of a run. It runs in the controller, or in a local run's driver.

It is level-triggered: two processes may run it at once, as in an upgrade, and either may die.

    staging -> launching -> training -> stopping -> collecting -> over
       ^--------------- a restart ----------'

Each step acts on what the record says and returns the next record, which is saved by compare-and-swap.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime

from mpiflow.backends.base import Runner, TaskState
from mpiflow.diagnosis import sample
from mpiflow.errors import BadInput, Conflict, RunNotFound
from mpiflow.integrations import webhook
from mpiflow.job import Webhook, input_names
from mpiflow.lifecycle import completion, registration, tasks, transitions, upload_status
from mpiflow.lifecycle.log_follower import LogFollower
from mpiflow.lifecycle.tracking import Tracker
from mpiflow.model import turns
from mpiflow.model.record import Recollection, Record
from mpiflow.model.requests import with_recollection
from mpiflow.model.status import Phase, WorkerState
from mpiflow_initializers.retries import Backoff
from mpiflow_initializers.tasks.spec import JOB_NOT_STORED, Task

COLLECT_TRIES = 3
EVIDENCE_BYTES = 1 << 20
METRICS_INTERVAL = 30.0
UPLOADER_INTERVAL = 1.0
WEBHOOK_SECONDS = 300
HANDOVER_SECONDS = 60
"""How long the diagnosis of a run that never launched waits for its job to be stored."""
UPLOADER_NAME = "follow"
"""The suffix of the upload task's Job. Under another name, a run that is live in an upgrade would get two uploaders."""
_DOING = {"restore": "looking for checkpoints", "requirements": "installing the requirements"}


def now() -> datetime:
    return datetime.now(UTC)


MAX_STAGING_TASKS = 8
"""How many of a run's inputs are staged at once."""


class Reconciler:
    """Reconciles one run. Its attributes are only caches and timers; the state is in the record."""

    def __init__(self, runner: Runner, run: str) -> None:
        self._runner = runner
        self._run = run
        self._tracker = Tracker(runner)
        self._log: LogFollower | None = None
        self._workers: dict[int, tuple[WorkerState, ...]] = {}
        self._metrics_due = self._uploader_due = 0.0
        self._uploader_backoff = Backoff(1, 60)
        self._uploader_failed = 0.0
        self._webhook_deadlines: dict[int, float] = {}
        self._handover_deadlines: dict[int, float] = {}

    def reconcile(self) -> Record:
        """Take the run as far as it can go without waiting."""
        record = self._runner.load(self._run)
        while not record.idle:
            try:
                advanced = self._advance(record)
                if advanced == record or advanced.to_json() == record.to_json():  # Not all that is seen is stored.
                    break
                before, record = record, self._runner.save(advanced)
            except Conflict:
                record = self._runner.load(self._run, fresh=True)
                continue
            if (record.attempt.number, record.attempt.step) == (before.attempt.number, before.attempt.step):
                break
        return record

    def clean_up(self, record: Record) -> bool:
        """Drop an idle run's last tasks, whose results are in its record. True once they are gone."""
        names = [f"collect{number or ''}" for number in range(record.attempt.collect_failures + 1)]
        names += ["jobcode"] if not record.ever_launched and record.job.checkpoints.to else []
        names += [registration.TASK] if record.registration else []
        return self._drop(record, *names, "webhook", "recollect") & self._tracker.clean_up(record)

    def _advance(self, record: Record) -> Record:
        if record.phase.final and record.recollection and record.recollecting:
            return self._recollect(record, record.recollection)
        if record.phase.final:
            return self._tracker.end(registration.advance(self._runner, record, now()), now())[0]
        match record.attempt.step:
            case "staging":
                return transitions.cancel_or_expire(record, now()) or self._stage(record)
            case "launching":
                return transitions.cancel_or_expire(record, now()) or self._launch(record)
            case "training":
                return self._train(record)
            case "stopping":
                return self._stop(record)
            case _:
                return self._collect(record)

    def _task(self, record: Record, name: str, task: Task) -> TaskState:
        return self._runner.task(record, f"{record.attempt_name}-{name}", task)

    def _drop(self, record: Record, *names: str) -> bool:
        if not self._runner.can_run_tasks(record.job):
            names = tuple(name for name in names if name == "webhook" and record.job.webhook)
        gone = [self._runner.drop_task(record, f"{record.attempt_name}-{name}") for name in names]
        return all(gone)

    def _stage(self, record: Record) -> Record:
        if record.trial and turns.is_waiting(record):
            return turns.advance(record, self._runner.trials(record, fresh=record.trial.turn == "claimed"), now())
        if now() < record.attempt.not_before:
            return record
        waiting: list[str] = []
        inputs, awaited = tasks.inputs_by_task(record.job), tasks.awaits_code(record)
        for task_name, task in tasks.before_launch(record).items():
            if len(waiting) == MAX_STAGING_TASKS:
                break
            name = inputs.get(task_name, "")
            subject = input_names.field(name) if name else task_name
            try:
                state = self._task(record, task_name, task)
            except BadInput as error:
                return transitions.fail(record, "refused", str(error), now(), subject)
            if state.result is None:
                doing = _DOING.get(task_name) or f"staging {input_names.described(name)}"
                waiting.append(f"{doing} ({state.detail})" if state.detail else doing)
            elif state.result.error is not None:
                message = state.result.error if task_name in _DOING else f"{subject}: {state.result.error}"
                return transitions.fail(record, "staging-failed", message, now(), subject)
            elif task_name == "requirements":
                record = tasks.with_packages(record, state.result.value)
            elif task_name == "restore":
                damaged = state.result.value.get("damaged", ())
                record = record.with_warning(*(f"Skipped a damaged checkpoint: {why}" for why in damaged))
                record = _warn_of_leftovers(record, state.result.value.get("checkpoint"))
            elif name not in record.inputs:
                staged = tasks.staged_input(self._runner, record.job.workspace, state.result.value)
                record = record.changed(inputs={**record.inputs, name: staged})
        if awaited and not tasks.awaits_code(record):  # The staged code is saved first, and the next pass installs.
            waiting.append(_DOING["requirements"])
        record, opened = self._tracker.open(record, now())
        waiting += [] if opened else ["opening the MLflow run"]
        if waiting:
            return record.changed(detail=", ".join(waiting))
        return record.with_attempt(step="launching", launched=now())

    def _launch(self, record: Record) -> Record:
        if self._runner.load(self._run, fresh=True).revision != record.revision:
            raise Conflict(f"The record of {self._run} has changed.")
        try:
            self._runner.start(record)
            if self._has_uploader(record):
                self._task(record, UPLOADER_NAME, tasks.upload(record))
        except BadInput as error:
            return transitions.fail(record, "refused", str(error), now())
        finally:
            self._undo_if_superseded(record)
        return record.with_attempt(step="training")

    def _undo_if_superseded(self, record: Record) -> None:
        """Another process may have ended this attempt, or deleted the run, while it was being started here."""
        with suppress(RunNotFound):
            newest = self._runner.load(self._run, fresh=True)
            same = (newest.uid, newest.attempt.number) == (record.uid, record.attempt.number)
            if same and newest.attempt.step in ("launching", "training"):
                return
            if newest.uid != record.uid:
                return  # The names now belong to a new run; the old one's objects went with its record.
        self._runner.stop(record)
        self._drop(record, UPLOADER_NAME)

    def _train(self, record: Record) -> Record:
        seen = self._runner.observe(record)
        log = self._read_log(record)
        record = transitions.apply_observation(log.with_events(record, now()), seen, now())
        self._workers = {record.attempt.number: record.attempt.workers}
        if record.attempt.step != "training":
            return record
        record = self._tracker.follow(record, now())
        if time.monotonic() >= self._metrics_due:
            self._metrics_due = time.monotonic() + METRICS_INTERVAL
            record = log.with_metrics(record)
        return self._check_uploader(record) if time.monotonic() >= self._uploader_due else record

    def _read_log(self, record: Record) -> LogFollower:
        if self._log is None or not self._log.follows(record):
            self._log = LogFollower(self._runner, record)
        self._log.read(record)
        return self._log

    def _has_uploader(self, record: Record) -> bool:
        """A job with no store has one too, which records its checkpoints' digests."""
        job = record.job
        return bool(job.checkpoints.to) or (self._runner.can_run_tasks(job) and not job.manifest)

    def _check_uploader(self, record: Record) -> Record:
        """Delete a failed uploader, so that the next check starts another. Back off if it keeps failing."""
        self._uploader_due = time.monotonic() + UPLOADER_INTERVAL
        if not self._has_uploader(record):
            return record
        state = self._task(record, UPLOADER_NAME, tasks.upload(record))
        if state.result is None or state.result.error is None:
            record = upload_status.with_checkpoints(record, state.checkpoints, self._runner.locate)
            return upload_status.with_upload_state(record, state.detail, now())
        if self._drop(record, UPLOADER_NAME):
            if time.monotonic() - self._uploader_failed > 300:
                self._uploader_backoff.reset()
            self._uploader_failed = time.monotonic()
            self._uploader_due = self._uploader_failed + self._uploader_backoff.delay()
        what = "Uploading" if record.job.checkpoints.to else "Noting the digests of"
        return record.with_warning(f"{what} checkpoints stopped, and is being started again: {state.result.error}")

    def _stop(self, record: Record) -> Record:
        if not self._runner.stop(record) or not self._drop(record, *tasks.before_launch(record), UPLOADER_NAME):
            return record
        if not self._tracker.stop(record):
            return record
        log = self._read_log(record)
        record = log.with_metrics(log.with_events(record, now()))
        number = record.attempt.number
        if record.attempt.worker_states and number in self._workers:  # The record has no room for their nodes.
            record = record.with_attempt(workers=self._workers[number])
        lines = sample((line for line, _ in self._runner.attempt_logs(record)), EVIDENCE_BYTES)
        return completion.restart_or_collect(record, lines, now())

    def _collect(self, record: Record) -> Record:
        attempt = record.attempt
        if attempt.announced or not self._runner.can_run_tasks(record.job):
            return self._finish(record)
        if not record.ever_launched:
            return self._hand_over(record)
        name = f"collect{attempt.collect_failures or ''}"
        try:
            state = self._task(record, name, tasks.collect(record, record.job.checkpoints))
        except BadInput as refusal:
            return self._finish(record, collect_error=str(refusal))
        if (result := state.result) is None:
            failure = upload_status.failure_in(state.detail)
            if failure and record.cancel is not None:  # Whoever cancelled is waiting.
                return self._finish(record, collect_error=failure)
            record = upload_status.with_upload_state(record, state.detail, now())
            return completion.to_collecting(record, "the store is failing" if failure else state.detail)
        if result.error is None:
            return self._finish(tasks.with_collection(record, self._runner, result.value), result.value.get("error"))
        if result.bad_input or attempt.collect_failures + 1 >= COLLECT_TRIES:
            return self._finish(record, collect_error=result.error)
        return record.with_attempt(collect_failures=attempt.collect_failures + 1)

    def _hand_over(self, record: Record) -> Record:
        """A run that failed before its launch has only its job to store. Its code may first have to be staged."""
        job, failed = record.job, {fact.subject for fact in record.attempt.facts}
        if not (job.checkpoints.to and record.accepted and record.attempt.outcome == "failed"):
            return self._finish(record)
        deadline = self._handover_deadlines.setdefault(record.attempt.number, time.monotonic() + HANDOVER_SECONDS)
        try:
            state = None
            if job.code and "code" not in record.inputs and "code" not in failed:
                state = self._task(record, "jobcode", tasks.stage(job.code, job.secret, record.id))
                if state.result and state.result.error is None:
                    staged = tasks.staged_input(self._runner, job.workspace, state.result.value)
                    record = record.changed(inputs={**record.inputs, "code": staged})
            if state is None or state.result:
                state = self._task(record, "collect", tasks.collect(record, job.checkpoints))
        except BadInput as refusal:
            state = TaskState.failed(str(refusal))
        if state.result is None and time.monotonic() < deadline:
            return completion.to_collecting(record, "storing the job")
        error = state.result.error if state.result else f"It took over {HANDOVER_SECONDS} s. {state.detail}".strip()
        return self._finish(record.with_warning(f"{JOB_NOT_STORED}: {error}") if error else record)

    def _finish(self, record: Record, collect_error: str | None = None) -> Record:
        """What was collected is saved before the next task starts, so that it is not collected again."""
        if collect_error:
            record = completion.collection_failed(record, collect_error, now())
        if (begun := registration.begin(record, now())) is not record:
            return begun.with_attempt(announced=now()).changed(detail="registering the model")
        if registration.holds_the_end(record, now()):
            return registration.advance(self._runner, record, now())
        if record.job.tracking:
            if not record.attempt.announced:
                return record.with_attempt(announced=now())
            record, told = self._tracker.end(record, now())
            if not told:
                return record.changed(detail="closing the MLflow run")
        if record.job.webhook:
            if not record.attempt.announced:
                return record.with_attempt(announced=now()).changed(detail="posting the webhook")
            if (state := self._post_webhook(record, record.job.webhook)).result is None:
                return record
            if state.result.error:
                record = record.with_warning(f"The webhook was not told of the result. {state.result.error}")
        return completion.to_final_phase(record, now())

    def _post_webhook(self, record: Record, to: Webhook) -> TaskState:
        """A task that was killed is run again, so the webhook may get the result twice rather than never."""
        deadline = self._webhook_deadlines.setdefault(record.attempt.number, time.monotonic() + WEBHOOK_SECONDS)
        page = dict(self._runner.links(record)).get("Dashboard")
        state = self._task(record, "webhook", webhook.task(to, completion.to_final_phase(record, now()), page))
        if time.monotonic() > deadline:
            late = f"Its task did not finish within {WEBHOOK_SECONDS} s. {state.detail}".strip()
            return state if state.result else TaskState.failed(late)
        if state.lost:
            self._drop(record, "webhook")
            return TaskState()
        return state

    def _recollect(self, record: Record, asked: Recollection) -> Record:
        if asked.state == "asked":  # The task of an earlier request has the same name.
            return with_recollection(record, state="running") if self._drop(record, "recollect") else record
        try:
            store = tasks.store_for(record, asked)
            state = self._task(record, "recollect", tasks.collect(record, store))
        except BadInput as error:
            return with_recollection(record, state="done", error=str(error), bad_input=True)
        if (result := state.result) is None:
            return with_recollection(record, detail=state.detail)
        if failure := result.error or result.value.get("error"):
            return with_recollection(record, state="done", error=failure, bad_input=result.bad_input)
        collected = tasks.with_collection(record, self._runner, result.value)
        collected = registration.begin(completion.after_late_collection(collected, now()), now())
        return with_recollection(collected, state="done")


def _warn_of_leftovers(record: Record, checkpoint: str | None) -> Record:
    if not checkpoint or record.attempt.number > 1 or record.job.resume_from or record.phase != Phase.STARTING:
        return record
    return record.with_warning(
        f"This run goes on from {checkpoint}, which a deleted run with the same key left behind. "
        "Use a new key to start afresh."
    )
